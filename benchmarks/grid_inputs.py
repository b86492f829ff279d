"""A cell's tensors and masks, and how an attention function is run and checked on them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from grid_cells import Cell
from torch import Tensor

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
Call = Callable[[], Sequence[Tensor]]  # gives the output, and in training the gradients

TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2, "float16": 5e-3}  # of the relative error's norm
SHARE_OF_HOLES = 0.2


def real_keys(cell: Cell) -> Tensor:
    """[batch, keys]"""
    if cell.mask == "padded":
        real = torch.arange(cell.keys) < torch.tensor(cell.lengths)[:, None]
        return real.flip(1) if cell.side == "left" else real
    real = torch.ones(cell.batch, cell.keys, dtype=torch.bool)
    if cell.mask == "holes":
        runs = torch.rand(cell.batch, cell.keys, generator=torch.Generator().manual_seed(1)) >= SHARE_OF_HOLES
        runs[:, 1] = False  # even a short sequence has a hole
        older = cell.keys - (cell.queries if cell.decoding else 1)
        real[:, :older] = runs[:, torch.arange(older) // cell.hole_length]
    return real


def query_slots(cell: Cell) -> Tensor:
    """[batch, queries], among the keys. In a cache with room to spare, queries end their own sequence."""
    ends = cell.lengths if cell.decoding and cell.side == "right" else (cell.keys,) * cell.batch
    return torch.tensor(ends)[:, None] + torch.arange(-cell.queries, 0)


def real_queries(cell: Cell) -> Tensor:
    """[batch, 1, queries, 1]"""
    return real_keys(cell).gather(1, query_slots(cell))[:, None, :, None]


def visible_pairs(cell: Cell) -> Tensor:
    """[batch, 1, queries, keys]"""
    query, key = query_slots(cell)[:, None, :, None], torch.arange(cell.keys)
    visible = real_queries(cell) & real_keys(cell)[:, None, None]
    if cell.causal:
        visible &= key <= query
    if cell.window:
        visible &= key > query - cell.window
    if cell.mask == "packed":
        sequence = torch.repeat_interleave(torch.tensor(cell.lengths))
        visible &= sequence[:, None] == sequence
    return visible


def flop(cell: Cell) -> int:
    """Two products in the forward pass and four in the backward pass, of visible pairs alone."""
    return (12 if cell.training else 4) * cell.heads * cell.size * int(visible_pairs(cell).count_nonzero())


def laid_out(cell: Cell, x: Tensor) -> Tensor:
    return x.transpose(1, 2).contiguous().transpose(1, 2) if cell.transposed else x.contiguous()


@dataclass
class Inputs:
    cell: Cell
    q: Tensor
    k: Tensor
    v: Tensor
    output_gradient: Tensor

    @classmethod
    def of(cls, cell: Cell, *tensors: Tensor) -> "Inputs":
        """In the cell's type and layout."""
        q, k, v, output_gradient = (laid_out(cell, x.detach().to(getattr(torch, cell.dtype))) for x in tensors)
        for leaf in (q, k, v):
            leaf.requires_grad_(cell.training)
        return cls(cell, q, k, v, output_gradient)

    @classmethod
    def random(cls, cell: Cell) -> "Inputs":
        torch.manual_seed(0)
        q, output_gradient = torch.randn(2, cell.batch, cell.heads, cell.queries, cell.size)
        k, v = (torch.randn(cell.batch, cell.key_heads, cell.keys, cell.size) for _ in range(2))
        return cls.of(cell, q, k, v, output_gradient * real_queries(cell))

    def call(self, attend: Attend, *parameters: Tensor) -> Call:
        q, k, v = self.q, self.k, self.v

        def training() -> Sequence[Tensor]:
            output = attend(q, k, v)
            return output, *torch.autograd.grad(output, (q, k, v, *parameters), self.output_gradient)

        return training if self.cell.training else lambda: (attend(q, k, v),)


def check_agreement(cell: Cell, peer: str, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    for name, found, wanted in zip(("output", "dq", "dk", "dv")[: len(ours)], ours, theirs, strict=True):
        error = float((found.detach().float() - wanted.detach()).norm() / wanted.detach().float().norm())
        if not error < TOLERANCES[cell.dtype]:
            sys.exit(f"error: {cell.name}: our {name} differs from that of {peer} by {error:.2g}")
