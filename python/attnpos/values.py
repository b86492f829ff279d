"""The values that a rule is traced with, and the tape that they write. forms.py gives them torch's functions.

torch.compile follows this code, so it keeps to plain Python.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from attnpos.errors import RuleError
from attnpos.functions import ALL_FUNCTIONS
from attnpos.refusals import NoNumber
from attnpos.tables import indexed

NUMBERS = (float, int, torch.SymInt, torch.SymFloat)
# A value is one of these. Whether the real numbers are floats or doubles is decided for the whole call.
CONDITION, WHOLE, REAL = torch.bool, torch.int64, torch.float32
# Of a narrower type: all its bits, or the significant ones.
NARROW_BITS = {torch.int32: 32, torch.int16: 16, torch.int8: 8, torch.uint8: 8}
NARROW_BITS |= {torch.float32: 24, torch.float16: 11, torch.bfloat16: 8}
MAY_WRAP = ("add", "sub", "mul", "neg", "abs", "square", "pow", "bitwise_not", "bitwise_left_shift")


def plain(x: Any) -> Any:
    """NumPy's scalars as Python's."""
    return x.item() if type(x).__module__ == "numpy" and x.ndim == 0 else x


def kind_of(x: Any) -> torch.dtype:
    if isinstance(x, (Value, Tensor)):
        return REAL if x.dtype.is_floating_point else CONDITION if x.dtype == CONDITION else WHOLE
    x = plain(x)
    return CONDITION if isinstance(x, bool) else WHOLE if isinstance(x, (int, torch.SymInt)) else REAL


class Tape:
    """The lines of one rule's expression, and the numbers and tables that they read: see expression.py."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: list[float] = []
        self.tables: list[Tensor] = []
        self.table_lines: list[int] = []
        self.reads: list[str] = []  # the indices' lines, for each table

    def write(self, name: str, operands: Sequence["Value"] = (), kind: torch.dtype = REAL) -> "Value":
        for operand in operands:
            if operand.tape is not self:
                raise RuleError("a value was kept from another call; a rule can use only its own pair and arguments")
            name = f"{name} {operand.line}"
        self.lines.append(name)
        return Value(self, len(self.lines) - 1, kind)

    def number(self, x: Any) -> "Value":
        """As a real number. Constants arrive at run time, but for 0 and 1, which the compiler can make use of."""
        if isinstance(x, Value):
            if x.dtype == CONDITION:
                return self.write("where", (x, self.write("1"), self.write("0")))
            return x if x.dtype == REAL else self.write("real", (x,))
        if isinstance(x, Tensor):
            return self.number(self.scalar(x))
        if isinstance(x, int) and (x == 0 or x == 1):
            return self.write("0" if x == 0 else "1")
        if isinstance(x, NoNumber):
            x.refuse()
        if not isinstance(x, NUMBERS) and not hasattr(x, "__float__"):
            raise RuleError(f"a rule computes with numbers, got {type(x).__name__}")
        self.numbers.append(x if isinstance(x, NUMBERS) else float(x))
        return self.write("number")

    def whole(self, x: Any) -> "Value":
        """As a whole number, rounded toward 0."""
        if isinstance(x, Value):
            if x.dtype == CONDITION:
                return self.write("where", (x, self.write("whole_1"), self.write("whole_0")), WHOLE)
            return x if x.dtype == WHOLE else self.write("long", (x,), WHOLE)
        if isinstance(x, Tensor):
            return self.whole(self.scalar(x))
        x = x if type(x) in (int, torch.SymInt) else int(x)
        if -(2**53) <= x <= 2**53:  # it travels as a double
            self.numbers.append(x)
            return self.write("whole", (), WHOLE)
        if not -(2**63) <= x < 2**63:
            raise RuleError(f"a whole number has 64 bits with its sign, got {x}")
        high = self.write("mul", (self.whole(x >> 32), self.whole(2**32)), WHOLE)
        return self.write("add", (high, self.whole(x % 2**32)), WHOLE)

    def condition(self, x: Any) -> "Value":
        if isinstance(x, Tensor):
            x = self.scalar(x)
        if isinstance(x, Value) and x.dtype != REAL:
            return x if x.dtype == CONDITION else self.write("ne", (x, self.write("whole_0")), CONDITION)
        return self.write("ne", (self.number(x), self.write("0")), CONDITION)

    def converted(self, x: Any, kind: torch.dtype) -> "Value":
        return self.number(x) if kind.is_floating_point else self.condition(x) if kind == CONDITION else self.whole(x)

    def scalar(self, x: Tensor) -> "Value":
        if x.numel() != 1:
            raise RuleError(
                f"a rule computes with single numbers, but meets a tensor of {list(x.shape)} from outside; index it "
                "with the pair's whole numbers, as in table[pair.head], or pass it as an argument, through per_head, "
                "per_query, per_key, pair_product, query_curve or head_curve"
            )
        found: Value = indexed(x if x.ndim == 0 else x.reshape(()), (), self.read)
        return found

    def read(self, table: Tensor, indices: Sequence[Any]) -> "Value":
        wholes = [self.whole(x) for x in indices]
        kind = kind_of(table)
        declared = Value(self, self.declare(table, " ".join([f"{x.line}" for x in wholes])), kind)
        entry = self.write(f"entry_{len(wholes)}", (declared, *wholes), REAL if kind == REAL else WHOLE)
        entry.narrow = table.dtype if table.dtype in NARROW_BITS else None
        return self.converted(entry, kind)

    def wrapped(self, x: "Value", dtype: torch.dtype) -> "Value":
        """As a narrow type of whole numbers holds it."""
        if dtype == torch.uint8:
            found = self.write("bitwise_and", (x, self.whole(255)), WHOLE)
        else:
            spare = self.whole(64 - NARROW_BITS[dtype])
            found = self.write(
                "bitwise_right_shift", (self.write("bitwise_left_shift", (x, spare), WHOLE), spare), WHOLE
            )
        found.narrow = dtype
        return found

    def declare(self, table: Tensor, indices: str) -> int:
        """A gradient goes to one entry for each pair, so a table of real numbers is an input for each reading."""
        is_real = kind_of(table) == REAL
        for known, line, read in zip(self.tables, self.table_lines, self.reads, strict=True):
            if known is table and (read == indices or not is_real):
                return line
        self.tables.append(table)
        self.reads.append(indices)
        self.table_lines.append(self.write("indexed" if is_real else "indexed_wholes").line)
        return self.table_lines[-1]


