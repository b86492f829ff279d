"""The functions that an expression may name. All of a rule's C++ comes from this table."""

from typing import NamedTuple

UNARY, BINARY = ("input",), ("input", "other")


class Function(NamedTuple):
    """Its key in the table is torch's name for it, which exported programs store.

    Only steps that lose no digits are put together in `code`. All else is a primitive of kernel/rules/functions.hpp.
    """

    code: str  # C++, with {n} for operand n
    parameters: tuple[str, ...] = UNARY  # as torch names them
    defaults: tuple[float, ...] = ()  # of the last parameters
    spellings: tuple[str, ...] = ()  # torch's other names
    conditions: int = 0  # so many of the first operands are true or false, and the others numbers
    is_condition: bool = False
    keeps_wholes: bool = False  # given whole numbers alone, it computes with those


def comparison(sign: str, *spellings: str) -> Function:
    return Function(f"{{0}} {sign} {{1}}", BINARY, spellings=spellings, is_condition=True, keeps_wholes=True)


def exact(code: str, parameters: tuple[str, ...] = BINARY, *spellings: str) -> Function:
    return Function(code, parameters, spellings=spellings, keeps_wholes=True)


def logical(code: str, parameters: tuple[str, ...] = BINARY) -> Function:
    return Function(code, parameters, conditions=len(parameters), is_condition=True)


FUNCTIONS = {
    "add": exact("{0} + {1}"),
    "sub": exact("{0} - {1}", BINARY, "subtract"),
    "mul": exact("{0} * {1}", BINARY, "multiply"),
    "div": Function("{0} / {1}", BINARY, spellings=("divide", "true_divide")),
    "floor_divide": exact("floor_divide({0}, {1})"),
    "remainder": exact("modulo({0}, {1})"),
    "fmod": Function("fmod({0}, {1})", BINARY),
    "pow": exact("pow({0}, {1})", ("input", "exponent")),
    "neg": exact("-{0}", UNARY, "negative"),
    "abs": exact("abs({0})", UNARY, "absolute"),
    "sign": Function("where({0} > 0, 1, where({0} < 0, -1, 0))", spellings=("sgn",)),
    "square": exact("{0} * {0}", UNARY),
    "reciprocal": Function("1 / {0}"),
    "sqrt": Function("sqrt({0})"),
    "rsqrt": Function("1 / sqrt({0})"),
    "lerp": Function(
        "where(abs({2}) < 0.5, {0} + {2} * ({1} - {0}), {1} - ({1} - {0}) * (number(1) - {2}))",
        ("input", "end", "weight"),
    ),
    "double": Function("{0}"),  # the whole call then runs in double
    "detach": Function("detach({0})"),
    "floor": Function("floor({0})"),
    "ceil": Function("ceil({0})"),
    "trunc": Function("trunc({0})", spellings=("fix",)),
    "round": Function("rint({0})"),
    "minimum": exact("minimum({0}, {1})"),
    "maximum": exact("maximum({0}, {1})"),
    "where": Function("where({0}, {1}, {2})", ("condition", "input", "other"), conditions=1, keeps_wholes=True),
    "lt": comparison("<", "less"),
    "le": comparison("<=", "less_equal"),
    "gt": comparison(">", "greater"),
    "ge": comparison(">=", "greater_equal"),
    "eq": comparison("=="),
    "ne": comparison("!=", "not_equal"),
    "logical_and": logical("{0} && {1}"),
    "logical_or": logical("{0} || {1}"),
    "logical_xor": logical("({0} && !{1}) || ({1} && !{0})"),
    "logical_not": logical("!{0}", UNARY),
    "exp": Function("exp({0})"),
    "exp2": Function("exp2({0})", spellings=("special_exp2",)),
    "expm1": Function("expm1({0})", spellings=("special_expm1",)),
    "log": Function("log({0})"),
    "log2": Function("log2({0})"),
    "log10": Function("log10({0})"),
    "log1p": Function("log1p({0})", spellings=("special_log1p",)),
    "logaddexp": Function("logaddexp({0}, {1})", BINARY),
    "sin": Function("sin({0})"),
    "cos": Function("cos({0})"),
    "tan": Function("tan({0})"),
    "atan": Function("atan({0})", spellings=("arctan",)),
    "erf": Function("erf({0})", spellings=("special_erf",)),
    "sinh": Function("sinh({0})"),
    "cosh": Function("cosh({0})"),
    "tanh": Function("tanh({0})"),
    "sigmoid": Function("sigmoid({0})", spellings=("special_expit",)),
    "log_sigmoid": Function("log_sigmoid({0})"),
    "softplus": Function(
        "where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})", ("input", "beta", "threshold"), (1, 20.0)
    ),
    "relu": exact("maximum(0, {0})", UNARY),
    "leaky_relu": Function("where({0} > 0, {0}, {0} * {1})", ("input", "negative_slope"), (0.01,)),
    "elu": Function("where({0} > 0, {0}, expm1({0}) * {1})", ("input", "alpha"), (1,)),
    "silu": Function("{0} * sigmoid({0})"),
    "mish": Function("{0} * tanh(softplus({0}))"),
    "softsign": Function("{0} / (1 + abs({0}))"),
    "hardtanh": Function("minimum(maximum({0}, {1}), {2})", ("input", "min_val", "max_val"), (-1.0, 1)),
}

# These take only whole numbers, or give one.
ON_WHOLES = {
    "bitwise_and": exact("{0} & {1}"),
    "bitwise_or": exact("{0} | {1}"),
    "bitwise_xor": exact("{0} ^ {1}"),
    "bitwise_not": exact("~{0}", UNARY),
    "bitwise_left_shift": exact("{0} << {1}"),
    "bitwise_right_shift": exact("{0} >> {1}"),
    "real": Function("real({0})"),
    "long": Function("whole({0})"),
}
ALL_FUNCTIONS = FUNCTIONS | ON_WHOLES

SPELLINGS = {spelling: name for name, each in FUNCTIONS.items() for spelling in (name, *each.spellings)}
