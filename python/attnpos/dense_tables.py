"""How the dense backend reads a table from outside: as the kernel does, one entry for each pair."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnpos.tables import as_tuple, indexed


def only_where(seen: Tensor, x: Tensor) -> Tensor:
    """`x` for every pair. What a rule makes of a hidden one, even NaN, reaches no gradient."""
    return torch.where(seen, x, x.detach())


def can_look_into_tensors() -> bool:
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def is_by_pair(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4


class TableReads(TorchFunctionMode):
    """While a rule runs. torch itself would refuse an index outside a table for a hidden pair too."""

    def __init__(self, seen: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.seen, self.dtype = seen, dtype
        self.strays: list[
            tuple[Tensor, Tensor, int]
        ] = []  # for each index: where it is outside, itself, and the length

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.__name__ == "__getitem__" and any([is_by_pair(x) for x in as_tuple(arguments[1])]):
            return indexed(arguments[0], as_tuple(arguments[1]), self.read)
        if any([is_by_pair(x) for x in arguments]):
            arguments = [only_where(self.seen, x) if self.is_learned_scalar(x) else x for x in arguments]
        return function(*arguments, **options or {})

    @staticmethod
    def is_learned_scalar(x: Any) -> bool:
        return isinstance(x, Tensor) and x.ndim < 4 and x.requires_grad and x.numel() == 1

    def read(self, table: Tensor, indices: tuple[Any, ...]) -> Tensor:
        inside = []
        for length, given in zip(table.shape, indices, strict=True):
            index = torch.as_tensor(given, device=self.seen.device).long()
            self.strays.append(((index < -length) | (index >= length), index, length))
            inside.append(torch.where(self.strays[-1][0], 0, index).reshape(index.shape or (1, 1, 1, 1)))
        if not table.is_floating_point():
            return torch.ops.aten.index(table, inside)
        wide = table.to(torch.promote_types(self.dtype, table.dtype))  # for the sums of its gradient
        entries = only_where(self.seen, torch.ops.aten.index(wide, inside))
        return entries.to(table.dtype) if table.itemsize == 2 else entries

    def spoiled(self, counts: Tensor) -> Tensor:
        """The pairs that count and have read outside a table. Where it can, it raises an error instead."""
        found = torch.zeros_like(counts)
        for outside, index, length in self.strays:
            found = found | (outside & counts)
            if can_look_into_tensors() and found.any():
                pair = b, h, i, j = tuple(found.nonzero()[0].tolist())
                raise ValueError(
                    f"a rule reads index {int(index.expand(found.shape)[pair])} along an axis of {length} entries, "
                    f"for batch {b}, head {h}, query row {i} and key row {j}. Clamp the index, or hide that pair in "
                    "an earlier term"
                )
        return found
