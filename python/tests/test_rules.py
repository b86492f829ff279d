"""Tracing, compiling and caching."""

import contextlib
import math
import os
import random
import subprocess
import sys

import attnpos
import numpy as np
import pytest
import torch
from attnpos import cuda, kernel, problem
from conftest import Recorder, error, noise
from torch.nn import functional as F

UNARY = [
    torch.sigmoid,
    torch.tanh,
    torch.sin,
    torch.cos,
    torch.abs,
    torch.neg,
    torch.floor,
    torch.ceil,
    torch.trunc,
    torch.round,
    torch.sign,
    F.softplus,
    F.logsigmoid,
    F.relu,
    F.silu,
    F.mish,
    F.elu,
    F.leaky_relu,
    F.hardtanh,
    F.softsign,
    lambda x: x.clamp(-1, 0.7),
    lambda x: (x**2 + 1).log(),
    lambda x: (x.abs() + 0.5) ** 0.7,
    lambda x: torch.exp(-x.square()),
    lambda x: (1 + x * x).rsqrt(),
    lambda x: x % 1.5,
    lambda x: torch.div(x, 0.75, rounding_mode="floor"),
    lambda x: x.tanh().sinh() + 2 ** x.cos(),
    lambda x: (x * x).log1p(),
]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: a * b.tanh(),
    lambda a, b: a / (1 + b * b),
    torch.minimum,
    torch.maximum,
    torch.logaddexp,
    lambda a, b: torch.where((a > 0.1) & ~(b < -0.3), a, -b),
    lambda a, b: a.masked_fill((b > 1) | (a < -1), 0.3) + (b > 0.2) * a,
]


def drawn_rule(seed):
    @attnpos.rule(softmax=seed % 5 != 0)
    def drawn(pair, of_head, of_query, of_key, product, z, bias, factor):
        draw = random.Random(seed)

        def expression(leaves, depth):
            if depth == 0:
                return draw.choice(leaves)
            return draw.choice(BINARY)(draw.choice(UNARY)(expression(leaves, depth - 1)), expression(leaves, depth - 1))

        leaves = [pair.content, pair.score, pair.offset * 0.13 + 0.011, of_head, of_query, of_key, product]
        total = pair.running_sum(expression(leaves, 2) + pair.content / 3, exclusive=seed % 2 == 0)
        score = (
            expression([*leaves, total / 9], 2).tanh()
            + factor * z(total + 2.37)
            + bias(pair.offset * (1 + seed % 2) + 4)
        )
        return attnpos.hide(pair.offset == 3, score + pair.score / 2)

    return drawn


@pytest.mark.parametrize("seed", range(12))
def test_drawn_rules_match_the_dense_backend(seed, device):
    draw, dtype = random.Random(seed), torch.float64 if device == "cpu" else torch.float32
    packed = seed % 4 == 1
    batch, keys, key_heads = 1 if packed else 2, draw.choice([19, 70, 131]), draw.choice([1, 2, 4])
    queries = keys if packed else draw.choice([keys, keys, 1, 9, keys + 3])
    shapes = [
        (batch, queries, 4, 6),
        (batch, key_heads, 6, keys),
        (batch, key_heads, keys, 10),
        (4,),
        (1, 4, queries),
        (batch, 1, keys),
    ]
    shapes += [(batch, 4, queries, 3), (1, 2, keys, 3), (4, 7, 6), (1, 40)]
    leaves = [noise(*shape, dtype=dtype, device=device) for shape in shapes]
    options = {"causal": seed % 3 != 0, "window": draw.choice([None, None, 11])}
    options["key_mask"] = torch.rand(batch, keys) > 0.2 if seed % 2 else None
    options["cu_seqlens"] = torch.tensor([0, 5, 5, keys], dtype=torch.int32) if packed else None
    rule, results = drawn_rule(seed), []
    for backend in (None, "dense"):
        q, k, v, head, query, key, a, b, table, bias = leaves
        q, k, v = q.transpose(1, 2), k.mT, v[..., ::2]
        inputs = attnpos.per_head(head), attnpos.per_query(query), attnpos.per_key(key), attnpos.pair_product(a, b, 0.5)
        term = rule(*inputs, attnpos.query_curve(q, table, 0.3), attnpos.head_curve(bias), 0.8)
        y = attnpos.attention(q, k, v, term, attnpos.nn.soft_cap(3), backend=backend, **options)
        results.append([y, *torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True)])
    for ours, wanted in zip(*results, strict=True):
        assert error(ours, wanted) < (1e-9 if device == "cpu" else 1e-2)


def call_of(attend):
    """The kernel's Call for what `attend` does, and its tensors."""
    with Recorder() as recorder:
        attend()
    tensors, numbers, *fields = recorder.arguments
    return kernel.Call(problem.Problem(*fields), tensors, numbers.tolist()), tensors


