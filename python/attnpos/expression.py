"""A traced rule as text, which is what the operators take and an exported program stores.

Its lines are joined by "; ". Each has a name, and then its operands as the numbers of earlier lines. CoPE is

    content; score; offset; query_curve; sigmoid 0; sum 4; read 3 5; add 1 6; logit 7

The names are those of `LINES` and of the table of functions. Each `number`, `whole`, `pair_product` and
`query_curve` takes the next of the call's numbers, the last two as their scale. `entry_n` reads a table with n indices.
The text may come from a file, so all of it is checked.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from attnpos.errors import RuleError
from attnpos.functions import ALL_FUNCTIONS
from attnpos.inputs import CURVES, KINDS, MOST_INPUTS, PRODUCTS, TABLES
from attnpos.tables import MOST_AXES

SUMS = ("sum", "exclusive_sum")
RESULTS = ("logit", "log_weight")
PAIR_WHOLES = ("query", "key", "query_row", "key_row", "head", "sequence", "batch")
PAIR_FIELDS = ("content", "score", "offset", *PAIR_WHOLES)
ENTRIES = {f"entry_{n}": 1 + n for n in range(MOST_AXES + 1)}
# By the count of their operands.
LINES = dict.fromkeys((*PAIR_FIELDS, "0", "1", "number", "whole_0", "whole_1", "whole", *KINDS), 0) | ENTRIES
LINES |= dict.fromkeys((*SUMS, *RESULTS), 1) | {"read": 2, "hide": 2}
LINES |= {name: len(function.parameters) for name, function in ALL_FUNCTIONS.items()}


class Line(NamedTuple):
    name: str
    operands: tuple[int, ...]


@dataclass(eq=False)
class Expression:
    lines: list[Line]
    inputs: list[int]  # the lines that declare them
    numbers: dict[int, int]  # for each line that takes one, its place among the rule's
    score: list[int]  # the lines that the score needs, in their order
    step: list[int]  # likewise for the step of its sum
    sum: int | None
    constants: list[int]  # the `number` lines among those
    wholes: list[int]  # and the `whole` lines

    @property
    def softmax(self) -> bool:
        return self.lines[-1].name == "logit"

    @property
    def asks_for_double(self) -> bool:
        return any(self.lines[n].name == "double" for n in (*self.score, *self.step))


def parse_line(text: str, number: int) -> Line:
    name, *operands = text.split(" ")
    if name not in LINES:
        raise RuleError(f"a stored rule names the unknown function {name!r}; export it again with this attnpos")
    if len(operands) != LINES[name] or not all(x.isdecimal() and int(x) < number for x in operands):
        raise RuleError(f"line {number} of a stored rule needs {LINES[name]} earlier lines as operands: {text!r}")
    return Line(name, tuple(map(int, operands)))


def needed_by(lines: list[Line], last: int) -> list[int]:
    """The score is given its sum, so this does not go on into the step."""
    needed = {last}
    for n in range(last, -1, -1):
        if n in needed and lines[n].name not in SUMS:
            needed.update(lines[n].operands)
    return sorted(needed)


def check_curves(lines: list[Line], score: list[int], step: list[int]) -> None:
    if any(lines[n].name == "read" for n in step):
        raise RuleError("a running sum cannot add up a curve; use pair_product or per_key there")
    read = [lines[n].operands[0] for n in score if lines[n].name == "read"]
    if len(set(read)) < len(read):
        raise RuleError("a curve may be read once in a rule; pass it once for each reading")
    if any(lines[n].name not in CURVES for n in read):
        raise RuleError("a stored rule reads something that is no curve")


def check_tables(lines: list[Line]) -> None:
    reads = {line.operands for line in lines if line.name in ENTRIES}
    real = [table for table, *_ in reads if lines[table].name == "indexed"]
    if any(lines[table].name not in TABLES for table, *_ in reads) or len(set(real)) < len(real):
        raise RuleError("a stored rule indexes something that is no table, or one table of real numbers in two ways")


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    lines = [parse_line(line, n) for n, line in enumerate(text.split("; "))]

    def named(names: tuple[str, ...]) -> list[int]:
        return [n for n, line in enumerate(lines) if line.name in names]

    if named(RESULTS) != [len(lines) - 1] or len(named(KINDS)) > MOST_INPUTS:
        raise RuleError(f"a stored rule needs at most {MOST_INPUTS} inputs, and its one result last: {text!r}")
    if len(named(SUMS)) > 1:
        raise RuleError("running_sum may be called once in a rule; give the second sum a rule of its own")
    score = needed_by(lines, lines[-1].operands[0])
    total = next((n for n in named(SUMS) if n in score), None)
    step = [] if total is None else needed_by(lines, lines[total].operands[0])
    check_curves(lines, score, step)
    check_tables(lines)
    numbers = {n: place for place, n in enumerate(named(("number", "whole", *PRODUCTS)))}
    constants, wholes = ([n for n in named((name,)) if n in score or n in step] for name in ("number", "whole"))
    return Expression(lines, named(KINDS), numbers, score, step, total, constants, wholes)
