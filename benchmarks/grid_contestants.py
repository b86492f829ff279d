"""How attnpos and PyTorch are called in a cell. Masks are built here, before any timing."""

import itertools
from functools import partial
from typing import Any

import attnpos
import torch
from grid_cells import Cell
from grid_inputs import Attend, Call, Inputs, real_keys, real_queries, visible_pairs
from torch import Tensor
from torch.nn import functional as F

COPE_POSITIONS = 64


def our_options(cell: Cell) -> dict[str, Any]:
    options: dict[str, Any] = {"causal": cell.causal}
    if cell.mask == "window":
        options["window"] = cell.window
    elif cell.mask == "packed":
        options["cu_seqlens"] = torch.tensor([0, *itertools.accumulate(cell.lengths)], dtype=torch.int32)
    elif cell.decoding and cell.side == "right":
        options["key_lengths"] = torch.tensor(cell.lengths)
    elif cell.mask in ("padded", "holes"):
        options["key_mask"] = real_keys(cell)
    return options


def with_no_encoding(inputs: Inputs) -> Call:
    return inputs.call(partial(attnpos.attention, **our_options(inputs.cell)))


def with_cope(inputs: Inputs) -> Call:
    cope, options = attnpos.nn.CoPE(inputs.cell.size, COPE_POSITIONS).to(inputs.q.dtype), our_options(inputs.cell)
    torch.nn.init.normal_(cope.table, std=0.3)
    return inputs.call(lambda q, k, v: attnpos.attention(q, k, v, cope(q), **options), cope.table)


def additive_mask(cell: Cell) -> Tensor:
    """PyTorch would convert a bool mask in every call. A query that is padding sees all keys, and is ignored."""
    visible = visible_pairs(cell) | ~real_queries(cell)
    if cell.mask not in ("padded", "holes"):
        visible = visible[:1]
    return torch.zeros(visible.shape, dtype=getattr(torch, cell.dtype)).masked_fill_(~visible, -torch.inf)


def pytorch_forms(cell: Cell) -> dict[str, Attend]:
    """The fastest of them counts."""
    fused = partial(F.scaled_dot_product_attention, enable_gqa=cell.key_heads < cell.heads)
    if cell.mask == "none" or (cell.mask == "causal" and cell.queries == 1):
        return {"no mask": fused}
    if not cell.decoding and (cell.mask == "causal" or cell.side == "right"):  # no real query reaches the padding
        return {"is_causal": partial(fused, is_causal=True)}
    if cell.decoding and cell.window:
        first = max(0, cell.keys - cell.queries + 1 - cell.window)
        mask = additive_mask(cell)[..., first:].contiguous() if cell.queries > 1 else None
        return {"a slice": lambda q, k, v: fused(q, k[:, :, first:], v[:, :, first:], mask)}

    def loop(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        sequences = zip(*(x.split(cell.lengths, 2) for x in (q, k, v)), strict=True)
        return torch.cat([fused(*sequence, is_causal=True) for sequence in sequences], 2)

    masked = partial(fused, attn_mask=additive_mask(cell))
    return {"a mask": masked, "a loop": loop} if cell.mask == "packed" else {"a mask": masked}
