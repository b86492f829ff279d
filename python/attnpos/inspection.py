"""`inspect`, which shows what the kernel computes for each pair."""

import itertools

import torch
from torch import Tensor

from attnpos.checks import check
from attnpos.functional import problem_of, running_order
from attnpos.inputs import scaled
from attnpos.kernel import Call, Inspection
from attnpos.options import Options
from attnpos.rules import Term
from attnpos.values import plain


def by_packed_rows(x: Tensor, offsets: list[int]) -> Tensor:
    """The kernel counts the keys from the start of each sequence."""
    moved = torch.zeros_like(x)
    for first, end in itertools.pairwise(offsets):
        moved[:, :, first:end, first:end] = x[:, :, first:end, : end - first]
    return moved


@torch.no_grad()
def inspect(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *terms: Term,
    causal: bool,
    window: int | None = None,
    scale: float | Tensor | None = None,
    key_mask: Tensor | None = None,
    masks_queries: bool | None = None,
    key_lengths: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    sink: Tensor | None = None,
) -> Inspection:
    """The weights of the same call of `attention`, and each term's steps and sums. It runs on the CPU."""
    masks_queries = causal if masks_queries is None else masks_queries
    window = None if window is None else plain(window)
    options = Options(causal, masks_queries, window, scale, 0.0, key_mask, key_lengths, cu_seqlens, sink)
    check(q, k, v, terms, options)
    q, scale = scaled(q, (q.shape[3] or 1) ** -0.5 if scale is None else scale)
    order = running_order(terms)
    problem, tensors, numbers = problem_of(q, k, v, [terms[n] for n in order], options, scale, None)
    tensors = [x.resolve_neg().cpu() for x in tensors]
    call = Call(problem, tensors, numbers)
    in_double = any(x.dtype == torch.float64 for x in tensors) or any(x.asks_for_double for x in call.rules)
    dtype = torch.float64 if in_double else torch.float32

    def by_pair() -> Tensor:
        return torch.zeros(*q.shape[:3], k.shape[2], dtype=dtype, device="cpu")

    def finished(x: Tensor) -> Tensor:
        return (x if cu_seqlens is None else by_packed_rows(x, cu_seqlens.tolist())).to(q.device)

    def as_given(each: list[Tensor | None]) -> list[Tensor | None]:
        return [None if (x := each[order.index(n)]) is None else finished(x) for n in range(len(terms))]

    steps, sums = ([by_pair() if rule.sums else None for rule in call.rules] for _ in range(2))
    call.revealed = Inspection(by_pair(), steps, sums)
    call.run(tensors, False, None)
    return Inspection(finished(call.revealed.weights), as_given(steps), as_given(sums))
