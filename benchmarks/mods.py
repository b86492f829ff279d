"""Masks against compiled FlexAttention, and a 2-D table against PyTorch's attention with a dense bias."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attnpos
import torch
from timing import median_milliseconds, timer
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

TOKENS, SIDE = 4096, 64


def race(title: str, calls: Mapping[str, Callable[[], Sequence[Tensor]]]) -> None:
    """Ours comes first."""
    ours, theirs = (call() for call in calls.values())
    for found, wanted in zip(ours, theirs, strict=True):
        if not (found - wanted).norm() < 1e-4 * wanted.norm():
            raise SystemExit(f"error: the results of {title} differ")
    first, second = median_milliseconds({name: timer(call) for name, call in calls.items()}, 7, least_ms=50).values()
    print(f"  {title:44}{first:10.2f}{second:10.2f}{first / second:10.2f}", flush=True)


def masks() -> dict[str, Callable[..., Any]]:
    starts = torch.zeros(TOKENS, dtype=torch.long).index_fill(0, torch.randperm(TOKENS)[:11], 1)
    documents, prefix = starts.cumsum(0), torch.tensor([1000])

    def neighbours(b: Any, h: Any, i: Any, j: Any) -> Any:
        row, column = (i // SIDE).clamp(3, SIDE - 4), (i % SIDE).clamp(3, SIDE - 4)
        return ((row - j // SIDE).abs() <= 3) & ((column - j % SIDE).abs() <= 3)

    return {
        "12 causal documents": lambda b, h, i, j: (documents[i] == documents[j]) & (i >= j),
        "a prefix of 1,000": lambda b, h, i, j: (j < prefix[b]) | (i >= j),
        "7 x 7 neighbourhoods on 64 x 64": neighbours,
    }


def race_mask(name: str, mask: Callable[..., Any]) -> None:
    q, k, v = torch.randn(3, 1, 8, TOKENS, 64)
    blocks, flex = create_block_mask(mask, 1, None, TOKENS, TOKENS, "cpu"), torch.compile(flex_attention, dynamic=False)
    race(
        name,
        {
            "attnpos": lambda: [attnpos.attention(q, k, v, attnpos.mask_mod(mask), causal=False)],
            "FlexAttention": lambda: [flex(q, k, v, block_mask=blocks)],
        },
    )


def race_table(batch: int, heads: int, side: int, size: int) -> None:
    q, k, v = (torch.randn(batch, heads, side * side, size, requires_grad=True) for _ in range(3))
    table, direction = torch.randn(heads, 2 * side - 1, 2 * side - 1, requires_grad=True), torch.randn_like(q)
    token = torch.arange(side * side)
    rows, columns = (x[:, None] - x + side - 1 for x in (token // side, token % side))
    entries = rows * (2 * side - 1) + columns

    def bias(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return score + table[h, i // side - j // side + side - 1, i % side - j % side + side - 1]

    def both_passes(y: Tensor) -> Sequence[Tensor]:
        return y, *torch.autograd.grad(y, (q, k, v, table), direction)

    def dense() -> Tensor:
        made = table.flatten(1).index_select(1, entries.flatten()).view(1, heads, *entries.shape)
        return F.scaled_dot_product_attention(q, k, v, made)

    race(
        f"{side} x {side} patches, {batch} x {heads} heads of {size}",
        {
            "attnpos": lambda: both_passes(attnpos.attention(q, k, v, attnpos.score_mod(bias), causal=False)),
            "PyTorch": lambda: both_passes(dense()),
        },
    )


def main() -> None:
    torch.manual_seed(1)
    print(f"{'Forward, 1 x 8 x 4,096 x 64, ms':46}{'attnpos':>10}{'Flex':>10}{'of it':>10}")
    for name, mask in masks().items():
        race_mask(name, mask)
    print(f"{'A 2-D table, forward + backward, ms':46}{'attnpos':>10}{'dense':>10}{'of it':>10}")
    for shape in ((16, 6, 14, 64), (16, 6, 14, 32), (4, 6, 32, 64), (4, 6, 32, 32)):
        race_table(*shape)


if __name__ == "__main__":
    main()
