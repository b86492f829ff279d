"""What is remembered or left out to make small calls cheap must not show in their results."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import attnpos
import pytest
import torch
from attnpos import nn, tracer
from attnpos.inputs import with_four_axes
from conftest import Recorder, error, noise
from torch.fx.experimental.proxy_tensor import make_fx


def against_dense(make_terms, *leaves):
    """The first leaf serves as queries, keys and values."""

    def results(backend):
        y = attnpos.attention(*leaves[:1] * 3, *make_terms(*leaves), causal=True, backend=backend)
        return torch.cat([x.flatten() for x in (y, *torch.autograd.grad(y.sin().sum(), leaves))])

    return error(results(None), results("dense"))


def test_a_rule_follows_its_tables_rows_scale_and_type():
    for rows in (2, 9, 3):
        for scale in (1, 0.5):
            for dtype, limit in ((torch.float32, 1e-5), (torch.float64, 1e-12)):
                leaves = noise(1, 2, 40, 4, dtype=dtype), noise(rows, 4, dtype=dtype)
                assert against_dense(lambda q, t, s=scale: [nn.cope(attnpos.query_curve(q, t, s))], *leaves) < limit


def test_each_of_two_rules_gets_its_own_numbers_and_rows():
    def terms(q, short, long):
        return [nn.cope(attnpos.query_curve(q, short, 0.5)), nn.soft_cap(3), nn.cope(attnpos.query_curve(q, long, 2))]

    for rows in ((2, 9), (9, 2)):
        assert against_dense(terms, noise(1, 2, 40, 4), noise(rows[0], 4), noise(2, rows[1], 4)) < 1e-12


def test_a_zero_keeps_its_sign():
    signed = attnpos.rule(lambda pair, zero: pair.score * (1 / (zero * pair.score.exp())).clamp(-1, 1))
    q = noise(1, 1, 5, 4)
    for zero, scale in ((0.0, 0.5), (-0.0, -0.5)):
        wanted = attnpos.attention(q, q, q, causal=True, scale=scale)
        assert error(attnpos.attention(q, q, q, signed(zero), causal=True), wanted) < 1e-12


def test_a_remembered_trace_is_the_one_that_tracing_gives():
    q, table = torch.zeros(1, 1, 2, 2), torch.zeros(1, 3)
    slopes = [attnpos.per_head(table[0]), attnpos.per_key(q[0]), 1, 1.0, 2, True]
    terms = [nn.alibi(slope) for slope in slopes] + [nn.soft_cap(2), nn.soft_cap(3.5)]
    terms += [nn.by_offset(curve, 2) for curve in (attnpos.head_curve(table), attnpos.query_curve(q, table, 3))]
    terms += [nn.within_slots(slopes[1], key_slot=4, window=3), nn.within_slots(slopes[1], window=4, key_slot=3)]
    for term in terms * 2:
        assert tracer.trace(term) == tracer.trace_anew(term)


def test_a_symbolic_number_reaches_a_rule_of_the_package():
    def sloped(q):
        return attnpos.attention(q, q, q, nn.alibi(1 / q.shape[2]), causal=True)

    q = torch.randn(1, 1, 5, 4)
    assert error(make_fx(sloped, tracing_mode="symbolic")(q)(q), sloped(q)) < 1e-6


def test_a_call_keeps_no_tensor():
    q, table = noise(1, 2, 5, 4), noise(7, 4)
    attnpos.attention(q, q, q, nn.cope(attnpos.query_curve(q, table, 0.123)), causal=True).sum().backward()
    references = weakref.ref(q), weakref.ref(table)
    del q, table
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_one_strided_tensor_may_be_read_in_two_ways():
    def terms(q, table, cube):
        curves = attnpos.head_curve(table), attnpos.query_curve(q, table), attnpos.query_curve(q, cube)
        others = nn.forgetting(attnpos.per_key(cube)), nn.alibi(attnpos.per_head(table[:, 1]))
        return [*(nn.by_offset(curve, 0) for curve in curves), *others]

    assert against_dense(terms, noise(4, 4, 4, 4), noise(4, 4), noise(4, 4, 4).permute(2, 0, 1)) < 1e-12


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("per_key", (1, 2, 5)), ("head_curve", (2, 3)), ("query_curve", (3, 4)), ("query_curve", (2, 3, 4))],
)
def test_the_operator_still_takes_a_rules_tensor_with_four_axes(kind, shape):
    q, given = noise(1, 2, 5, 4), noise(*shape)
    argument = getattr(attnpos, kind)(*([q, given] if kind == "query_curve" else [given]))
    term = nn.forgetting(argument) if kind == "per_key" else nn.by_offset(argument, 0)
    with Recorder() as recorder:
        wanted = attnpos.attention(q, q, q, term, causal=True)
    y = torch.ops.attnpos.attention([q, with_four_axes(given, kind)], *recorder.arguments[1:])[0]
    assert torch.equal(y, wanted)
    assert torch.equal(*(torch.autograd.grad(x.sum(), given)[0] for x in (y, wanted)))


def test_threads_share_no_room():
    def attend(tokens):
        with torch.no_grad():
            q = queries[:, :, :tokens]
            return attnpos.attention(q, q, q, nn.cope(attnpos.query_curve(q, q[0, 0, : tokens // 2])), causal=True)

    queries, lengths = torch.randn(1, 2, 90, 8), list(range(10, 90)) * 3
    with ThreadPoolExecutor(4) as threads:
        assert all(map(torch.equal, threads.map(attend, lengths), map(attend, lengths)))


def test_the_output_is_an_ordinary_tensor():
    q = torch.randn(2, 5, 3, 4).transpose(1, 2)
    assert attnpos.attention(q, q, q[..., :2], causal=True).transpose(1, 2).is_contiguous()
    assert not attnpos.attention(q, q, q, causal=True).is_inference()
    with torch.inference_mode():
        assert attnpos.attention(q, q, q, causal=True).is_inference()


def test_alibi_makes_its_slopes_once_and_can_train_after_inference():
    alibi, q = attnpos.nn.ALiBi(7), torch.randn(1, 7, 5, 8, requires_grad=True)
    with torch.inference_mode():
        first = alibi(q).arguments[0].tensors[0]
    assert alibi(q).arguments[0].tensors[0] is first
    attnpos.attention(q, q, q, alibi(q), causal=True).sum().backward()
    assert q.grad.isfinite().all()
