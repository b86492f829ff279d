"""The values that a rule is traced with, and what torch's functions mean on them.

torch.compile follows this code, so it keeps to plain Python.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from attnpos.errors import RuleError
from attnpos.functions import FUNCTIONS, SPELLINGS

NUMBERS = (float, int, torch.SymInt, torch.SymFloat)


def plain(x: Any) -> Any:
    """NumPy's scalars as Python's."""
    return x.item() if type(x).__module__ == "numpy" and x.ndim == 0 else x


class Tape:
    """The lines of one rule's expression, and the numbers that they read: see expression.py."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: list[float] = []

    def write(self, name: str, operands: Sequence["Value"] = (), is_condition: bool = False) -> "Value":
        for operand in operands:
            if operand.tape is not self:
                raise RuleError("a value was kept from another call; a rule can use only its own pair and arguments")
            name = f"{name} {operand.line}"
        self.lines.append(name)
        return Value(self, len(self.lines) - 1, is_condition)

    def number(self, x: Any) -> "Value":
        """Constants arrive at run time, but for 0 and 1, which the compiler can make use of."""
        if isinstance(x, Value):
            return self.write("where", (x, self.write("1"), self.write("0"))) if x.is_condition else x
        if isinstance(x, torch.Tensor):
            raise RuleError(
                f"a rule cannot read a tensor of {list(x.shape)} from outside; pass it as an argument, through "
                "per_head, per_query, per_key, pair_product, query_curve or head_curve, or use a Python number"
            )
        if isinstance(x, int) and (x == 0 or x == 1):
            return self.write("0" if x == 0 else "1")
        if not isinstance(x, NUMBERS) and not hasattr(x, "__float__"):
            raise RuleError(f"a rule computes with numbers, got {type(x).__name__}")
        self.numbers.append(x if isinstance(x, NUMBERS) else float(x))
        return self.write("number")

    def condition(self, x: Any) -> "Value":
        if isinstance(x, Value) and x.is_condition:
            return x
        return self.write("ne", (self.number(x), self.write("0")), True)


class Value:
    """A line of a tape. A condition is true or false, and any other value a number."""

    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours

    def __init__(self, tape: Tape, line: int, is_condition: bool) -> None:
        self.tape, self.line, self.is_condition = tape, line, is_condition

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return call(function.__name__, arguments, options or {})

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: where(condition, self, other)
        if name not in FORMS and name not in SPELLINGS:
            unknown(name)
        return lambda *arguments, **options: call(name, (self, *arguments), options)

    def __bool__(self) -> NoReturn:
        raise RuleError(
            "a rule runs on many pairs at once, so it cannot use `if`, `and`, `or`, `min` or `max` on one; write "
            "torch.where(condition, a, b), `&`, `|`, torch.minimum or torch.maximum"
        )

    def __float__(self) -> NoReturn:
        raise RuleError("a pair's value is no Python number; call torch's function in place of math's")

    __int__ = __index__ = __float__
    __hash__ = object.__hash__


def unknown(name: str) -> NoReturn:
    known = ", ".join(sorted({*FUNCTIONS, *FORMS}))
    raise RuleError(f"a rule cannot use `{name}`; write it with operators and these: {known}")


def tape_of(operands: Sequence[Any]) -> Tape:
    for x in operands:
        if isinstance(x, Value):
            return x.tape
    raise TypeError("none of its operands belongs to the pair")


def apply(name: str, *operands: Any) -> Value:
    """A function of the table."""
    function, tape = FUNCTIONS[name], tape_of(operands)
    converted: list[Value] = []
    for x in operands:
        converted.append(tape.condition(x) if len(converted) < function.conditions else tape.number(x))
    return tape.write(name, converted, function.is_condition)


def call(spelling: str, arguments: Sequence[Any], options: dict[str, Any]) -> Value:
    """One of torch's functions or methods."""
    for x in arguments:
        if not isinstance(x, Value) and isinstance(x, torch.Tensor):
            Tape().number(x)  # refuses it, whatever a tensor calls its operator
    name = SPELLINGS.get(spelling, spelling)
    if options.get("inplace"):
        raise RuleError(f"a rule cannot change a value in place; call {name} without `inplace`")
    named = {key: x for key, x in options.items() if key != "inplace"} if options else options
    try:
        if name in FORMS:
            return FORMS[name](*arguments, **named)
        if name not in FUNCTIONS:
            unknown(name)
        return apply(name, *in_order(name, arguments, named))
    except TypeError:
        raise RuleError(f"in a rule, {name} does not take {len(arguments)} arguments with {list(named)}") from None


