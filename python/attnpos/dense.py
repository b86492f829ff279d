"""Calls the rules on dense tensors of `[batch, heads, queries, keys]`: for debugging, and as a reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from attnpos.dense_tables import TableReads, can_look_into_tensors, only_where
from attnpos.inputs import Input, with_four_axes
from attnpos.options import Options
from attnpos.refusals import Hidden
from attnpos.rules import Term


@dataclass
class Pair:
    content: Tensor
    score: Tensor
    offset: Tensor
    seen: Tensor
    query: Tensor
    key: Tensor
    query_row: Tensor
    key_row: Tensor
    head: Tensor
    sequence: Tensor
    batch: Tensor

    def running_sum(self, x: Tensor | float, exclusive: bool = False) -> Tensor:
        def outward(steps: Tensor) -> Tensor:
            return (F.pad(steps, (1, 0))[..., :-1] if exclusive else steps).cumsum(3)

        steps = torch.where(self.seen, torch.as_tensor(x, dtype=self.score.dtype, device=self.score.device), 0)
        earlier = outward(torch.where(self.offset >= 0, steps, 0).flip(3)).flip(3)
        return only_where(
            self.seen, torch.where(self.offset >= 0, earlier, outward(torch.where(self.offset < 0, steps, 0)))
        )


def curve(rows: Tensor, seen: Tensor) -> Callable[[Tensor | float], Tensor]:
    def read(position: Tensor | float) -> Tensor:
        last = rows.shape[3] - 1
        within = torch.as_tensor(position, dtype=rows.dtype, device=rows.device).expand(seen.shape)
        within = torch.where(seen, within, 0).clamp(0, last)
        low = within.detach().nan_to_num().long()
        table = rows.expand(*seen.shape[:3], -1)
        below, above = table.gather(3, low), table.gather(3, (low + 1).clamp(max=last))
        # A table may hide pairs by -inf. Then each row counts only if it has a share, and the position has no slope.
        share, finite = within - low, (above - below).isfinite()
        mixed = torch.where(share == 0, below, below + above)
        between = below + share * torch.where(finite, above - below, 0)
        return only_where(seen, torch.where(finite, between, mixed))

    return read


def check_values(o: Options, keys: int) -> None:
    """As the kernel does on a CPU. A compiler or a transform cannot look into the tensors."""
    if not can_look_into_tensors():
        return
    if o.key_lengths is not None and not ((o.key_lengths >= 0) & (o.key_lengths <= keys)).all():
        raise ValueError(f"key_lengths must be from 0 to {keys}, got {o.key_lengths.tolist()}")
    offsets = o.cu_seqlens
    if offsets is not None and not (offsets[0] == 0 and offsets[-1] == keys and (offsets.diff() >= 0).all()):
        raise ValueError(f"cu_seqlens must ascend from 0 to {keys}, got {offsets.tolist()}")


class Layout(NamedTuple):
    asks: Tensor  # which queries are real, along the tokens
    real: Tensor  # likewise the keys
    offset: Tensor
    seen: Tensor
    wholes: tuple[Tensor, ...]  # a Pair's


def layout(q: Tensor, k: Tensor, o: Options) -> Layout:
    batch, queries, keys, device = q.shape[0], q.shape[2], k.shape[2], q.device
    check_values(o, keys)
    lengths = torch.full((batch,), keys, device=device) if o.key_lengths is None else o.key_lengths.to(device)
    real = torch.arange(keys, device=device) < lengths[:, None]
    real = real if o.key_mask is None else real & o.key_mask.to(device)
    # A query has the slot of a key, and stands at the latest real key up to there. Before the first it has none.
    slots = lengths[:, None] - queries + torch.arange(queries, device=device)
    padded_slots = slots.clamp(min=-1) + 1
    places = torch.where(slots < 0, slots, F.pad(real, (1, 0)).cumsum(1).gather(1, padded_slots) - 1)
    asks = F.pad(real if o.masks_queries else torch.ones_like(real), (1, 0), value=True).gather(1, padded_slots)
    key_places = real.cumsum(1) - 1
    offset = (places[:, :, None] - key_places[:, None, :])[:, None]
    seen = (asks[:, :, None] & real[:, None, :])[:, None]
    seen = seen & (offset >= 0 if o.causal else True) & (offset.abs() < o.window if o.window else True)
    batches, heads, rows, columns = (
        torch.arange(count, device=device).view([count if n == axis else 1 for n in range(4)])
        for axis, count in enumerate((batch, q.shape[1], queries, keys))
    )
    sequence = batches
    if o.cu_seqlens is not None:
        offsets = o.cu_seqlens.to(device).long()
        of_token = torch.bucketize(torch.arange(keys, device=device), offsets, right=True) - 1
        seen = seen & (of_token[:, None] == of_token)
        before = F.pad(real, (1, 0)).cumsum(1)[:, offsets[of_token]]
        places, key_places, sequence = places - before, key_places - before, of_token.view(1, 1, keys, 1)
    wholes = (places[:, None, :, None], key_places[:, None, None, :], rows, columns, heads, sequence, batches)
    return Layout(asks[:, None, :, None], real[:, None, :, None], offset, seen, wholes)


def apply_term(term: Term, pair: Pair, arguments: list[Any]) -> tuple[Tensor, Tensor]:
    """The new scores, and the pairs that are still seen."""
    seen, like = pair.seen, pair.content
    reads = TableReads(seen, like.dtype)
    with reads:
        result = term.evaluate(pair, arguments)
    if isinstance(result, Hidden):
        seen, result = seen & ~torch.as_tensor(result.condition, device=like.device).bool(), result.score
    score = torch.as_tensor(result, dtype=like.dtype, device=like.device).expand(like.shape)
    if reads.strays:
        spoiled = reads.spoiled(pair.seen if term.rule.comes_first else seen)
        score, seen = torch.where(spoiled, torch.nan, score), seen | spoiled
    return score, seen & ~(score < -torch.finfo(like.dtype).max / 4)


def attend(
    q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, scale: float
) -> tuple[Tensor, Tensor | None]:
    """The output, and the lse if it is asked for."""
    inputs = [t for term in terms for x in term.arguments if isinstance(x, Input) for t in x.tensors]
    dtype = torch.float64 if any(x.dtype == torch.float64 for x in (q, *inputs)) else torch.float32
    heads = q.shape[1]
    asks, real, offset, seen, wholes = layout(q, k, o)

    def by_head(x: Tensor, kept: Tensor | None = None) -> Tensor:
        if x.shape[1] == 0 or heads % x.shape[1] != 0:
            raise ValueError(f"the heads of {list(x.shape)} must be a divisor of the queries' {heads}")
        x = x.to(dtype).repeat_interleave(heads // x.shape[1], 1)
        return x if kept is None else torch.where(kept, x, 0)

    def argument(x: Input | float) -> object:
        if not isinstance(x, Input):
            return x
        last = with_four_axes(x.tensors[-1], x.kind)
        if x.kind == "head_curve":
            return curve(by_head(last), seen)
        if len(x.tensors) == 1:
            return only_where(seen, by_head(last).mT if x.kind == "per_key" else by_head(last))
        products = x.scale * by_head(x.tensors[0], asks) @ by_head(last, real if x.kind == "pair_product" else None).mT
        return curve(products, seen) if x.kind == "query_curve" else only_where(seen, products)

    with torch.autocast(q.device.type, enabled=False):
        score = content = scale * by_head(q, asks) @ by_head(k, real).mT
        seen = seen.expand(score.shape)
        for term in terms:
            reals = only_where(seen, content), only_where(seen, score), offset.expand(score.shape).to(dtype)
            pair = Pair(*reals, seen, *[x.clone() for x in wholes])
            score, seen = apply_term(term, pair, [argument(x) for x in term.arguments])
        score, lse = torch.where(seen, score, -torch.inf), None
        if all(term.rule.softmax for term in terms):
            # One more logit: the sink's, or one that takes all where a query has nothing else.
            sink = score.new_full((), -torch.inf) if o.sink is None else o.sink.to(dtype).view(-1, 1, 1)
            has_total = asks & (seen.any(3, keepdim=True) | (sink != -torch.inf))
            logits = torch.cat([score, torch.where(has_total, sink, 0)], 3)
            weights = logits.softmax(3)[..., :-1]
            lse = torch.where(has_total[..., 0], logits.logsumexp(3), -torch.inf) if o.return_lse else None
        else:
            weights = score.exp()
        return F.dropout(weights, o.dropout_p) @ by_head(v, real), lse