def both_backends(function, leaves, *arguments, softmax=True, causal=False):
    """The output and the gradients."""
    for backend in (None, "dense"):
        term = attnpos.rule(function, softmax=softmax)(*arguments)
        y = attnpos.attention(*leaves[:3], term, causal=causal, backend=backend)
        yield torch.cat([x.flatten() for x in (y, *torch.autograd.grad(y.sin().sum(), leaves, retain_graph=True))])


@pytest.mark.parametrize(
    "function",
    [
        lambda s: torch.relu(s).log(),
        lambda s: s.clamp(min=0).sqrt(),
        lambda s: torch.where(s > 0, s, 0) ** 0.5,
        lambda s: (torch.relu(s).log() * torch.relu(s).log()).tanh() - (1 / torch.relu(s)).clamp(max=3),
    ],
)
def test_a_dead_branch_has_no_slope(function):
    leaves = [noise(1, 1, 20, 4) for _ in range(3)]
    assert error(*both_backends(lambda pair: function(pair.score), leaves, softmax=False)) < 1e-12


@pytest.mark.parametrize("stride", [1, 0.5])
@pytest.mark.parametrize("tokens", [9, 65])
def test_a_curve_may_hide_pairs_by_minus_infinity(tokens, stride):
    leaves = [*(noise(1, 1, tokens, 4) for _ in range(3)), torch.tensor([[0, 0.5, -math.inf]], requires_grad=True)]
    bias = attnpos.head_curve(leaves[3])
    ours, dense = both_backends(lambda pair, z: pair.score + z(pair.offset * stride), leaves, bias, causal=True)
    offset = stride * (torch.arange(tokens)[:, None] - torch.arange(tokens))
    scores = (leaves[0] @ leaves[1].mT / 2 + offset / 2).masked_fill((offset < 0) | (offset > 1), -math.inf)
    assert error(ours, dense) < 1e-7 and error(ours[: 4 * tokens], (scores.softmax(3) @ leaves[2]).flatten()) < 1e-12


def test_unnormalised_weights_reach_the_greatest_float():
    zero, logs = torch.zeros(1, 1, 3, 1), torch.tensor([[[88.0, 88.7, 89.0]]])
    term = attnpos.rule(lambda pair, x: x, softmax=False)(attnpos.per_query(logs))
    y = attnpos.attention(zero, zero[:, :, :1], zero[:, :, :1] + 1, term, causal=False).flatten()
    assert torch.allclose(y, logs.exp().flatten(), rtol=1e-5) and y[2] == math.inf


@pytest.mark.parametrize("backend", [None, "dense"])
def test_time_stamps_in_double_keep_their_digits_beside_float_queries(backend):
    q, stamps = torch.randn(1, 1, 8, 4), 1.7e9 + torch.arange(8.0).double()[None, None]
    fading = attnpos.rule(lambda pair, now, then: pair.score - (now - then))
    y = attnpos.attention(
        q, q, q, fading(attnpos.per_query(stamps), attnpos.per_key(stamps)), causal=True, backend=backend
    )
    wanted = attnpos.attention(q, q, q, attnpos.nn.alibi(attnpos.per_head(torch.ones(1))), causal=True)
    assert y.dtype == torch.float32 and error(y, wanted) < 1e-6


