"""Small decoders and encoders for the tests of attnpos.transformers."""

import attnpos.transformers
import torch
import transformers

SIZES = dict(
    vocab_size=50,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=8,
    initializer_range=0.3,
    pad_token_id=0,
)
TOKENS = torch.arange(24).view(2, 12) * 7 % 49 + 1
PADDING = torch.tensor([[0] * 4 + [1] * 8, [1] * 9 + [0] * 3])


def small(family="llama", kind=transformers.AutoModelForCausalLM, **settings):
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    return kind.from_config(config, attn_implementation="attnpos").eval()


def with_cope(model, **options):
    for name, layer in list(model.named_modules()):
        if name.endswith((".self_attn", ".attention")):
            layer.position_encoding = attnpos.nn.CoPE(8, 6, **options)
            layer.position_encoding.table.data.normal_()
    return model