class Value:
    """A line of a tape. To a rule it looks like a tensor of one number."""

    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours
    device, shape, ndim = torch.device("cpu"), (), 0

    def __init__(self, tape: Tape, line: int, dtype: torch.dtype) -> None:
        self.tape, self.line, self.dtype = tape, line, dtype
        self.narrow: torch.dtype | None = None  # the type that torch would give it, if that is among NARROW_BITS

    def __bool__(self) -> NoReturn:
        raise RuleError(
            "a rule runs on many pairs at once, so it cannot use `if`, `and`, `or`, `min` or `max` on one; write "
            "torch.where(condition, a, b), `&`, `|`, torch.minimum or torch.maximum"
        )

    def __float__(self) -> NoReturn:
        raise RuleError(
            "a pair's value is no Python number; call torch's function in place of math's, write `.long()` for int(), "
            "and index a tensor in place of a list or an array"
        )

    __int__ = __index__ = __array__ = __float__
    __hash__ = object.__hash__


def tape_of(operands: Sequence[Any]) -> Tape:
    for x in operands:
        if isinstance(x, Value):
            return x.tape
    raise TypeError("none of its operands belongs to the pair")


def are_wholes(operands: Sequence[Any]) -> bool:
    """Whether torch would compute with them in integers."""
    kinds = [kind_of(x) for x in operands]
    return WHOLE in kinds and REAL not in kinds


def narrow_type(operands: Sequence[Any], kind: torch.dtype) -> torch.dtype | None:
    """That of the operands of one kind together. Python's numbers take the type of the others."""
    found = None
    for x in operands:
        if isinstance(x, (Value, Tensor)) and kind_of(x) == kind:
            own = x.narrow if isinstance(x, Value) else x.dtype
            if own not in NARROW_BITS:
                return None
            found = own if found is None else torch.promote_types(found, own)
    return found if found in NARROW_BITS else None


def rounded(x: Any, dtype: torch.dtype) -> Any:
    """torch rounds a number to a table's type before it compares them."""
    if not isinstance(x, (float, int)) or not math.isfinite(x):
        return x
    fraction, exponent = math.frexp(x)
    return round(fraction * 2 ** NARROW_BITS[dtype]) * 2.0 ** (exponent - NARROW_BITS[dtype])


def apply(name: str, *operands: Any) -> Value:
    """A function of the table."""
    function, tape = ALL_FUNCTIONS[name], tape_of(operands)
    numbers = operands[function.conditions :]
    kind = WHOLE if function.keeps_wholes and are_wholes(numbers) else REAL
    narrow = narrow_type(numbers, kind) if kind == WHOLE or function.is_condition else None
    converted = [tape.condition(x) for x in operands[: function.conditions]]
    for x in numbers:
        converted.append(tape.converted(x if narrow is None or kind == WHOLE else rounded(x, narrow), kind))
    result = tape.write(name, converted, CONDITION if function.is_condition else kind)
    if narrow is None or function.is_condition:
        return result
    result.narrow = narrow
    return tape.wrapped(result, narrow) if name in MAY_WRAP else result
