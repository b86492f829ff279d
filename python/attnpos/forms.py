"""What torch's functions, methods and operators mean on a rule's values.

torch.compile follows this code, so it keeps to plain Python.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from attnpos.errors import RuleError
from attnpos.functions import FUNCTIONS, SPELLINGS
from attnpos.tables import as_tuple, indexed
from attnpos.values import CONDITION, NARROW_BITS, REAL, WHOLE, Value, apply, are_wholes, kind_of, plain, tape_of


def unknown(name: str) -> NoReturn:
    known = ", ".join(sorted({*FUNCTIONS, *FORMS}))
    raise RuleError(f"a rule cannot use `{name}`; write it with operators and these: {known}")


def call(spelling: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """One of torch's functions or methods."""
    if spelling in ("__getitem__", "getitem"):
        return look_up(*arguments)
    if spelling in REFLECTED:
        return call(REFLECTED[spelling], arguments[::-1], options)
    name = SPELLINGS.get(spelling) or OTHER_SPELLINGS.get(spelling, spelling)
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


def look_up(table: torch.Tensor, index: Any) -> Any:
    indices = tuple([plain(x) for x in as_tuple(index)])
    return indexed(table, indices, tape_of(indices).read)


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
    return bool(kind_of(x) == CONDITION)


def unless_conditions(name: str, for_conditions: str) -> Callable[[Any, Any], Value]:
    """On two bools, torch's + and maximum are `or`, and its * and minimum `and`."""
    return lambda input, other: apply(
        for_conditions if is_condition(input) and is_condition(other) else name, input, other
    )


def bitwise(sign: str, name: str, for_conditions: str | None = None) -> Callable[..., Value]:
    def form(*operands: Any) -> Value:
        if for_conditions is not None and all(is_condition(x) for x in operands):
            return apply(for_conditions, *operands)
        if not are_wholes(operands):
            raise RuleError(
                f"in a rule, `{sign}` takes whole numbers or conditions; put comparisons in brackets, as in "
                "`(x > 0) & (y < 1)`, and round a real number with `.long()`"
            )
        return apply(name, *operands)

    return form


def floor_division(name: str) -> Callable[[Any, Any], Value]:
    def form(input: Any, other: Any) -> Value:
        if isinstance(other, int) and are_wholes((input, other)) and other == 0:
            raise RuleError("a whole number is divided by 0")
        return apply(name, input, other)

    return form


def fmod(input: Any, other: Any) -> Value:
    if not are_wholes((input, other)):
        return apply("fmod", input, other)
    rest: Any = remainder(input, other)
    return where((rest != 0) & ((rest < 0) != (rest.tape.whole(input) < 0)), sub(rest, other), rest)


def rounding(name: str) -> Callable[[Any], Value]:
    return lambda input: copy(input) if input.dtype == WHOLE else apply(name, input)


def copy(input: Value) -> Value:
    return assign(Value(input.tape, input.line, input.dtype), input)


def assign(target: Value, source: Value) -> Value:
    """As with a tensor, the target's other names see the change."""
    target.line, target.dtype, target.narrow = source.line, source.dtype, source.narrow
    return target


def to(input: Value, *arguments: Any, dtype: torch.dtype | None = None, **_: Any) -> Value:
    """A device means nothing here, and neither does a real type that is narrower than the call's."""
    for x in arguments:
        dtype = x if isinstance(x, torch.dtype) else x.dtype if isinstance(x, (Value, torch.Tensor)) else dtype
    if dtype is None:
        return input
    found = input.tape.converted(input, dtype)
    if dtype == torch.float64 and input.dtype != CONDITION:
        return apply("double", found)
    if dtype in NARROW_BITS and not dtype.is_floating_point:
        return input.tape.wrapped(found, dtype)
    return found if found.narrow is None else Value(found.tape, found.line, found.dtype)


def conversion(dtype: torch.dtype) -> Callable[[Value], Value]:
    return lambda input: to(input, dtype)


def add(input: Any, other: Any, alpha: Any = None) -> Value:
    if alpha is not None:
        other = other * (bool(alpha) if is_condition(input) and is_condition(other) else alpha)
    return either_or_sum(input, other)


def sub(input: Any, other: Any, alpha: Any = None) -> Value:
    return apply("sub", input, other if alpha is None else other * alpha)


