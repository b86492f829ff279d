"""The shipped encodings, against stored reference values and formulas written out by hand."""

from pathlib import Path

import attnpos
import pytest
import torch
from attnpos import nn, shipped
from conftest import error, noise
from safetensors import safe_open

ROOT = Path(__file__).resolve().parents[2]
CASES = [
    "none_causal",
    "none_bidirectional",
    "alibi",
    "cope",
    "cope_capped",
    "cope_padded",
    "cope_plus_relative",
    "relative",
    "t5_causal",
    "t5_bidirectional",
    "stick_breaking",
]


@pytest.mark.parametrize("name", CASES)
def test_a_reference_case_passes_with_no_compiler(name, device, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    with safe_open(next(ROOT.glob(f"tests/data/reference/*/{name}.safetensors")), "pt", device) as file:
        about, t = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    inputs = {key: t[key].requires_grad_() for key in t if f"grad_{key}" in t and key != "out"}
    q, causal = t["q"], about["causal"] == "true"
    makers = {
        "alibi": lambda: nn.ALiBi(q.shape[1]),
        "stick_breaking": nn.StickBreaking,
        "t5": lambda: nn.T5Bias(q.shape[1], causal=causal),
        "cope": lambda: nn.CoPE(q.shape[3], len(t["cope_table"])),
        "relative": lambda: nn.Relative(q.shape[3], len(t["relative_table"]) - 1),
    }
    terms = [
        torch.func.functional_call(
            makers[part]().to(device), {"table": t[f"{part}_table"]} if f"{part}_table" in t else {}, q
        )
        for part in about["encoding"].split("+")
        if part != "none"
    ]
    scale = float(about["score_scale"]) if "score_scale" in about else None
    y = attnpos.attention(q, t["k"], t["v"], *terms, causal=causal, scale=scale, key_mask=t.get("valid"))
    y.backward(t["grad_out"])
    assert error(y, t["out"]) < 2e-5
    assert len(inputs) >= 3 and all(error(x.grad, t[f"grad_{key}"]) < 2e-5 for key, x in inputs.items())


@pytest.mark.parametrize("backend", [None, "dense"])
def test_the_rules_with_sums_match_their_formulas(backend):
    q, k, v, x = noise(1, 1, 21, 4), noise(1, 1, 21, 4), noise(1, 1, 21, 4), noise(1, 21, 3)
    cope, forgetting = nn.CoPE(4, 5).double(), nn.Forgetting(3, 1).double()
    cope.table.data.normal_()
    s, z = (q @ k.mT)[0, 0] / 2, (q @ cope.table.T)[0, 0] / 2
    gates = (x[0] @ forgetting.weight[0] + forgetting.bias).sigmoid()

    def cope_weight(i, j):
        p = min(s[i, j : i + 1].sigmoid().sum().item(), 4)
        return (s[i, j] + z[i, int(p)] * (1 - p % 1) + z[i, min(int(p) + 1, 4)] * (p % 1)).exp()

    for term, weight, normalised in (
        (cope(q), cope_weight, True),
        (forgetting(x), lambda i, j: s[i, j].exp() * gates[j + 1 : i + 1].prod(), True),
        (
            nn.StickBreaking()(),
            lambda i, j: (j < i) * s[i, j].sigmoid() * (1 - s[i, j + 1 : i].sigmoid()).prod(),
            False,
        ),
    ):
        w = torch.tensor([[weight(i, j).item() if j <= i else 0 for j in range(21)] for i in range(21)], dtype=v.dtype)
        wanted = (w / w.sum(1, keepdim=True) if normalised else w) @ v
        assert error(attnpos.attention(q, k, v, term, causal=True, backend=backend), wanted) < 1e-8


def test_the_shipped_rules_are_those_that_the_tracer_writes():
    assert shipped.header() == (ROOT / "python/src/shipped_rules.hpp").read_text()


@pytest.mark.parametrize("backend", [None, "dense"])
def test_a_causal_module_refuses_full_attention(backend):
    q = torch.ones(1, 2, 3, 4)
    terms = [module(q) for module in (nn.CoPE(4, 3), nn.StickBreaking(), nn.T5Bias(2), nn.Relative(4))]
    for term, name in zip([*terms, nn.Forgetting(4, 2)(q[:, 0])], ["CoPE", "Stick", "T5", "Rel", "Forg"], strict=True):
        with pytest.raises(ValueError, match=f"{name}.* causal attention only"):
            attnpos.attention(q, q, q, term, causal=False, backend=backend)


@pytest.mark.parametrize("assign", [False, True])
def test_a_bias_that_is_made_on_the_meta_device_loads_whole(assign):
    trained, q = nn.T5Bias(2), torch.randn(1, 2, 40, 4)
    trained.table.data.normal_()
    with torch.device("meta"):
        loaded = nn.T5Bias(2)
    (loaded if assign else loaded.to_empty(device="cpu")).load_state_dict(trained.state_dict(), assign=assign)
    assert torch.equal(*(attnpos.attention(q, q, q, each(), causal=True) for each in (loaded, trained)))