def in_order(name: str, arguments: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
    parameters, defaults = FUNCTIONS[name].parameters, FUNCTIONS[name].defaults
    if len(arguments) == len(parameters) and not named:
        return arguments
    rest = parameters[len(arguments) :]
    known = {**dict(zip(parameters[len(parameters) - len(defaults) :], defaults, strict=True)), **named}
    if not rest or any(key not in rest for key in named) or any(key not in known for key in rest):
        raise TypeError(name)
    return [*arguments, *[known[key] for key in rest]]


def is_condition(x: Any) -> bool:
    return x.is_condition if isinstance(x, Value) else isinstance(x, bool)


def unless_conditions(name: str, for_conditions: str) -> Callable[[Any, Any], Value]:
    """On two bools, torch's + and maximum are `or`, and its * and minimum `and`."""
    return lambda input, other: apply(
        for_conditions if is_condition(input) and is_condition(other) else name, input, other
    )


def bitwise(sign: str, name: str) -> Callable[..., Value]:
    def form(*operands: Any) -> Value:
        if not all(is_condition(x) for x in operands):
            raise RuleError(
                f"in a rule, `{sign}` takes only conditions, such as `(x > 0) & (y < 1)`; for a number's bit n, write "
                "`x // 2**n % 2`"
            )
        return apply(name, *operands)

    return form


def add(input: Any, other: Any, alpha: Any = None) -> Value:
    if alpha is not None:
        other = other * (bool(alpha) if is_condition(input) and is_condition(other) else alpha)
    return either_or_sum(input, other)


def sub(input: Any, other: Any, alpha: Any = None) -> Value:
    return apply("sub", input, other if alpha is None else other * alpha)


def div(input: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return apply("floor_divide", input, other)
    if rounding_mode not in (None, "trunc"):
        raise RuleError(f'rounding_mode must be None, "trunc" or "floor", got {rounding_mode!r}')
    return apply("div", input, other) if rounding_mode is None else apply("trunc", apply("div", input, other))


def power(input: Any, exponent: Any) -> Value:
    return apply("square", input) if isinstance(exponent, int) and exponent == 2 else apply("pow", input, exponent)


def where(condition: Any, input: Any, other: Any) -> Value:
    chosen = apply("where", condition, input, other)
    return chosen.tape.condition(chosen) if is_condition(input) and is_condition(other) else chosen


def masked_fill(input: Any, mask: Any, value: Any) -> Value:
    return where(mask, tape_of((input, mask)).condition(value) if is_condition(input) else value, input)


def clamp(input: Any, min: Any = None, max: Any = None) -> Value:
    raised = tape_of((input, min, max)).number(input) if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


def of_two_values(name: str, form: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Value]:
    def checked(input: Any, other: Any) -> Value:
        if isinstance(other, int):
            raise RuleError(f"torch's `{name}` with a whole number reduces along that axis; write `clamp`")
        return form(input, other)

    return checked


def full_like(input: Any, fill_value: Any) -> Value:
    return input.tape.condition(fill_value) if input.is_condition else input.tape.number(fill_value)  # type: ignore[no-any-return]


either_or_sum, mul = unless_conditions("add", "logical_or"), unless_conditions("mul", "logical_and")
maximum, minimum = unless_conditions("maximum", "logical_or"), unless_conditions("minimum", "logical_and")

# Where an option or the operands' types choose among the table's functions.
FORMS: dict[str, Callable[..., Value]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "pow": power,
    "where": where,
    "masked_fill": masked_fill,
    "minimum": minimum,
    "maximum": maximum,
    "min": of_two_values("min", minimum),
    "max": of_two_values("max", maximum),
    "clamp": clamp,
    "clip": clamp,
    "clamp_min": lambda input, min: maximum(input, min),
    "clamp_max": lambda input, max: minimum(input, max),
    "bitwise_and": bitwise("&", "logical_and"),
    "bitwise_or": bitwise("|", "logical_or"),
    "bitwise_xor": bitwise("^", "logical_xor"),
    "bitwise_not": bitwise("~", "logical_not"),
    "sign": lambda input: input if input.is_condition else apply("sign", input),
    "bool": lambda input: input.tape.condition(input),
    "float": lambda input: input.tape.number(input),
    "double": lambda input: input.tape.number(input) if input.is_condition else apply("double", input),
    "full_like": full_like,
    "zeros_like": lambda input: full_like(input, 0),
    "ones_like": lambda input: full_like(input, 1),
}

ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide", "pow": "pow"}
ARITHMETIC |= {"mod": "remainder", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = {"neg": "neg", "pos": "float", "abs": "abs", "invert": "bitwise_not"}


def _add_operator(operator: str, name: str) -> None:
    form = FORMS.get(name) or (lambda *operands: apply(name, *operands))

    def in_place(target: Value, other: Any) -> Value:
        """As with a tensor, the target's other names see the change."""
        result = form(target, other)
        target.line, target.is_condition = result.line, result.is_condition
        return target

    setattr(Value, f"__{operator}__", (lambda x: form(x)) if operator in UNARY else (lambda a, b: form(a, b)))
    if operator in ARITHMETIC:
        setattr(Value, f"__r{operator}__", lambda right, left: form(left, right))
        setattr(Value, f"__i{operator}__", in_place)


for _operator, _name in (ARITHMETIC | UNARY | {name: name for name in COMPARISONS}).items():
    _add_operator(_operator, _name)
