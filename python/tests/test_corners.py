"""Types, layouts, padding, windows, grouped keys and few queries, crossed at random."""

import random

import attnpos
import pytest
import torch
from attnpos import nn
from conftest import error

TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 1.2e-2, torch.float16: 3e-3}


def results(attend, inputs, direction):
    leaves = [x.detach().requires_grad_() for x in inputs]
    output = attend(*leaves)
    return output, *torch.autograd.grad(output, leaves, direction.to(output.dtype))


def drawn_options(draw, batch, queries, keys):
    options = {"causal": draw.random() < 0.6, "window": draw.choice([None, None, 7, 100])}
    slots, edges = torch.arange(keys), torch.randint(keys + 1, (batch, 1))
    masks = [None, slots >= edges, slots < edges, torch.rand(batch, keys) < 0.7]
    options |= {"key_mask": draw.choice(masks), "masks_queries": draw.random() < 0.5}
    if batch == 1 and queries == keys and draw.random() < 0.5:
        options["cu_seqlens"] = torch.tensor(sorted([0, keys, *draw.choices(range(keys + 1), k=3)]))
    elif draw.random() < 0.3:
        options["key_lengths"] = torch.randint(keys + 1, (batch,))
    return options


@pytest.mark.parametrize("seed", range(90))
def test_a_drawn_call_agrees_with_dense_tensors_in_double(seed):
    draw, dtype = random.Random(seed), list(TOLERANCES)[seed % 3]
    batch, key_heads, keys = draw.choice([1, 2]), draw.choice([1, 2]), draw.choice([2, 33, 130, 600])
    heads, queries = key_heads * draw.choice([1, 3]), draw.choice([1, 5, 16, 49, keys, keys, keys + 3])
    size = draw.choice([3, 20, 32, 80])
    options = drawn_options(draw, batch, queries, keys)

    def laid_out(*shape):
        order = draw.choice([(0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)])
        return torch.randn([shape[n] for n in order], dtype=dtype).permute(order)

    term, extra = draw.choice(
        [
            (lambda q, table: nn.cope(attnpos.query_curve(q, table, 0.1)), torch.randn(40, size)),
            (lambda q, gates: nn.forgetting(attnpos.per_key(gates)), -0.1 * torch.rand(batch, heads, keys)),
            (lambda q, table: nn.by_offset(attnpos.head_curve(table), 10), torch.randn(heads, 30)),
        ]
    )
    inputs = [laid_out(batch, heads, queries, size), *(laid_out(batch, key_heads, keys, size) for _ in "kv")]
    inputs += [extra.to(dtype)] * (seed % 4 > 0)
    direction = torch.randn(batch, heads, queries, size, dtype=dtype)

    def on(backend):
        return lambda q, k, v, *x: attnpos.attention(q, k, v, *(term(q, t) for t in x), **options, backend=backend)

    wanted = results(on("dense"), [x.double() for x in inputs], direction)
    for ours, theirs in zip(results(on(None), inputs, direction), wanted, strict=True):
        assert (ours - theirs).norm() < TOLERANCES[dtype] * (theirs.norm() + 0.1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "window"), [(2, 300, 300, None), (16, 1100, 1100, 40), (8, 3, 5000, None)]
)
def test_sixteen_bits_stay_within_twice_the_error_of_plain_arithmetic(dtype, heads, queries, keys, window):
    def plain(q, k, v):
        offsets = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
        hidden = (offsets < 0) | (offsets >= (window or keys))
        return (q @ k.mT / 32**0.5).masked_fill(hidden, -torch.inf).softmax(3) @ v

    q, direction = torch.randn(2, 1, heads, queries, 32, dtype=dtype)
    inputs = [q, *(torch.randn(2, 1, 1, keys, 32) + 1).to(dtype)]
    exact = results(plain, [x.double() for x in inputs], direction)
    ours = results(lambda *x: attnpos.attention(*x, causal=True, window=window), inputs, direction)
    for found, rounded, wanted in zip(ours, results(plain, inputs, direction), exact, strict=True):
        assert error(found, wanted) < 2 * error(rounded, wanted)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("queries", [6, 200])
def test_an_infinite_value_reaches_only_the_queries_that_see_it(dtype, queries):
    q, (k, v) = torch.randn(1, 2, queries, 32, dtype=dtype), torch.randn(2, 1, 1, 300, 32, dtype=dtype)
    clean = attnpos.attention(q, k, v, causal=True, window=50)
    for key in (247, 248, 297, 298):
        spoilt = v.index_fill(2, torch.tensor(key), torch.inf)
        offsets = torch.arange(300 - queries, 300) - key
        sees = (offsets >= 0) & (offsets < 50)
        found = attnpos.attention(q, k, spoilt, causal=True, window=50)
        assert not found[:, :, sees].isfinite().any() and error(found[:, :, ~sees], clean[:, :, ~sees]) < 5e-3
