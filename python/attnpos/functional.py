"""`attention`, and the problem that it makes of its arguments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attnpos import dense, dispatch
from attnpos.checks import check
from attnpos.inputs import Input, per_head, scaled
from attnpos.options import Options
from attnpos.problem import Problem
from attnpos.rules import Term
from attnpos.tracer import trace
from attnpos.values import plain

TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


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
    backend: str | None = None,
) -> Tensor:
    """softmax(scale q k^T, changed by the terms in their order) v, on `[batch, heads, tokens, size]`.

    Keys may have fewer heads, and fewer queries than keys are the last tokens.
    A query sees the keys with `abs(offset) < window`.
    `key_mask`, `[batch, keys]`, is false for padding. With `masks_queries`, which is `causal` by default, the queries
    that are padding give zero. `key_lengths`, `[batch]`, says how much of a cache each sequence uses.
    `cu_seqlens` has the offsets of sequences in a batch of one.
    `backend="dense"` calls the rules on dense tensors.
    """
    masks_queries = causal if masks_queries is None else masks_queries
    options = Options(causal, masks_queries, plain(window), scale, dropout_p, key_mask, key_lengths, cu_seqlens)
    return attend(q, k, v, terms, options, backend)


def attend(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, backend: str | None = None) -> Tensor:
    check(q, k, v, terms, o)
    if backend not in (None, "dense"):
        raise ValueError(f'backend must be None or "dense", got {backend!r}')
    device = "cpu" if q.is_cpu else q.device.type
    autocast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device) and q.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if autocast else q.dtype
    if dtype not in TYPES or not (autocast or q.dtype == k.dtype == v.dtype):
        raise TypeError(
            f"q, k and v must all be float32, float64, bfloat16 or float16; got {q.dtype}, {k.dtype} and {v.dtype}"
        )
    q, scale = scaled(q, max(q.shape[3], 1) ** -0.5 if o.scale is None else o.scale)
    if backend == "dense":
        return dense.attend(q, k, v, terms, o, scale).to(dtype)
    if device not in ("cpu", "cuda", "meta"):
        raise ValueError(f'the kernel runs on the CPU and on CUDA, but q is on {device}; backend="dense" runs anywhere')
    return on_kernel(q, k, v, terms, o, scale, dtype if autocast else None)


class Tensors:
    """Those of one call. Each method gives a tensor's place among them."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.given: list[Tensor] = []
        self.passed: list[Tensor] = []

    def numbers(self, x: Tensor, dtype: torch.dtype | None = None) -> int:
        for n, known in enumerate(self.given):
            if known is x:
                return n
        if x.device != self.device or x.dtype not in TYPES or x.layout != torch.strided:
            raise ValueError(
                f"q is on {self.device}, but a {x.layout} tensor of {list(x.shape)} and {x.dtype} is on {x.device}"
            )
        self.given.append(x)
        self.passed.append(x if dtype is None else x.to(dtype))
        return len(self.passed) - 1

    def wholes(self, x: Tensor | None) -> int | None:
        if x is None:
            return None
        self.given.append(x)
        self.passed.append(x.to(self.device))
        return len(self.passed) - 1


def on_kernel(
    q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, scale: float, dtype: torch.dtype | None
) -> Tensor:
    tensors, expressions, numbers = Tensors(q.device), [], [scale]
    for term in terms:
        expression, own = trace(term)
        expressions.append(expression)
        numbers += own
    dropout_keys = None
    if o.dropout_p > 0:
        dropout_keys = torch.randint(-(2**31), 2**31, (q.shape[0], q.shape[2]), dtype=torch.int32, device=q.device)
    problem = Problem(
        queries=tensors.numbers(q, dtype),
        keys=tensors.numbers(k, dtype),
        values=tensors.numbers(v, dtype),
        rules="\n".join(expressions),
        inputs=[
            tensors.numbers(t) for term in terms for x in term.arguments if isinstance(x, Input) for t in x.tensors
        ],
        causal=o.causal,
        masks_queries=o.masks_queries,
        window=o.window,
        dropout_p=float(o.dropout_p),
        sink=None if o.sink is None else tensors.numbers(per_head(o.sink).tensors[0]),
        key_mask=tensors.wholes(o.key_mask),
        key_lengths=tensors.wholes(o.key_lengths),
        cu_seqlens=tensors.wholes(o.cu_seqlens),
        dropout_keys=tensors.wholes(dropout_keys),
    )
    return dispatch.attend(problem, tensors.passed, numbers)
