"""What `attention` refuses before it chooses a backend. The kernel checks the other shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnpos.inputs import Input, checked
from attnpos.options import Options
from attnpos.rules import Term

WHOLES = (torch.int32, torch.int64)
AXIS_NAMES = ("batch", "heads", "tokens", "size")


def described(x: Any) -> str:
    return f"{list(x.shape)} of {x.dtype}" if isinstance(x, Tensor) else type(x).__name__


def check_term(term: Term, q: Tensor, k: Tensor, causal: bool) -> None:
    if not isinstance(term, Term):
        raise TypeError(
            "a term is a rule called with its arguments, as in cope(z), or what score_mod or mask_mod gives; got "
            + type(term).__name__
        )
    if term.causal_only and not causal:
        raise ValueError(f"{term.causal_only} is defined for causal attention only, but causal is False")
    for x in term.arguments:
        if isinstance(x, Input) and x.kind in ("per_query", "per_key"):
            side, tokens = ("queries", q.shape[2]) if x.kind == "per_query" else ("keys", k.shape[2])
            if x.tensors[0].shape[2] != tokens:
                raise ValueError(
                    f"{term.rule.name}: {x.kind} needs a number for each of the {tokens} {side}, "
                    f"got {list(x.tensors[0].shape)}"
                )


def check_padding(q: Tensor, k: Tensor, o: Options) -> None:
    mask, lengths, offsets = o.key_mask, o.key_lengths, o.cu_seqlens
    if mask is not None and not (
        isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.shape == (q.shape[0], k.shape[2])
    ):
        raise ValueError(f"key_mask must be [{q.shape[0]}, {k.shape[2]}] of torch.bool, got {described(mask)}")
    if lengths is not None and not (
        isinstance(lengths, Tensor) and lengths.dtype in WHOLES and lengths.shape == (q.shape[0],)
    ):
        raise ValueError(f"key_lengths must be [{q.shape[0]}] of int32 or int64, got {described(lengths)}")
    if offsets is None:
        return
    if not (isinstance(offsets, Tensor) and offsets.dtype in WHOLES and offsets.dim() == 1 and offsets.numel() > 0):
        raise ValueError(f"cu_seqlens must be a tensor of int32 or int64 offsets from 0 on, got {described(offsets)}")
    if q.shape[0] != 1 or q.shape[2] != k.shape[2]:
        raise ValueError(
            f"cu_seqlens needs a batch of one, with as many queries as keys; got {list(q.shape)} and {list(k.shape)}"
        )
    if lengths is not None:
        raise ValueError("cu_seqlens gives the lengths of packed sequences, so key_lengths cannot be given too")


def check_softmax(q: Tensor, terms: Sequence[Term], o: Options) -> None:
    for term in terms:
        if not term.rule.softmax:
            raise ValueError(
                f"{'return_lse' if o.return_lse else 'a sink'} needs a softmax, but {term.rule.name} has none"
            )
    if o.sink is not None and checked("sink", o.sink, ("heads",)).shape[0] not in (1, q.shape[1]):
        raise ValueError(f"sink must have a number for each of the {q.shape[1]} heads, got {list(o.sink.shape)}")


def check(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options) -> None:
    checked("q", q, AXIS_NAMES)
    checked("k", k, AXIS_NAMES)
    checked("v", v, AXIS_NAMES)
    if not (isinstance(o.causal, bool) and isinstance(o.masks_queries, bool)):
        name, flag = ("masks_queries", o.masks_queries) if isinstance(o.causal, bool) else ("causal", o.causal)
        raise TypeError(f"{name} must be True or False, got {flag!r}")
    for term in terms:
        check_term(term, q, k, o.causal)
    if o.sink is not None or o.return_lse:
        check_softmax(q, terms, o)
    if o.window is not None and not (isinstance(o.window, (int, torch.SymInt)) and 0 < o.window < 2**62):
        raise ValueError(f"window must be None or a positive whole number, got {o.window!r}")
    if not 0 <= o.dropout_p < 1:
        raise ValueError(f"dropout_p must be at least 0 and below 1, got {o.dropout_p}")
    check_padding(q, k, o)
