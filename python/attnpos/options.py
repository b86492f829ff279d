from dataclasses import dataclass

from torch import Tensor


@dataclass
class Options:
    """Those of `attention`, and two more that transformers' models need."""

    causal: bool
    window: int | None
    scale: float | None
    dropout_p: float
    key_mask: Tensor | None
    cu_seqlens: Tensor | None
    sink: Tensor | None = None  # [heads]
    masks_queries: bool = True
