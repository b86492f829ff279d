import copy
import re
import subprocess
import sys
from pathlib import Path

import attnpos.transformers
import families
import pytest
import tiny_models
import torch
import transformers
from attnpos import nn
from attnpos.transformers.attention import attention_forward
from attnpos.transformers.masks import describe_mask
from conftest import error
from small_models import PADDING, TOKENS, small, with_cope

ROOT = Path(__file__).resolve().parents[2]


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


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_encoder_with_an_encoding_is_the_same_padded_and_alone(side):
    model = small("modernbert", transformers.AutoModel, local_attention=4)
    for layer in model.layers:
        layer.attn.position_encoding = nn.Relative(8, 5, causal=False)
        layer.attn.position_encoding.table.data.normal_()
    real = PADDING[["left", "right"].index(side)].bool()
    assert error(model(TOKENS, attention_mask=real.expand(2, -1))[0][:, real], model(TOKENS[:, real])[0]) < 1e-4


@pytest.mark.parametrize(("family", "kind"), [("mistral", "AutoModelForCausalLM"), ("modernbert", "AutoModel")])
def test_a_window_counts_the_slots_of_holes(family, kind, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    real = torch.tensor([[1] * 5 + [0] * 3 + [1] * 4, [0, 1] * 6])
    settings = {"sliding_window": 4} if family == "mistral" else {"local_attention": 6}
    model, results = small(family, getattr(transformers, kind), **settings), []
    for name in ("attnpos", "eager"):
        model.set_attn_implementation(name)
        results.append(model(TOKENS, attention_mask=real)[0][real.bool()])
    assert error(*results) < 1e-5


@pytest.mark.parametrize("padded", [False, True])
def test_positions_that_start_again_split_a_row_whatever_the_others_hold(padded):
    model = with_cope(small())
    positions = torch.tensor([[0, 0, 1, 2, 3, 4, 2, 3, 4, 0, 1, 2]] * 2)
    mask = torch.stack([torch.ones(12), PADDING[1]]) if padded else None
    whole = model(TOKENS, position_ids=positions, attention_mask=mask, use_cache=True).logits[:1]
    for part in (slice(0, 1), slice(1, 9), slice(9, 12)):
        alone = model(TOKENS[:1, part], position_ids=positions[:1, part], use_cache=True).logits
        assert error(whole[:, part], alone) < 1e-5


@pytest.mark.parametrize(
    ("family", "settings"), [("llama", {}), ("qwen3", {}), ("phi", {}), ("gpt_neox", {"rotary_pct": 0.5})]
)
def test_tables_read_the_queries_before_their_rotation(family, settings):
    def shift(**options):
        model, places = with_cope(small(family, **settings), **options), torch.arange(12)[None]
        return error(*(model(TOKENS, position_ids=places + n).logits for n in (0, 100)))

    assert shift() < 1e-4 and shift(rotated=True) > 1e-2


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_gradient_reaches_the_projection_through_a_table(checkpointed):
    model = with_cope(small("phi")).double().train()
    if checkpointed:
        model.gradient_checkpointing_enable()
    weight = model.model.layers[0].self_attn.q_proj.weight
    direction = torch.randn_like(weight)

    def loss(step):
        weight.data += step * direction
        result = model(TOKENS, use_cache=False).logits.sin().sum()
        weight.data -= step * direction
        return result

    loss(0).backward()
    assert error((weight.grad * direction).sum(), (loss(1e-6) - loss(-1e-6)) / 2e-6) < 1e-3


def test_queries_that_change_after_their_rotation_are_refused_only_to_a_table():
    model = small("nanochat")
    model.model.layers[0].self_attn.position_encoding = [nn.ALiBi(4), nn.CoPE(8, 6, rotated=True)]
    assert model(TOKENS).logits.isfinite().all()
    with pytest.raises(ValueError, match=r"NanoChatAttention.*before their rotation"):
        with_cope(model)(TOKENS)


def test_a_list_of_encodings_applies_in_its_order_and_its_tables_are_parameters():
    model, cope = small(), nn.CoPE(8, 6)
    cope.table.data.normal_()
    layer, results = model.model.layers[0].self_attn, []
    by_hand = attnpos.rule(lambda p, z: (p.score + z(p.running_sum(p.content.sigmoid()))).tanh())
    for layer.position_encoding in (
        lambda q: by_hand(attnpos.query_curve(q, cope.table, 8**-0.5)),
        [cope, lambda q: nn.soft_cap(1)],
    ):
        results.append(model(TOKENS).logits)
    assert error(*results) < 1e-5 and any(x is cope.table for x in model.parameters())


@pytest.mark.parametrize("encoding", [nn.ALiBi(4), [nn.ALiBi(4)], lambda q: nn.soft_cap(1)])
def test_an_encoding_takes_effect_or_there_is_an_error(encoding):
    model = small()
    before = model(TOKENS).logits
    for wrong in (model, model.model.layers, model.model.layers[0], model.model.layers[0].self_attn.q_proj):
        with pytest.raises(ValueError, match=f"{type(wrong).__name__} does not call"):
            wrong.position_encoding = encoding
    model.model.layers[0].self_attn.position_encoding = encoding
    assert error(model(TOKENS).logits, before) > 1e-3
    for name in ("sdpa", "eager"):
        model.set_attn_implementation(name)
        with pytest.raises(ValueError, match=f'did not use.*"{name}".*set_attn_implementation'):
            copy.deepcopy(model)(TOKENS)
    model.model.layers[0].self_attn.position_encoding = None
    assert error(model(TOKENS).logits, before) < 1e-5


def test_an_encoding_is_noticed_after_compiling():
    model = small()
    model.set_attn_implementation("sdpa")
    compiled = torch.compile(model, backend="eager")
    compiled(TOKENS)
    with_cope(model)
    with pytest.raises(ValueError, match="did not use"):
        compiled(TOKENS)


def test_a_compiled_model_keeps_its_encodings_and_leaves_other_models_one_graph():
    model, plain = with_cope(small()), small()
    assert error(torch.compile(model, backend="aot_eager")(TOKENS).logits, model(TOKENS).logits) < 1e-5
    torch.compiler.reset()
    plain.set_attn_implementation("sdpa")
    compiled = torch.compile(plain, backend="eager", fullgraph=True)
    assert error(compiled(TOKENS, use_cache=False).logits, plain(TOKENS).logits) < 1e-5


def test_cross_attention_has_no_offsets():
    model = tiny_models.build("bart", "attnpos", tiny_models.Form())
    layer = model.decoder.layers[0].encoder_attn
    layer.position_encoding = lambda q: nn.soft_cap(1)
    assert model(TOKENS, decoder_input_ids=TOKENS[:, :5])[0].isfinite().all()
    layer.position_encoding = nn.ALiBi(4)
    with pytest.raises(ValueError, match="self-attention only"):
        model(TOKENS, decoder_input_ids=TOKENS[:, :5])


def test_it_is_an_error_too_if_the_integration_was_never_imported():
    program = (
        "import attnpos, transformers as t;"
        "m = t.LlamaModel(t.LlamaConfig(vocab_size=9, hidden_size=32, intermediate_size=8, num_hidden_layers=1));"
        "m.layers[0].self_attn.position_encoding = attnpos.nn.ALiBi(32); m(m.dummy_inputs['input_ids'])"
    )
    assert "did not use" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_other_modules_keep_their_own_position_encoding():
    class Mine(transformers.LlamaPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.position_encoding = torch.nn.Embedding(3, 4)

    plain, given = torch.nn.Module(), [1, 2]
    plain.position_encoding = given
    assert plain.position_encoding is given and Mine(small().config).position_encoding.num_embeddings == 3


@pytest.mark.parametrize(
    ("family", "result"),
    [
        *((x, "right") for x in ("llama", "gpt2", "bert", "modernbert", "bart", "vit", "dinov3_vit", "clip", "gemma3")),
        *((x, "right") for x in ("qwen2_moe", "deepseek_v3", "jamba", "qwen3_vl_vision", "bridgetower")),
        *((x, "right") for x in ("t5", "swin", "beit", "inkling_text", "inkling2_text")),
        ("llama4_text", "right, but gives no unrotated queries"),
        *((x, "refused") for x in ("bloom", "doge", "git")),
    ],
)
def test_a_family_is_right_or_refused_by_name(family, result):
    found, why = families.verdict(family)
    assert found == result and (not why or family in why.lower()), why


def test_what_it_cannot_honour_is_refused_by_name():
    model = small()
    with pytest.raises(ValueError, match="Forgetting"):
        model.model.layers[0].self_attn.position_encoding = attnpos.nn.Forgetting(32, 4)
    with pytest.raises(ValueError, match="attention_mask of"):
        model(TOKENS, attention_mask=torch.zeros(2, 3, 12, 12))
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
    command = [sys.executable, ROOT / "python/examples/retrofit.py", ROOT / "LICENSE", tmp_path, "--steps", "2"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    before, after, shifted, reloaded = (float(line.split()[-1]) for line in printed.splitlines())
    assert after != before and abs(shifted - after) < 2e-4 and reloaded == after


def test_the_docs_python_runs_and_so_does_the_counting_example(tmp_path):
    for page in ("README.md", "docs/pytorch.md", "docs/transformers.md"):
        code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
        assert code
        subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    subprocess.run([sys.executable, ROOT / "python/examples/counting.py", "--steps", "3"], check=True)


@pytest.mark.parametrize("queries", [1, 3, 7])
@pytest.mark.parametrize(("first_query", "first_key", "keys"), [(0, 0, 7), (4, 0, 12), (4, 2, 9), (6, 0, 4), (0, 2, 7)])
def test_a_traced_mask_hides_what_its_function_does(queries, first_query, first_key, keys):
    masks, documents = transformers.masking_utils, torch.tensor([[0, 0, 0, 1, 1] + [2] * 9, [0] * 14])
    q, k = torch.randn(2, 2, queries, 8), torch.randn(2, 2, keys, 8)
    for function, needs_a_compiler in (
        (masks.causal_mask_function, False),
        (masks.bidirectional_mask_function, False),
        (masks.sliding_window_causal_mask_function(3), False),
        (masks.sliding_window_bidirectional_mask_function(2), False),
        (masks.and_masks(masks.causal_mask_function, masks.packed_sequence_mask_function(documents)), False),
        (masks.chunked_causal_mask_function(3, torch.tensor([0, 1])), True),
        (masks.or_masks(masks.causal_mask_function, masks.blockwise_overlay(documents - 1)), True),
    ):
        given = (2, queries, keys, first_query, first_key, function)
        mask = describe_mask(*given[:3], function, first_query, first_key)
        assert queries != keys or first_query or first_key or (mask.function is not None) == needs_a_compiler
        sees = masks.sdpa_mask(*given, allow_is_causal_skip=False)
        wanted = torch.nn.functional.scaled_dot_product_attention(q, k, k, sees).transpose(1, 2)
        assert (attention_forward(torch.nn.Module(), q, k, k, mask)[0] - wanted).abs().max() < 1e-5


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32, torch.float16])
def test_cope_passes_over_what_a_dense_mask_hides(dtype):
    model, real = with_cope(small()), torch.tensor([[1] * 12, [1, 1, 0, 0, 1, 0] + [1] * 6]).bool()
    sees = (real[:, None, :] & torch.ones(12, 12).tril().bool())[:, None]
    dense = sees if dtype == torch.bool else torch.where(sees, 0, torch.finfo(dtype).min).to(dtype)
    found, wanted = (model(TOKENS, attention_mask=x).logits[real] for x in (dense, real))
    assert (found - wanted).abs().max() < 1e-5


def on_both(model, run):
    """What it gives with our attention, and with eager attention."""
    results = []
    for implementation in ("attnpos", "eager"):
        model.set_attn_implementation(implementation)
        results.append(run())
    return results


def test_a_dense_mask_alone_says_what_is_seen():
    model, mask = small(), torch.full((12, 12), -torch.inf).triu(1).expand(2, 1, 12, 12)
    positions = torch.arange(12)[None] % 5
    assert error(*on_both(model, lambda: model(TOKENS, attention_mask=mask, position_ids=positions).logits)) < 1e-5


@pytest.mark.parametrize("kind", ["use_relative_position_bias", "use_shared_relative_position_bias"])
def test_beits_bias_gets_its_gradient(kind):
    model, pixels = (
        small("beit", transformers.AutoModel, image_size=32, patch_size=8, **{kind: True}),
        torch.randn(2, 3, 32, 32),
    )
    table = next(x for name, x in model.named_parameters() if "relative_position_bias" in name)
    table.data.normal_()
    assert error(*on_both(model, lambda: torch.autograd.grad(model(pixels)[0].sin().sum(), table)[0])) < 1e-4


def test_a_mask_that_is_not_causal_leaves_the_rest_of_a_static_cache_out():
    masks, q, k = transformers.masking_utils, torch.randn(2, 1, 12, 8), torch.randn(2, 1, 18, 8)
    function = masks.or_masks(masks.causal_mask_function, lambda b, h, i, j: j > 6)
    mask = describe_mask(2, 12, 18, function, attention_mask=PADDING)
    sees = masks.sdpa_mask(2, 12, 18, mask_function=function, attention_mask=PADDING.bool())
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, k, sees).transpose(1, 2)
    assert error(attention_forward(torch.nn.Module(), q, k, k, mask)[0], wanted) < 1e-5


@pytest.mark.parametrize("padded", [False, True])
def test_a_llama_with_cope_compiles_as_one_graph(padded):
    model, given = with_cope(small()), {"use_cache": False}
    if padded:
        given["attention_mask"] = torch.tensor([[1] * 12, [0] * 3 + [1] * 9])
    found = torch.compile(model, fullgraph=True, backend="aot_eager")(TOKENS, **given).logits
    assert (found - model(TOKENS, **given).logits).abs().max() < 1e-5
