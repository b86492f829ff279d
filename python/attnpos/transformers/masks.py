"""A model's mask as the kernel's options, in place of a number for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import transformers
from torch import Tensor


class NoDenseMask(ValueError, AttributeError):
    """An AttributeError too, for those who ask with `hasattr`."""


@dataclass(eq=False)
class Mask:
    """What a model's mask function says."""

    model: str = "this model"
    causal: bool | None = None  # None: the layer knows
    window: int | None = None
    keys: int | None = None  # in use, of a cache with room to spare
    key_mask: Tensor | None = None
    has_holes: bool = False  # some padding lies between real keys
    starts: Tensor | None = None  # [batch, tokens]: true where a packed sequence begins
    lacks: str = ""  # why the kernel cannot take it. A model may make a mask that no layer uses
    ndim = 4  # with a static cache, generate() makes the mask and hands it to the model as a finished one

    def contiguous(self) -> "Mask":
        return self

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NoDenseMask(f"{self.model} cannot run on attnpos, since it computes with a dense attention mask")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> NoReturn:
        leaves = torch.utils._pytree.tree_leaves((arguments, options))
        next(x for x in leaves if isinstance(x, Mask)).refuse()

    __getitem__ = __setitem__ = __invert__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __and__ = __or__ = refuse


def probe(mask: Mask, sees: Callable[[Tensor], Tensor], i: Tensor, keys: range, local_size: int | None) -> None:
    """Reads the mask's form at a few keys for each query i."""
    causal = not sees(i + 1).any()
    starts = ~sees(i - 1) & (i > keys.start)
    packed = bool(starts.any())
    window = None if local_size is None else local_size + (not causal)
    first = torch.where(starts, i, keys.start).cummax(1).values
    first = first if window is None else first.maximum(i - window + 1)
    last = torch.full_like(i, keys.stop - 1) if window is None else (i + window - 1).clamp(max=keys.stop - 1)
    later_fit = causal or (not packed and sees(last).all() and not sees(last + 1).any())
    if not (sees(first).all() and later_fit) or sees(first - 1).any() or (packed and len(i) != len(keys)):
        mask.lacks = "attnpos takes causal, full and sliding masks and packed sequences, but it has another mask"
    mask.causal = causal if len(i) > 1 else None  # one query cannot tell a causal mask from a full one
    mask.window, mask.starts = window, starts if packed else None
    mask.keys = int(i[-1]) + 1 - keys.start if causal else None


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Tensor],
    q_offset: int = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | Mask | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    config: Any = None,
    **_: Any,
) -> Mask:
    if isinstance(attention_mask, Mask):
        return attention_mask
    mask, keys = Mask(getattr(config, "model_type", Mask.model)), range(int(kv_offset), int(kv_offset) + kv_length)
    first, end = int(q_offset), int(q_offset) + q_length
    is_causal = mask_function is transformers.masking_utils.causal_mask_function and local_size is None
    if use_vmap:
        mask.lacks = "attnpos cannot take its own or_mask_function or and_mask_function"
    elif mask_function is transformers.masking_utils.bidirectional_mask_function:
        mask.causal = False
    elif is_causal and keys.start <= first < end <= keys.stop:  # what a probe would find
        mask.causal, mask.keys = True if q_length > 1 else None, end - keys.start
    elif q_length > 0:
        batch = torch.arange(batch_size, device=device)[:, None]
        i = torch.arange(q_length, device=device) + first

        def sees(j: Tensor) -> Tensor:
            inside = (j >= keys.start) & (j < keys.stop)
            return inside & mask_function(batch, 0, i, j.clamp(keys.start, keys.stop - 1)).expand(batch_size, q_length)

        probe(mask, sees, i, keys, local_size)
    if attention_mask is not None:
        real = attention_mask[:, keys.start : keys.start + (mask.keys or kv_length)].bool()
        mask.key_mask = None if real.all() else real.contiguous()
    if mask.key_mask is not None and mask.window is not None:
        runs = mask.key_mask[:, 0] + (mask.key_mask[:, 1:] & ~mask.key_mask[:, :-1]).sum(1)
        mask.has_holes = bool((runs > 1).any())
    return mask


def packed_starts(mask: Mask, query: Tensor, key: Tensor, given: dict[str, Any]) -> Tensor | None:
    """If the mask has none, they are where the positions start again, as in FlashAttention's integration."""
    batch, _, tokens, _ = query.shape
    if mask.starts is not None or tokens < 2 or tokens != key.shape[2]:
        return mask.starts
    positions, offsets = given.get("position_ids"), given.get("cu_seq_lens_q")
    if offsets is not None:
        return torch.isin(torch.arange(batch * tokens, device=query.device), offsets).view(batch, tokens)
    if positions is None or positions.shape not in ((1, tokens), (batch, tokens)):
        return None
    real = torch.ones_like(positions, dtype=torch.bool) if mask.key_mask is None else mask.key_mask
    least = torch.where(real, positions.double(), torch.inf).cummin(1).values
    again = real[:, 1:] & (positions[:, 1:] <= least[:, :-1]) & least[:, :-1].isfinite()
    return torch.nn.functional.pad(again, (1, 0)).expand(batch, tokens) if again.any() else None
