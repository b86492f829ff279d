"""The kernel leaves out the keys that it proves void, and the results stay those of dense tensors."""

import attnpos
import pytest
import torch
from attnpos import nn, per_key, per_query
from conftest import error, noise

TOKENS = 1500
SLOTS = torch.arange(float(TOKENS))[None, None]


@attnpos.rule
def same_document(pair, of_query, of_key):
    return attnpos.hide(of_query != of_key, pair.score)


@attnpos.rule
def window_with_sinks(pair, key):
    return attnpos.hide((pair.offset >= 100) & (key >= 4), pair.score)


@attnpos.rule
def first_thirty(pair):
    return attnpos.hide(pair.running_sum(pair.content.sigmoid()) > 30.25, pair.score)


def terms_of(name, q, gates, table):
    documents, sinks = SLOTS // 200, window_with_sinks(per_key(SLOTS))
    far_rows = torch.where(torch.arange(130) < 129, table[:1, :1], -torch.inf)
    return {
        "ALiBi": [nn.alibi(attnpos.per_head(gates[0, :, 0].abs() + 0.5))],
        "Forgetting": [nn.forgetting(per_key(-gates.abs()))],
        "a mask by a sum that saturates": [first_thirty()],
        "stick-breaking": [nn.stick_breaking()],
        "documents": [same_document(per_query(documents[..., -q.shape[2] :]), per_key(documents))],
        "CoPE after a window with sinks": [sinks, nn.cope(attnpos.query_curve(q, table, 0.25))],
        "a curve that ends in -inf": [nn.by_offset(attnpos.head_curve(far_rows), 0)],
    }[name]


@pytest.mark.parametrize("queries", [TOKENS, 2])
@pytest.mark.parametrize(
    "name",
    [
        "ALiBi",
        "Forgetting",
        "stick-breaking",
        "a mask by a sum that saturates",
        "documents",
        "CoPE after a window with sinks",
        "a curve that ends in -inf",
    ],
)
def test_few_tiles_are_visited_and_the_results_stay(name, queries):
    shapes = (1, 2, queries, 16), (1, 1, TOKENS, 16), (1, 1, TOKENS, 16), (1, 2, TOKENS), (30, 16)
    leaves = [noise(*shape, dtype=torch.float32) for shape in shapes]

    def results(inputs, backend):
        y = attnpos.attention(*inputs[:3], *terms_of(name, inputs[0], *inputs[3:]), causal=True, backend=backend)
        return y, *torch.autograd.grad(y.square().sum(), leaves, materialize_grads=True)

    with attnpos.count_tiles() as tiles:
        found = results(leaves, None)
    assert 0 < tiles.share < 0.45
    for ours, wanted in zip(found, results([x.double() for x in leaves], "dense"), strict=True):
        assert (ours - wanted).norm() < 1e-3 * (wanted.norm() + 1)


def test_cope_skips_nothing_and_a_count_ends_with_its_block():
    q, cope = noise(1, 1, 600, 16, dtype=torch.float32), nn.CoPE(16, 8)
    with attnpos.count_tiles() as tiles:
        attnpos.attention(q, q, q, cope(q), causal=True)
    visited = tiles.visited
    attnpos.attention(q, q, q, cope(q), causal=True)
    assert tiles.visible == tiles.visited == visited > 0


@pytest.mark.parametrize(
    "function",
    [
        lambda pair, z: z(pair.running_sum(3 * torch.nn.functional.softplus(pair.content))),
        lambda pair, z: pair.running_sum(pair.content > 0).clamp(max=4) + z(pair.offset),
        lambda pair, z: z(pair.running_sum(4 * pair.content.tanh())),
        lambda pair, z: z(total := pair.running_sum(pair.content.sigmoid())) - total / 50,
        lambda pair, z: z(20 - pair.running_sum(pair.content.sigmoid())),
    ],
)
def test_saturation_is_proved_and_never_assumed(function):
    q, table = noise(1, 1, 150, 8), noise(9, 8)
    term = attnpos.rule(function)(attnpos.query_curve(q, table))
    ours, dense = (attnpos.attention(q, q.flip(3), q, term, causal=True, backend=x) for x in (None, "dense"))
    assert error(ours, dense) < 1e-12
