import re
import subprocess
import sys
from pathlib import Path

import attnpos.transformers
import pytest
import torch
import transformers
from conftest import error

ROOT = Path(__file__).resolve().parents[2]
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


def small(family="llama", **settings):
    config = transformers.AutoConfig.for_model(family, **SIZES, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="attnpos").eval()


def with_cope(model):
    for layer in model.model.layers:
        layer.self_attn.position_encoding = attnpos.nn.CoPE(8, 6)
        layer.self_attn.position_encoding.table.data.normal_()
    return model


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 3}),
        ("gemma2", {"sliding_window": 4, "attn_logit_softcapping": 0.5}),
        ("gpt_oss", {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1}),
    ],
)
def test_windows_caps_sinks_and_padding_are_honoured(family, settings):
    model, results = small(family, **settings), []
    for name in ("attnpos", "eager"):
        model.set_attn_implementation(name)
        logits = model(TOKENS, attention_mask=PADDING).logits[PADDING.bool()]
        texts = [
            model.generate(
                TOKENS, attention_mask=PADDING.cummax(1).values, max_new_tokens=6, cache_implementation=cache
            )
            for cache in (None, "static")
        ]
        results.append((logits, torch.stack(texts)))
    assert error(results[0][0], results[1][0]) < 1e-5 and torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize("use_cache", [False, True])
def test_with_cope_packed_and_padded_sequences_are_as_alone(use_cache):
    model = with_cope(small())
    alone = model(TOKENS[:, 4:]).logits
    positions = torch.tensor([[*range(4), *range(8)]] * 2)
    assert error(model(TOKENS, position_ids=positions, use_cache=use_cache).logits[:, 4:], alone) < 1e-5
    padded = model(TOKENS, attention_mask=PADDING, position_ids=(PADDING.cumsum(1) - 1).clamp(min=0))
    assert error(padded.logits[0, 4:], alone[0]) < 1e-4
    assert torch.equal(*(model.generate(TOKENS, max_new_tokens=6, use_cache=cached) for cached in (True, False)))


def test_saved_encodings_are_restored_and_never_dropped_in_silence(tmp_path):
    model = with_cope(small())
    model.model.layers[1].self_attn.position_encoding = attnpos.nn.T5Bias(4, buckets=8)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert torch.equal(attnpos.transformers.load(tmp_path)(TOKENS).logits, model(TOKENS).logits)
    with pytest.raises(ValueError, match=r"CoPE.*attnpos\.transformers\.load"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="attnpos")(TOKENS)


def test_what_it_cannot_honour_is_refused_by_name():
    model = small()
    with pytest.raises(ValueError, match="Forgetting"):
        model.model.layers[0].self_attn.position_encoding = attnpos.nn.Forgetting(32, 4)
    with pytest.raises(ValueError, match="dense attention_mask"):
        model(TOKENS, attention_mask=torch.zeros(2, 1, 12, 12))
    with pytest.raises(ValueError, match="position_bias"):
        model(TOKENS, position_bias=torch.zeros(1))


def test_smollm2_has_transformers_own_logits_and_text_and_takes_cope(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    batch, results = tokenizer(["The capital of France is", "One, two"], return_tensors="pt", padding=True), []
    for implementation in ("attnpos", "sdpa"):
        model.set_attn_implementation(implementation)
        results.append(
            (
                model(**batch).logits[batch["attention_mask"].bool()],
                model.generate(**batch, max_new_tokens=12, do_sample=False),
            )
        )
    assert (results[0][0] - results[1][0]).abs().max() < 1e-3 and torch.equal(results[0][1], results[1][1])
    subprocess.run(
        [sys.executable, ROOT / "python/examples/retrofit.py", ROOT / "LICENSE", tmp_path, "--steps", "2"], check=True
    )


def test_the_docs_python_runs_and_so_does_the_counting_example(tmp_path):
    for page in ("README.md", "docs/pytorch.md"):
        code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
        assert code
        subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    subprocess.run([sys.executable, ROOT / "python/examples/counting.py", "--steps", "3"], check=True)
