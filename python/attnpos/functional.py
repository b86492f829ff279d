"""`attention`, and the problem that it makes of its arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, float64, is_autocast_enabled, strided

from attnpos import dense, dispatch
from attnpos.checks import check
from attnpos.inputs import Input, per_head, scaled, with_four_axes
from attnpos.kernel import lse_type
from attnpos.options import Options
from attnpos.problem import Problem
from attnpos.rules import Term
from attnpos.tables import REAL_TYPES, TABLE_TYPES
from attnpos.tracer import trace
from attnpos.values import plain


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *terms: Term,
    causal: bool,
    window: int | None = None,
    scale: float | Tensor | None = None,
    dropout_p: float = 0.0,
    key_mask: Tensor | None = None,
    masks_queries: bool | None = None,
    key_lengths: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    sink: Tensor | None = None,
    return_lse: bool = False,
    backend: str | None = None,
) -> Any:
    """softmax(scale q k^T, changed by the terms in their order) v, on `[batch, heads, tokens, size]`.

    Keys may have fewer heads, and fewer queries than keys are the last tokens.
    A query sees the keys with `abs(offset) < window`.
    `key_mask`, `[batch, keys]`, is false for padding. With `masks_queries`, which is `causal` by default, the queries
    that are padding give zero. `key_lengths`, `[batch]`, says how much of a cache each sequence uses.
    `cu_seqlens` has the offsets of sequences in a batch of one.
    `sink`, `[heads]`, is a logit that joins each softmax, and has no value.
    With `return_lse` it also gives `[batch, heads, queries]`: the logarithm of each softmax's total.
    `backend="dense"` calls the rules on dense tensors.
    """
    masks_queries = causal if masks_queries is None else masks_queries
    window = None if window is None else plain(window)
    options = Options(
        causal, masks_queries, window, scale, dropout_p, key_mask, key_lengths, cu_seqlens, sink, return_lse
    )
    return attend(q, k, v, terms, options, backend)


def attend(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, backend: str | None = None) -> Any:
    check(q, k, v, terms, o)
    if backend not in (None, "dense"):
        raise ValueError(f'backend must be None or "dense", got {backend!r}')
    device = "cpu" if q.is_cpu else q.device.type
    dtype = q.dtype
    autocast = device in ("cpu", "cuda") and is_autocast_enabled(device) and dtype != float64
    dtype = torch.get_autocast_dtype(device) if autocast else dtype
    if dtype not in REAL_TYPES or not (autocast or dtype == k.dtype == v.dtype):
        raise TypeError(
            f"q, k and v must all be float32, float64, bfloat16 or float16; got {q.dtype}, {k.dtype} and {v.dtype}"
        )
    q, scale = scaled(q, (q.shape[3] or 1) ** -0.5 if o.scale is None else o.scale)
    if len(terms) > 1:
        terms = [terms[n] for n in running_order(terms)]
    if backend == "dense":
        output, lse = dense.attend(q, k, v, terms, o, scale)
        return output.to(dtype) if lse is None else (output.to(dtype), lse.to(lse_type(q)))
    if device not in ("cpu", "cuda", "meta"):
        raise ValueError(f'the kernel runs on the CPU and on CUDA, but q is on {device}; backend="dense" runs anywhere')
    problem, tensors, numbers = problem_of(q, k, v, terms, o, scale, dtype if autocast else None)
    return dispatch.attend(problem, tensors, numbers, o.return_lse)


def running_order(terms: Sequence[Term]) -> list[int]:
    numbers = range(len(terms))
    return [n for n in numbers if terms[n].rule.comes_first] + [n for n in numbers if not terms[n].rule.comes_first]


def place_among(tensors: list[Tensor], x: Tensor) -> int:
    """Appends `x`, unless it is there already."""
    place = 0
    for known in tensors:
        if known is x:
            return place
        place += 1
    tensors.append(x)
    return place


def new_place(tensors: list[Tensor], x: Tensor) -> int:
    tensors.append(x)
    return len(tensors) - 1


def moved(x: Tensor, device: torch.device) -> Tensor:
    return x if x.device == device else x.to(device)


def problem_of(
    q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, scale: float, dtype: torch.dtype | None
) -> tuple[Problem, list[Tensor], list[float]]:
    device, tensors, numbers = q.device, [q], [scale]
    queries, keys, values = 0, place_among(tensors, k), place_among(tensors, v)
    factors = len(tensors)
    rules, inputs = "", []
    for term in terms:
        expression, own, tables = trace(term)
        rules = f"{rules}\n{expression}" if rules else expression
        numbers += own
        for argument in term.arguments:
            if isinstance(argument, Input):
                for x in argument.tensors:
                    # With fewer axes, two inputs may read a tensor in two ways, so each needs its own gradient.
                    inputs.append(place_among(tensors, x) if x.ndim == 4 else new_place(tensors, x))
        for x in tables:
            inputs.append(new_place(tensors, moved(x, device) if x.ndim == 0 else x))
    sink = None if o.sink is None else new_place(tensors, with_four_axes(per_head(o.sink).tensors[0], "per_head"))
    for x in tensors:
        if x.layout is not strided or x.dtype not in TABLE_TYPES or (x is not q and x.device != device):
            raise ValueError(
                f"q is on {device}, but a {x.layout} tensor of {list(x.shape)} and {x.dtype} is on {x.device}"
            )
    if dtype is not None:
        tensors = [x.to(dtype) for x in tensors[:factors]] + tensors[factors:]

    key_mask = None if o.key_mask is None else new_place(tensors, moved(o.key_mask, device))
    key_lengths = None if o.key_lengths is None else new_place(tensors, moved(o.key_lengths, device))
    cu_seqlens = None if o.cu_seqlens is None else new_place(tensors, moved(o.cu_seqlens, device))
    dropout_keys = None
    if o.dropout_p > 0:
        bits = torch.randint(-(2**31), 2**31, (q.shape[0], q.shape[2]), dtype=torch.int32, device=device)
        dropout_keys = new_place(tensors, bits)
    problem = Problem(
        queries,
        keys,
        values,
        rules,
        inputs,
        o.causal,
        o.masks_queries,
        o.window,
        float(o.dropout_p),
        sink,
        key_mask,
        key_lengths,
        cu_seqlens,
        dropout_keys,
    )
    return problem, tensors, numbers
