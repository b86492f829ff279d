"""Writes tests/data/inkling.safetensors from transformers' own layer: python inkling_case.py FILE"""

import sys

import torch
from safetensors.torch import save_file
from transformers.models.inkling import modeling_inkling as inkling

torch.manual_seed(1)
sizes = dict(hidden_size=12, num_attention_heads=4, num_key_value_heads=2, head_dim=6, d_rel=3, rel_extent=9)
config = inkling.InklingTextConfig(**sizes, num_hidden_layers=1, layer_types=["hybrid"], rms_norm_eps=1e-5)
config._attn_implementation = "eager"
layer = inkling.InklingAttention(config, 0)
for parameter in layer.parameters():
    parameter.data.normal_(0, 0.5)
x, dy = torch.randn(1, 20, 12, requires_grad=True), torch.randn(1, 20, 12)
y = layer(x, attention_mask=torch.full((1, 1, 20, 20), -torch.inf).triu(1))[0]
y.backward(dy)
stored = {"x": x[0], "y": y[0], "dy": dy[0], "dx": x.grad[0], "inkling.table": layer.rel_logits_proj.proj.T}
for ours, theirs in zip(["query", "key", "value", "output", "inkling.reader"], "qkvor", strict=True):
    stored[f"{ours}.weight"] = getattr(layer, f"{theirs}_proj").weight.T
stored["inkling.query_norm.weight"], stored["inkling.key_norm.weight"] = (
    layer.q_norm.weight[None],
    layer.k_norm.weight[None],
)
for ours, theirs in (("key", layer.k_sconv), ("value", layer.v_sconv)):
    stored[f"inkling.{ours}_taps"] = theirs.conv1d.weight[:, 0].flip(1).T
save_file({name: tensor.detach().contiguous() for name, tensor in stored.items()}, sys.argv[1])
