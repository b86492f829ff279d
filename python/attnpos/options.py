from dataclasses import dataclass

from torch import Tensor


@dataclass
class Options:
    """Those of `attention`."""

    causal: bool
    masks_queries: bool
    window: int | None = None
    scale: float | Tensor | None = None
    dropout_p: float = 0.0
    key_mask: Tensor | None = None
    key_lengths: Tensor | None = None
    cu_seqlens: Tensor | None = None
    sink: Tensor | None = None  # [heads]
    return_lse: bool = False
