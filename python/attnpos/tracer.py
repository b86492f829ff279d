"""Turns a rule into the C++ struct that a user would have written.

A rule is traced at every call, and its constants are passed at run time. So a value from a closure is never stale,
and a new value compiles nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from attnpos.expression import RuleError as RuleError
from attnpos.expression import Value, condition, number
from attnpos.rules import Rule


@dataclass
class Hidden:
    condition: Any
    score: Any

    def refuse(self, *_: Any) -> NoReturn:
        raise RuleError("what `hide` gives can only be returned, or hidden further")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = refuse


def hide(condition: Any, score: Any) -> Hidden:
    """Where the condition holds, the pair gets no weight, and later rules do not see it."""
    return Hidden(condition | score.condition, score.score) if isinstance(score, Hidden) else Hidden(condition, score)


class Argument(NamedTuple):
    """An input, as far as the tracer needs it."""

    kind: str
    rows: int = 0  # of a curve


class Traced(NamedTuple):
    source: str  # the members of the struct, with S for the scalar
    kinds: tuple[str, ...]
    numbers: list[float]  # its data: the constants, then the saturation if it has one
    sums: bool
    softmax: bool


class Pair:
    def __init__(self) -> None:
        self.content, self.score, self.offset = Value("pair.content"), Value("pair.score"), Value("pair.offset")
        self.step: Value | None = None
        self.sum = Value("sum")
        self.exclusive = False

    def running_sum(self, x: Any, exclusive: bool = False) -> Value:
        if self.step is not None:
            raise RuleError("running_sum may be called once in a rule; give the second sum a rule of its own")
        self.step, self.exclusive = number(x), exclusive
        self.sum.never_negative = self.step.never_negative
        return self.sum

    def __getattr__(self, name: str) -> Any:
        raise RuleError(f"a pair has content, score, offset and running_sum, but no `{name}`")


class Writer:
    """Writes one function's lines, each after those that it needs."""

    def __init__(self, numbers: list[float]) -> None:
        self.numbers = numbers
        self.names: dict[int, str] = {}
        self.values: list[Value] = []
        self.lines: list[str] = []

    def name(self, value: Value) -> str:
        if id(value) in self.names:
            return self.names[id(value)]
        if value.operands:
            code = value.code.format(*map(self.name, value.operands))
            name = f"v{len(self.lines)}"
            self.lines.append(f"const auto {name} = {code};")
        elif not value.code and value.constant is not None:
            name = f"number(constants[{len(self.numbers)}])"
            self.numbers.append(value.constant)
        else:
            name = value.code
        self.names[id(value)] = name
        self.values.append(value)
        return name

    def function(self, head: str, result: Value) -> str:
        returned = self.name(result)
        number = "[[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };"
        return (
            "\n    ".join([f"  ATTNPOS_HOST_DEVICE auto {head} const {{", number, *self.lines, f"return {returned};"])
            + "\n  }\n"
        )


def saturation(pair: Pair, score: Writer, result: Value, last_rows: dict[int, float]) -> float | None:
    """The sum from which the score no longer depends on it, if that can be proved."""
    if pair.step is None or not pair.step.never_negative or result is pair.sum:
        return None
    bounds = [0.0]
    for value in score.values:
        others = [operand for operand in value.operands if operand is not pair.sum]
        if len(others) == len(value.operands):
            continue
        if id(value) in last_rows:
            bounds.append(last_rows[id(value)])
        elif value.code.startswith("minimum") and others and (cap := others[0].constant) is not None and cap == cap:
            bounds.append(cap + abs(cap) * 1e-6 + 1e-6)  # at the cap itself, the gradient still passes
        else:
            return None
    return max(bounds)


def trace(rule: Rule, arguments: Sequence[Argument | float]) -> Traced:
    pair = Pair()
    reads: dict[int, Value] = {}
    last_rows: dict[int, float] = {}  # by the value that reads the curve

    def curve(n: int, rows: int) -> Callable[[Any], Value]:
        def read(position: Any) -> Value:
            if n in reads:
                raise RuleError("a curve may be read once; pass it once for each reading")
            reads[n] = Value(f"in{n}({{}})", number(position))
            last_rows[id(reads[n])] = rows - 1
            return reads[n]

        return read

    kinds: list[str] = []
    given: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Argument):
            n = len(kinds)
            given.append(curve(n, argument.rows) if argument.kind.endswith("curve") else Value(f"in{n}"))
            kinds.append(argument.kind)
        else:
            given.append(argument)
    try:
        returned = rule.function(pair, *given)
        hidden = isinstance(returned, Hidden)
        result = (
            Value("hide({}, {})", condition(returned.condition), number(returned.score)) if hidden else number(returned)
        )
    except RuleError as error:
        raise RuleError(f"{rule.name}: {error}").with_traceback(error.__traceback__) from None

    numbers: list[float] = []
    inputs = "".join(f", [[maybe_unused]] auto in{n}" for n in range(len(kinds)))
    source = ""
    if pair.step is not None:
        step = Writer(numbers)
        source = step.function(f"step(auto pair{inputs})", pair.step)
        if any(id(read) in step.names for read in reads.values()):
            raise RuleError(f"{rule.name}: a running sum cannot add up a curve; use pair_product or per_key there")
        inputs = ", [[maybe_unused]] auto sum" + inputs
    score = Writer(numbers)
    source += score.function(f"score(auto pair{inputs})", result)

    numbers = numbers or [0.0]
    source += f"  S constants[{len(numbers)}];\n"
    if (bound := saturation(pair, score, result, last_rows)) is not None:
        source += "  S saturation;\n"
        numbers.append(bound)
    source += "  static constexpr bool exclusive = true;\n" * bool(pair.exclusive)
    source += "  static constexpr auto weights = attnpos::Weights::exp;\n" * (not rule.softmax)
    return Traced(source, tuple(kinds), numbers, pair.step is not None, rule.softmax)
