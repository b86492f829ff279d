"""A model's mask as the kernel's options and terms, in place of a number for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from attnpos.dense_tables import can_look_into_tensors
from attnpos.errors import RuleError
from attnpos.transformers.mask_parts import parts_of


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
    documents: Tensor | None = None  # [batch, tokens]: the number of each token's packed sequence
    function: Callable[..., Any] | None = None  # all of it as a mask_mod, if the fields above say only a part
    dense: Tensor | None = None  # [batch, heads, queries, keys] of bools
    lacks: str = ""  # why the kernel cannot take it. A model may make a mask that no layer uses
    ndim = 4  # with a static cache, generate() makes the mask and hands it to the model as a finished one

    def contiguous(self) -> "Mask":
        return self

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NoDenseMask(f"{self.model} cannot run on attnpos, since it computes with a dense attention mask")

    def __add__(self, bias: Any) -> Any:
        """A model may add its own bias to a mask that hides nothing."""
        parts = self.window, self.key_mask, self.documents, self.function, self.dense
        if (
            self.causal is not False
            or self.lacks
            or any([x is not None for x in parts])
            or not isinstance(bias, Tensor)
        ):
            self.refuse()
        return bias

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.__name__ == "add" and len(arguments) == 2 and isinstance(arguments[1], Mask):
            return arguments[1] + arguments[0]
        leaves = torch.utils._pytree.tree_leaves((arguments, options))
        next(x for x in leaves if isinstance(x, Mask)).refuse()

    __getitem__ = __setitem__ = __invert__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __radd__ = __add__
    __sub__ = __rsub__ = __mul__ = __rmul__ = __and__ = __or__ = refuse


def read_function(mask: Mask, function: Callable[..., Any], queries: range, keys: range) -> None:
    """Both ranges are as the function counts tokens. For the kernel, the queries are the last of the keys."""
    parts = parts_of(function)
    mask.causal = parts.causal and keys.start <= queries.start and queries.stop <= keys.stop
    if mask.causal:
        mask.keys = queries.stop - keys.start
    if mask.causal or queries.stop == keys.stop:
        mask.window = parts.reach_back if mask.causal and parts.reach_back is not None else parts.reach
    reaches = [x for x in (parts.reach_back, parts.reach) if x is not None]
    is_whole_row = queries.start == keys.start == 0 and queries.stop == keys.stop
    if (
        parts.has_others
        or parts.causal != mask.causal
        or len(reaches) > (mask.window is not None)
        or (parts.documents is not None and not is_whole_row)
    ):
        mask.function = lambda b, h, i, j: function(b, h, i + queries.start, j + keys.start)
    else:
        mask.documents = parts.documents


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Tensor],
    q_offset: int = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | Mask | None = None,
    config: Any = None,
    **_: Any,
) -> Mask:
    if isinstance(attention_mask, Mask):
        return attention_mask
    mask, keys = Mask(getattr(config, "model_type", Mask.model)), range(int(kv_offset), int(kv_offset) + kv_length)
    try:
        read_function(mask, mask_function, range(int(q_offset), int(q_offset) + q_length), keys)
    except RuleError as error:
        mask.lacks = f"its mask function cannot be traced, since {error}"
    if attention_mask is not None:
        real = attention_mask[:, keys.start : keys.start + (mask.keys or kv_length)].bool()
        if real.shape[1] < (mask.keys or kv_length):  # the rest of a static cache is not in use
            real = torch.nn.functional.pad(real, (0, (mask.keys or kv_length) - real.shape[1]))
        mask.key_mask = None if can_look_into_tensors() and real.all() else real.contiguous()
    if mask.key_mask is not None and mask.window is not None:
        runs = mask.key_mask[:, 0] + (mask.key_mask[:, 1:] & ~mask.key_mask[:, :-1]).sum(1)
        mask.has_holes = not can_look_into_tensors() or bool((runs > 1).any())
    return mask


def from_dense(given: Tensor, layer_is_causal: bool, queries: int, keys: int, has_encodings: bool) -> Mask:
    """One of real numbers is a bias too. A running sum must pass over the pairs that it hides."""
    if given.dtype != torch.bool and not has_encodings:
        return Mask(causal=False)
    sees = given[..., :keys] if given.dtype == torch.bool else given[..., :keys] > torch.finfo(given.dtype).min / 2
    if not (layer_is_causal and has_encodings):
        return Mask(causal=False, dense=sees)
    if queries < keys and not sees[..., -1].any():
        raise ValueError(
            "with a dense attention_mask, an encoding cannot tell where in a cache with room to spare the queries "
            "stand; give one of [batch, tokens]"
        )
    return Mask(causal=not sees.expand(-1, -1, queries, keys).triu(keys - queries + 1).any(), dense=sees)


def packed_documents(mask: Mask, query: Tensor, key: Tensor, given: dict[str, Any]) -> Tensor | None:
    """If the mask has none, they begin where the positions start again, as in FlashAttention's integration."""
    batch, _, tokens, _ = query.shape
    if mask.documents is not None or tokens < 2 or tokens != key.shape[2]:
        return mask.documents
    positions, offsets = given.get("position_ids"), given.get("cu_seq_lens_q")
    if offsets is not None:
        return torch.bucketize(torch.arange(batch * tokens, device=query.device), offsets, right=True).view(
            batch, tokens
        )
    if positions is None or positions.shape not in ((1, tokens), (batch, tokens)):
        return None
    real = torch.ones_like(positions, dtype=torch.bool) if mask.key_mask is None else mask.key_mask
    least = torch.where(real, positions.double(), torch.inf).cummin(1).values
    again = real[:, 1:] & (positions[:, 1:] <= least[:, :-1]) & least[:, :-1].isfinite()
    if can_look_into_tensors() and not again.any():
        return None
    return torch.nn.functional.pad(again, (1, 0)).cumsum(1).expand(batch, tokens)
