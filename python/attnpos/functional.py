"""`attention`: its checks, and the way to a backend."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attnpos import dense, operators
from attnpos.inputs import KINDS, Input, checked, per_head
from attnpos.kernel import NUMBER, TYPES
from attnpos.options import Options
from attnpos.rules import Term


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *terms: Term,
    causal: bool,
    window: int | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
    key_mask: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """softmax(scale q k^T, changed by the terms in their order) v, on `[batch, heads, tokens, size]`.

    Keys may have fewer heads, and fewer queries than keys are the last tokens.
    A query sees the keys with `abs(offset) < window`.
    `key_mask`, `[batch, keys]`, is false for padding. `cu_seqlens` has the offsets of sequences in a batch of one.
    `backend="dense"` calls the rules on dense tensors.
    """
    return attend(q, k, v, terms, Options(causal, window, scale, dropout_p, key_mask, cu_seqlens), backend)


def check(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options) -> None:
    """What only Python can see. The kernel checks the shapes."""
    for name, x in (("q", q), ("k", k), ("v", v)):
        checked(name, x, "batch", "heads", "tokens", "size")
    for term in terms:
        if not isinstance(term, Term):
            raise TypeError(f"a term is a rule called with its arguments, as in cope(z); got {type(term).__name__}")
    if not isinstance(o.causal, bool):
        raise TypeError(f"causal must be True or False, got {o.causal!r}")
    if o.window is not None and not (isinstance(o.window, int) and 0 < o.window < 2**62):
        raise ValueError(f"window must be None or a positive whole number, got {o.window!r}")
    if not 0 <= o.dropout_p < 1:
        raise ValueError(f"dropout_p must be at least 0 and below 1, got {o.dropout_p}")
    mask, offsets = o.key_mask, o.cu_seqlens
    if mask is not None and not (
        isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.shape == (q.shape[0], k.shape[2])
    ):
        got = f"{list(mask.shape)} of {mask.dtype}" if isinstance(mask, Tensor) else type(mask).__name__
        raise ValueError(f"key_mask must be [{q.shape[0]}, {k.shape[2]}] of torch.bool, got {got}")
    if offsets is None:
        return
    if not (
        isinstance(offsets, Tensor)
        and offsets.dtype in (torch.int32, torch.int64)
        and offsets.dim() == 1
        and offsets.numel() > 0
    ):
        raise ValueError(f"cu_seqlens must be a tensor of int32 or int64 offsets from 0 on, got {offsets!r}")
    if q.shape[0] != 1 or q.shape[2] != k.shape[2]:
        raise ValueError(
            f"cu_seqlens needs a batch of one, with as many queries as keys; got {list(q.shape)} and {list(k.shape)}"
        )


def attend(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, backend: str | None = None) -> Tensor:
    check(q, k, v, terms, o)
    if backend not in (None, "dense"):
        raise ValueError(f'backend must be None or "dense", got {backend!r}')
    device = q.device
    autocast = device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type) and q.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device.type) if autocast else q.dtype
    if dtype not in TYPES or not (autocast or q.dtype == k.dtype == v.dtype):
        raise TypeError(
            f"q, k and v must all be float32, float64, bfloat16 or float16; got {q.dtype}, {k.dtype} and {v.dtype}"
        )
    scale = float(o.scale) if o.scale is not None else max(q.shape[3], 1) ** -0.5
    if backend == "dense":
        return dense.attend(q, k, v, terms, o, scale).to(dtype)
    if device.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f'the kernel runs on the CPU and on CUDA, but q is on {device}; backend="dense" runs anywhere')

    given: list[Tensor] = []
    tensors: list[Tensor] = []

    def place(x: Tensor, of_type: bool = False) -> int:
        """A tensor that serves twice is passed once, and gets one gradient."""
        for n, known in enumerate(given):
            if known is x:
                return n
        if x.device != device or x.dtype not in TYPES or x.layout != torch.strided:
            raise ValueError(
                f"q is on {device}, but a {x.layout} tensor of {list(x.shape)} and {x.dtype} is on {x.device}"
            )
        given.append(x)
        x = x.to(dtype) if of_type and autocast else x
        # The kernel would sum the gradient along an axis that repeats.
        tensors.append(
            x.clone(memory_format=torch.contiguous_format) if x.requires_grad and 0 in x.stride() else x.resolve_neg()
        )
        return len(tensors) - 1

    form = [int(o.causal), o.window or 0, int(o.masks_queries), place(q, True), place(k, True), place(v, True)]
    form.append(-1 if o.sink is None else place(per_head(o.sink).tensors[0]))
    numbers = [scale, float(o.dropout_p)]
    for term in terms:
        form += [term.rule.number, len(term.arguments)]
        for x in term.arguments:
            if isinstance(x, Input):
                form += [KINDS.index(x.kind), place(x.tensors[0]), place(x.tensors[1]) if len(x.tensors) > 1 else -1]
            else:
                form += [NUMBER, -1, -1]
            numbers.append(x.scale if isinstance(x, Input) else float(x))

    shape = (q.shape[0], q.shape[2])
    dropout_keys = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=device) if o.dropout_p > 0 else None
    lists = tuple(None if x is None else x.to(device).contiguous() for x in (o.key_mask, o.cu_seqlens, dropout_keys))
    return operators.attend(tensors, form, numbers, lists)
