"""Calls the rules on dense tensors of `[batch, heads, queries, keys]`: for debugging, and as a reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from attnpos.inputs import Input, with_four_axes
from attnpos.options import Options
from attnpos.rules import Term
from attnpos.tracer import Hidden


def only_where(seen: Tensor, x: Tensor) -> Tensor:
    """`x` for every pair. What a rule makes of a hidden one, even NaN, reaches no gradient."""
    return torch.where(seen, x, x.detach())


@dataclass
class Pair:
    content: Tensor
    score: Tensor
    offset: Tensor
    seen: Tensor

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
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return
    if o.key_lengths is not None and not ((o.key_lengths >= 0) & (o.key_lengths <= keys)).all():
        raise ValueError(f"key_lengths must be from 0 to {keys}, got {o.key_lengths.tolist()}")
    offsets = o.cu_seqlens
    if offsets is not None and not (offsets[0] == 0 and offsets[-1] == keys and (offsets.diff() >= 0).all()):
        raise ValueError(f"cu_seqlens must ascend from 0 to {keys}, got {offsets.tolist()}")


def layout(q: Tensor, k: Tensor, o: Options) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Which queries and which keys are real, each pair's offset, and whether the query sees the key."""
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
    offset = (places[:, :, None] - (real.cumsum(1) - 1)[:, None, :])[:, None]
    seen = (asks[:, :, None] & real[:, None, :])[:, None]
    seen = seen & (offset >= 0 if o.causal else True) & (offset.abs() < o.window if o.window else True)
    if o.cu_seqlens is not None:
        sequence = torch.bucketize(torch.arange(keys, device=device), o.cu_seqlens.to(device), right=True)
        seen = seen & (sequence[:, None] == sequence)
    return asks[:, None, :, None], real[:, None, :, None], offset, seen


def attend(q: Tensor, k: Tensor, v: Tensor, terms: Sequence[Term], o: Options, scale: float) -> Tensor:
    inputs = [t for term in terms for x in term.arguments if isinstance(x, Input) for t in x.tensors]
    dtype = torch.float64 if any(x.dtype == torch.float64 for x in (q, *inputs)) else torch.float32
    heads = q.shape[1]
    asks, real, offset, seen = layout(q, k, o)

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
            pair = Pair(only_where(seen, content), only_where(seen, score), offset.expand(score.shape).to(dtype), seen)
            result = term.evaluate(pair, [argument(x) for x in term.arguments])
            if isinstance(result, Hidden):
                seen, result = seen & ~torch.as_tensor(result.condition, device=q.device).bool(), result.score
            score = torch.as_tensor(result, dtype=dtype, device=q.device).expand(score.shape)
            seen = seen & (score != -torch.inf)
        score = torch.where(seen, score, -torch.inf)
        if all(term.rule.softmax for term in terms):
            # One more logit: the sink's, or one that takes all where a query sees nothing.
            other = (
                torch.where(seen.any(3, keepdim=True), -torch.inf, 0).to(dtype)
                if o.sink is None
                else o.sink.to(dtype).view(-1, 1, 1)
            )
            weights = torch.cat([score, other.expand(*score.shape[:3], 1)], 3).softmax(3)[..., :-1]
        else:
            weights = score.exp()
        return F.dropout(weights, o.dropout_p) @ by_head(v, real)
