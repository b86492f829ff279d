"""Encodings that need the kernel. Each module gives a term for `attention`, and its rule needs no compiler on a CPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from attnpos.dispatch import is_unobserved
from attnpos.inputs import head_curve, per_head, per_key, query_curve
from attnpos.refusals import hide
from attnpos.rules import Rule, Term, rule


def pure(given: Rule) -> Rule:
    given.is_pure = True
    return given


@pure
@rule
def cope(pair: Any, z: Any) -> Any:
    return pair.score + z(pair.running_sum(torch.sigmoid(pair.content)))


@pure
@rule
def forgetting(pair: Any, log_gate: Any) -> Any:
    return pair.score + pair.running_sum(log_gate, exclusive=True)


@pure
@rule(softmax=False)
def stick_breaking(pair: Any) -> Any:
    score = pair.score.clamp(max=40)  # from there on a key takes all that is left
    return hide(pair.offset <= 0, score - pair.running_sum(torch.where(pair.offset > 0, -F.logsigmoid(-score), 0)))


@pure
@rule
def alibi(pair: Any, slope: Any) -> Any:
    return pair.score - slope * abs(pair.offset)


@pure
@rule
def by_offset(pair: Any, curve: Any, middle: float) -> Any:
    return pair.score + curve(pair.offset + float(middle))


@pure
@rule
def soft_cap(pair: Any, cap: float) -> Any:
    return float(cap) * torch.tanh(pair.score * (1 / cap))


@pure
@rule
def within_slots(pair: Any, query_slot: Any, key_slot: Any, window: float) -> Any:
    return hide(abs(query_slot - key_slot) >= float(window), pair.score)


class Encoding(torch.nn.Module):
    """A transformers model gives it the queries before their rotation, unless it is `rotated`."""

    rotated = False
    reads_queries = True

    def __init__(self, **settings: int) -> None:
        super().__init__()
        for name, value in settings.items():
            if not isinstance(value, bool) and value <= 0:
                raise ValueError(f"{type(self).__name__}: {name} must be positive, got {value}")
        self.settings = settings  # the constructor's arguments

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())

    def for_causal(self, term: Term) -> Term:
        """Full attention refuses the term, unless the module was made with causal=False."""
        if self.settings.get("causal", True):
            term.causal_only = type(self).__name__ + ("(causal=True)" if "causal" in self.settings else "")
        return term


class CoPE(Encoding):
    """Contextual Position Encoding (Golovneva et al. 2024), for causal attention. It starts at zero."""

    def __init__(self, head_size: int, positions: int, rotated: bool = False) -> None:
        super().__init__(head_size=head_size, positions=positions)
        self.rotated = rotated
        self.table = torch.nn.Parameter(torch.zeros(positions, head_size))

    def forward(self, q: Tensor) -> Term:
        table = self.table
        return self.for_causal(cope(query_curve(q, table, table.shape[1] ** -0.5)))


class Forgetting(Encoding):
    """Forgetting attention (Lin et al. 2025), causal only. It takes the layer's input, `[batch, keys, width]`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width=width, heads=heads)
        self.weight = torch.nn.Parameter(0.02 * torch.randn(heads, width))
        self.bias = torch.nn.Parameter(torch.linspace(1, 5, heads))  # memories of 3 to 150 tokens

    def forward(self, x: Tensor) -> Term:
        return self.for_causal(forgetting(per_key(F.logsigmoid(F.linear(x, self.weight, self.bias)).mT)))


class StickBreaking(Encoding):
    """Stick-breaking attention (Tan et al. 2024), for causal attention."""

    reads_queries = False

    def forward(self, q: Tensor | None = None) -> Term:
        return self.for_causal(stick_breaking())


@functools.lru_cache(maxsize=256)
def kept_on(device: torch.device, dtype: torch.dtype, *numbers: float) -> Tensor:
    """They are uploaded once, since a CUDA graph cannot capture that."""
    with torch.inference_mode(False):
        return torch.tensor(numbers, dtype=dtype, device=device)


class ALiBi(Encoding):
    """A fixed slope for each head (Press et al. 2022)."""

    reads_queries = False

    def __init__(self, heads: int) -> None:
        super().__init__(heads=heads)
        n = 2 ** (heads.bit_length() - 1)
        self.slopes = [2 ** (-8 * (h + 1) / n if h < n else -4 * (2 * (h - n) + 1) / n) for h in range(heads)]

    def forward(self, q: Tensor) -> Term:
        dtype = torch.promote_types(q.dtype, torch.float32)
        if is_unobserved([q]):
            return alibi(per_head(kept_on(q.device, dtype, *self.slopes)))
        return alibi(per_head(torch.tensor(self.slopes, dtype=dtype, device=q.device)))


class T5Bias(Encoding):
    """A learned number for each head and bucket of offsets (Raffel et al. 2020). It starts at zero."""

    reads_queries = False

    def __init__(self, heads: int, buckets: int = 32, max_distance: int = 128, causal: bool = True) -> None:
        super().__init__(heads=heads, buckets=buckets, max_distance=max_distance, causal=causal)
        count = buckets if causal else buckets // 2
        exact = count // 2  # so many distances have a bucket each, and the others widen geometrically
        if not 0 < exact < max_distance:
            raise ValueError(f"T5Bias: {buckets} buckets are too few, or too many for max_distance {max_distance}")

        def bucket(distance: int) -> int:
            steps = math.log(max(distance, 1) / exact) / math.log(max_distance / exact) * (count - exact)
            return distance if distance < exact else min(count - 1, exact + int(steps + 1e-9))

        self.middle = 0 if causal else max_distance
        # Not a buffer, which `to_empty` would wipe and no checkpoint would fill again.
        rows = [bucket(abs(n)) + count * (n < 0) for n in range(-self.middle, max_distance + 1)]
        self.rows = torch.tensor(rows, device="cpu")
        self.table = torch.nn.Parameter(torch.zeros(buckets, heads))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self.rows = self.rows.to("cpu" if self.table.is_meta else self.table.device)
        return self

    def forward(self, q: Tensor | None = None) -> Term:
        return self.for_causal(by_offset(head_curve(self.table.T[:, self.rows]), self.middle))


class Relative(Encoding):
    """A vector for each offset up to `max_distance` (Shaw et al. 2018), on the keys' side. It starts at zero."""

    def __init__(self, head_size: int, max_distance: int = 63, causal: bool = True, rotated: bool = False) -> None:
        super().__init__(head_size=head_size, max_distance=max_distance, causal=causal)
        self.rotated = rotated
        self.middle = 0 if causal else max_distance
        self.table = torch.nn.Parameter(torch.zeros(self.middle + max_distance + 1, head_size))

    def forward(self, q: Tensor) -> Term:
        table = self.table
        return self.for_causal(by_offset(query_curve(q, table, table.shape[1] ** -0.5), self.middle))