def div(input: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode not in (None, "trunc"):
        raise RuleError(f'rounding_mode must be None, "trunc" or "floor", got {rounding_mode!r}')
    if rounding_mode == "trunc" and are_wholes((input, other)):
        return floor_divide(sub(input, fmod(input, other)), other)
    return apply("div", input, other) if rounding_mode is None else apply("trunc", apply("div", input, other))


def power(input: Any, exponent: Any) -> Value:
    if isinstance(exponent, int) and exponent < 0 and are_wholes((input, exponent)):
        raise RuleError(f"a whole number has no power of {exponent}; convert it with `.float()`")
    return apply("square", input) if isinstance(exponent, int) and exponent == 2 else apply("pow", input, exponent)


def where(condition: Any, input: Any, other: Any) -> Value:
    chosen = apply("where", condition, input, other)
    return chosen.tape.condition(chosen) if is_condition(input) and is_condition(other) else chosen


def masked_fill(input: Any, mask: Any, value: Any) -> Value:
    return where(mask, tape_of((input, mask)).converted(value, kind_of(input)), input)


def clamp(input: Any, min: Any = None, max: Any = None) -> Value:
    raised = input if min is None else maximum(input, min)
    return copy(raised) if max is None else minimum(raised, max)


def of_two_values(name: str, form: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Value]:
    def checked(input: Any, other: Any) -> Value:
        if isinstance(other, int):
            raise RuleError(f"torch's `{name}` with a whole number reduces along that axis; write `clamp`")
        return form(input, other)

    return checked


def full_like(input: Value, fill_value: Any, dtype: torch.dtype | None = None, device: Any = None) -> Value:
    return input.tape.converted(fill_value, input.dtype if dtype is None else dtype)


def new_full(input: Value, size: Sequence[int], fill_value: Any, **options: Any) -> Value:
    if any(length != 1 for length in as_tuple(size)):
        raise RuleError(f"a rule computes with single numbers, so a new one has the shape (), got {size}")
    return full_like(input, fill_value, **options)


def sign(input: Value) -> Value:
    return apply("sign", input) if input.dtype == REAL else clamp(input, -1, 1) if input.dtype == WHOLE else input


floor_divide, remainder = floor_division("floor_divide"), floor_division("remainder")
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
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": fmod,
    "bitwise_and": bitwise("&", "bitwise_and", "logical_and"),
    "bitwise_or": bitwise("|", "bitwise_or", "logical_or"),
    "bitwise_xor": bitwise("^", "bitwise_xor", "logical_xor"),
    "bitwise_not": bitwise("~", "bitwise_not", "logical_not"),
    "bitwise_left_shift": bitwise("<<", "bitwise_left_shift"),
    "bitwise_right_shift": bitwise(">>", "bitwise_right_shift"),
    "sign": sign,
    "to": to,
    "clone": copy,
    "detach": lambda input: apply("detach", input) if input.dtype == REAL else input,
    "full_like": full_like,
    "zeros_like": lambda input, **options: full_like(input, 0, **options),
    "ones_like": lambda input, **options: full_like(input, 1, **options),
    "new_full": new_full,
    "new_zeros": lambda input, size, **options: new_full(input, size, 0, **options),
    "new_ones": lambda input, size, **options: new_full(input, size, 1, **options),
    "new_tensor": full_like,
}
FORMS |= {name: rounding(name) for name in ("floor", "ceil", "trunc", "round")}
FORMS |= {name: conversion(getattr(torch, name)) for name in ("bool", "int", "long", "float", "double")}

ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide", "pow": "pow"}
ARITHMETIC |= {"mod": "remainder", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
ARITHMETIC |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = {"neg": "neg", "pos": "to", "abs": "abs", "invert": "bitwise_not"}
OPERATORS = ARITHMETIC | UNARY | {name: name for name in COMPARISONS}
# A tensor's operators come by Python's names, and under a compiler also from the right or as `operator`'s functions.
OTHER_SPELLINGS = {f"__{operator}__": name for operator, name in OPERATORS.items()} | {"type": "to", "type_as": "to"}
OTHER_SPELLINGS |= {
    f"{operator}_" if operator in ("and", "or") else operator: name for operator, name in ARITHMETIC.items()
}
REFLECTED = {f"__r{operator}__": name for operator, name in ARITHMETIC.items()} | {"__rdiv__": "div"}


def _method(value: Value, name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    if name.endswith("_"):
        return lambda *arguments, **options: assign(value, _method(value, name[:-1])(*arguments, **options))
    if name == "where":
        return lambda condition, other: where(condition, value, other)
    if name not in FORMS and name not in SPELLINGS and name not in OTHER_SPELLINGS:
        unknown(name)
    return lambda *arguments, **options: call(name, (value, *arguments), options)


def _torch_function(_: type, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
    return call(function.__name__, arguments, options or {})


def _add_operator(operator: str, name: str) -> None:
    form = FORMS.get(name) or (lambda *operands: apply(name, *operands))

    setattr(Value, f"__{operator}__", (lambda x: form(x)) if operator in UNARY else (lambda a, b: form(a, b)))
    if operator in ARITHMETIC:
        setattr(Value, f"__r{operator}__", lambda right, left: form(left, right))
        setattr(Value, f"__i{operator}__", lambda target, other: assign(target, form(target, other)))


for _operator, _name in OPERATORS.items():
    _add_operator(_operator, _name)
for _name, _member in (("__getattr__", _method), ("__torch_function__", classmethod(_torch_function))):
    setattr(Value, _name, _member)
