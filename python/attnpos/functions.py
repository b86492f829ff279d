"""The functions that an expression may name. All of a rule's C++ comes from this table."""

from typing import NamedTuple

BINARY = ("input", "other")


class Function(NamedTuple):
    """Its key in the table is torch's name for it, which exported programs store.

    Only steps that lose no digits are put together in `code`. All else is a primitive of kernel/rules/functions.hpp.
    """

    code: str  # C++, with {n} for operand n
    parameters: tuple[str, ...] = ("input",)  # as torch names them
    defaults: tuple[float, ...] = ()  # of the last parameters
    spellings: tuple[str, ...] = ()  # torch's other names
    conditions: int = 0  # so many of the first operands are true or false, and the others numbers
    is_condition: bool = False


def comparison(sign: str, *spellings: str) -> Function:
    return Function(f"{{0}} {sign} {{1}}", BINARY, spellings=spellings, is_condition=True)


def logical(code: str, parameters: tuple[str, ...] = BINARY) -> Function:
    return Function(code, parameters, conditions=len(parameters), is_condition=True)


FUNCTIONS = {
    "add": Function("{0} + {1}", BINARY),
    "sub": Function("{0} - {1}", BINARY, spellings=("subtract",)),
    "mul": Function("{0} * {1}", BINARY, spellings=("multiply",)),
    "div": Function("{0} / {1}", BINARY, spellings=("divide", "true_divide")),
    "floor_divide": Function("floor_divide({0}, {1})", BINARY),
    "remainder": Function("modulo({0}, {1})", BINARY),
    "fmod": Function("fmod({0}, {1})", BINARY),
    "pow": Function("pow({0}, {1})", ("input", "exponent")),
    "neg": Function("-{0}", spellings=("negative",)),
    "abs": Function("abs({0})", spellings=("absolute",)),
    "sign": Function("where({0} > 0, 1, where({0} < 0, -1, 0))", spellings=("sgn",)),
    "square": Function("{0} * {0}"),
    "reciprocal": Function("1 / {0}"),
    "sqrt": Function("sqrt({0})"),
    "rsqrt": Function("1 / sqrt({0})"),
    "lerp": Function(
        "where(abs({2}) < 0.5, {0} + {2} * ({1} - {0}), {1} - ({1} - {0}) * (number(1) - {2}))",
        ("input", "end", "weight"),
    ),
    "double": Function("{0}"),  # the whole call then runs in double
    "floor": Function("floor({0})"),
    "ceil": Function("ceil({0})"),
    "trunc": Function("trunc({0})", spellings=("fix",)),
    "round": Function("rint({0})"),
    "minimum": Function("minimum({0}, {1})", BINARY),
    "maximum": Function("maximum({0}, {1})", BINARY),
    "where": Function("where({0}, {1}, {2})", ("condition", "input", "other"), conditions=1),
    "lt": comparison("<", "less"),
    "le": comparison("<=", "less_equal"),
    "gt": comparison(">", "greater"),
    "ge": comparison(">=", "greater_equal"),
    "eq": comparison("=="),
    "ne": comparison("!=", "not_equal"),
    "logical_and": logical("{0} && {1}"),
    "logical_or": logical("{0} || {1}"),
    "logical_xor": logical("({0} && !{1}) || ({1} && !{0})"),
    "logical_not": logical("!{0}", ("input",)),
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
    "sinh": Function("sinh({0})"),
    "cosh": Function("cosh({0})"),
    "tanh": Function("tanh({0})"),
    "sigmoid": Function("sigmoid({0})", spellings=("special_expit",)),
    "log_sigmoid": Function("log_sigmoid({0})"),
    "softplus": Function(
        "where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})", ("input", "beta", "threshold"), (1, 20.0)
    ),
    "relu": Function("maximum(0, {0})"),
    "leaky_relu": Function("where({0} > 0, {0}, {0} * {1})", ("input", "negative_slope"), (0.01,)),
    "elu": Function("where({0} > 0, {0}, expm1({0}) * {1})", ("input", "alpha"), (1,)),
    "silu": Function("{0} * sigmoid({0})"),
    "mish": Function("{0} * tanh(softplus({0}))"),
    "softsign": Function("{0} / (1 + abs({0}))"),
    "hardtanh": Function("minimum(maximum({0}, {1}), {2})", ("input", "min_val", "max_val"), (-1.0, 1)),
}

SPELLINGS = {spelling: name for name, each in FUNCTIONS.items() for spelling in (name, *each.spellings)}
