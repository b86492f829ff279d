"""`table[i, j]` in a rule, where the table is a tensor from outside. Each backend has its own way to read one."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from attnpos.errors import RuleError
from attnpos.refusals import NoNumber

MOST_AXES = 4
WHOLE_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
REAL_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
TABLE_TYPES = (*REAL_TYPES, *WHOLE_TYPES, torch.bool)

Read = Callable[[Tensor, tuple[Any, ...]], Any]


class Rows(NoNumber):
    """A table with some of its indices."""

    advice = "a rule computes with single numbers, so give a table one index for each of its axes, as in table[h, i, j]"

    def __init__(self, table: Tensor, indices: tuple[Any, ...], read: Read) -> None:
        self._table, self._indices, self._read = table, indices, read

    def __getitem__(self, index: Any) -> Any:
        return indexed(self._table, (*self._indices, *as_tuple(index)), self._read)

    def __len__(self) -> int:
        return int(self._table.shape[len(self._indices)])

    def __iter__(self) -> Iterator[Any]:
        return iter([self[n] for n in range(len(self))])

    __eq__ = __ne__ = NoNumber.refuse
    __hash__ = object.__hash__


def as_tuple(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, (tuple, list)) else (index,)


def is_whole_index(x: Any) -> bool:
    if hasattr(x, "dtype") and isinstance(x.dtype, torch.dtype):
        return x.dtype in WHOLE_TYPES
    return isinstance(x, (int, torch.SymInt)) and not isinstance(x, bool)


def indexed(table: Tensor, indices: tuple[Any, ...], read: Read) -> Any:
    for x in indices:
        if x is None or x is Ellipsis or isinstance(x, slice):
            raise RuleError("a rule reads one entry, so give a table one index for each axis, or slice it beforehand")
        if not is_whole_index(x):
            raise RuleError(
                "a table's indices must be whole numbers, such as pair.query - pair.key; round any other number or "
                "condition with `.long()`"
            )
    if len(indices) > table.ndim:
        raise RuleError(f"a table of {list(table.shape)} is read with {len(indices)} indices")
    if table.ndim > MOST_AXES or table.dtype not in TABLE_TYPES:
        raise RuleError(
            f"a table has at most {MOST_AXES} axes, of real numbers, signed integers, bytes or bools; got "
            f"{list(table.shape)} of {table.dtype}. Flatten or convert it beforehand"
        )
    return read(table, indices) if len(indices) == table.ndim else Rows(table, indices, read)
