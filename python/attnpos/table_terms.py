"""Masks and biases that are given as tensors. Their rules need no compiler on a CPU."""

from typing import Any

from torch import Tensor

from attnpos.mods import mask_mod, score_mod
from attnpos.rules import Term


def broadcast_entry(table: Tensor, *indices: Any) -> Any:
    """An axis of length 1 serves all indices."""
    return table[tuple([x * (0 if length == 1 else 1) for x, length in zip(indices, table.shape, strict=True)])]


def dense_bias(bias: Tensor) -> Term:
    """Of `[batch, heads, queries, keys]`."""
    return score_mod(lambda score, b, h, i, j: score + broadcast_entry(bias, b, h, i, j))


def dense_mask(sees: Tensor) -> Term:
    """Of bools, likewise."""
    return mask_mod(lambda b, h, i, j: broadcast_entry(sees, b, h, i, j))


def same_document(documents: Tensor) -> Term:
    """Of `[batch, tokens]`."""
    return mask_mod(lambda b, h, i, j: documents[b, i] == documents[b, j])