def test_a_rule_has_pythons_whole_numbers_and_torchs_assignments_and_doubles():
    def function(pair, bands, flag):
        assert type(bands) is int and flag is True
        score = alias = pair.score * 1
        for band in range(bands):
            score += (pair.offset * 2.0**-band).cos()
        return alias + ((pair.offset.double() + 1e9) % 3).float()

    assert (
        error(*both_backends(function, [noise(1, 1, 9, 4, dtype=torch.float32) for _ in range(3)], np.int64(3), True))
        < 1e-5
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_closure_is_never_stale_and_a_new_value_compiles_nothing(compiled, monkeypatch):
    settings = {"factor": 0.5}
    scaled = attnpos.rule(lambda pair: pair.score * settings["factor"])
    q = torch.randn(1, 1, 5, 4)
    call = lambda q: attnpos.attention(q, q, q, scaled(), causal=True)  # noqa: E731
    call = torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call
    call(q)
    monkeypatch.setenv("CXX", "absent")
    settings["factor"] = 3.0
    assert error(call(q), F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=1.5)) < 1e-6


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda pair: pair.score * torch.ones(2), "per_head"),
        (lambda pair: torch.ones(2) * pair.score, "per_head"),
        (lambda pair: pair.score if pair.offset > 0 else 0, "torch.where"),
        (lambda pair: torch.erfinv(pair.score), "erfinv.*sigmoid"),
        (lambda pair: pair.score.cumsum(0), "cumsum"),
        (lambda pair: math.exp(pair.score), "math"),
        (lambda pair: pair.distance, "offset"),
        (lambda pair: pair.running_sum(pair.running_sum(1)), "once"),
        (lambda pair: None, "NoneType"),
        (lambda pair: attnpos.hide(pair.offset > 0, 1).exp(), "hide"),
        (lambda pair: torch.maximum(pair.score, attnpos.hide(pair.offset > 0, 1)), "hide"),
        (lambda pair: pair.offset & 1, "`&` takes whole numbers or conditions"),
        (lambda pair: ~pair.offset, "`~`"),
        (lambda pair: pair.score.max(3), "reduces"),
        (lambda pair: pair.score.round(decimals=2), "decimals"),
        (lambda pair: attnpos.hide(pair.offset > 0, 1) + pair.score, "hide"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(attnpos.RuleError, match=advice):
        attnpos.attention(*torch.ones(3, 1, 1, 2, 2), attnpos.rule(function)(), causal=True)


def test_the_cache_survives_races_damage_and_the_loss_of_the_compiler(tmp_path):
    term = "attnpos.rule(lambda p: p.score.sin())()"
    program = f"import attnpos, torch; attnpos.attention(*torch.ones(3, 1, 1, 2, 2), {term}, causal=True)"
    command, environment = [sys.executable, "-c", program], os.environ | {"ATTNPOS_CACHE": str(tmp_path)}

    def with_no_compiler():
        return subprocess.run(command, env=environment | {"CXX": "absent"}, capture_output=True, text=True)

    racing = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [process.wait() for process in racing] == [0, 0] and with_no_compiler().returncode == 0
    (library,) = tmp_path.iterdir()
    size = library.stat().st_size
    os.truncate(library, size // 3)
    assert "apt-get install g++" in with_no_compiler().stderr
    assert subprocess.run(command, env=environment).returncode == 0 and library.stat().st_size == size


def test_rocm_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.0")
    with pytest.raises(attnpos.RuleError, match=r"ROCm.*dense"):
        cuda.Launcher(0, [])


def test_nvrtc_compiles_every_kernel_that_a_cuda_call_names():
    """With no device: the host's side plans on CPU tensors, and its launches are compiled and not started."""
    pytest.importorskip("cuda.bindings.nvrtc")
    names = []

    class Compiling(contextlib.nullcontext, cuda.Launcher):
        __init__, enter_result = cuda.Launcher.__init__, None

        def most_shared_bytes(self):
            return 99 * 1024

        def __call__(self, kernel, *_):
            names.append(kernel)
            assert cuda.compile_kernel(kernel.replace(" RULES", self.bounds), self.definitions, 90)[1].startswith(
                b"\x7fELF"
            )

    def planned(q, k, *terms, **options):
        call, tensors = call_of(lambda: attnpos.attention(q, k, k, *terms, **options))
        call.launcher = Compiling(0, [rule.source for rule in call.rules])
        return call, tensors

    @attnpos.rule
    def exact(pair):
        x = pair.score.abs()
        return x.log2() + x.log10() + x.log1p() + x.exp2() + x.sinh() + x.tan() + x**1.5 + x % 3 + x.sqrt().log()

    q, real = torch.zeros(1, 1, 600, 64, dtype=torch.bfloat16), torch.ones(1, 600, dtype=torch.bool)
    cope = attnpos.nn.CoPE(64, 9).requires_grad_(False)
    call, tensors = planned(q, q, cope(q), attnpos.nn.soft_cap(5), causal=True, key_mask=real)
    call.backward(tensors, *call.run(tensors, True, None), q, None, [True, True, False])
    wide = torch.zeros(1, 1, 600, 192, dtype=torch.bfloat16)
    call, tensors = planned(wide, wide, attnpos.nn.CoPE(192, 9).requires_grad_(False)(wide), causal=True)
    call.backward(tensors, *call.run(tensors, True, None), wide, None, [True, True, False])
    assert "run_block<BackwardTiles<BFloat16, 256, 7>, TileCall>" in names  # general, tight and far
    call, tensors = planned(q[:, :, :1], q, exact(), causal=False)
    call.run(tensors, False, None)
    table, documents = torch.zeros(1, 9), torch.zeros(600, dtype=torch.int32)
    bias = attnpos.score_mod(lambda s, b, h, i, j: s.atan().erf() + table[h, (i // 5 - j**3) % 9])
    mask = attnpos.mask_mod(lambda b, h, i, j: documents[i] == documents[j])
    call, tensors = planned(q, q, bias, mask, causal=False)
    lse = torch.zeros(1, 1, 600)
    call.backward(tensors, *call.run(tensors, True, lse), q, lse, [True, False, True])
    parts = ("Forward", "Backward", "BoundBlocks", "Prove", "Curve", "Transfer", "Rank", "Merge")
    assert all(any(part in name for name in names) for part in parts)
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            call.backward(tensors, q, None, q, None, [True, False, True])
    finally:
        torch.use_deterministic_algorithms(False)
    call, tensors = planned(q.double(), q.double(), causal=False)
    with pytest.raises(ValueError, match=r"float64.*dense"):
        call.run(tensors, False, None)
