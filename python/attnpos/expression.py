"""The values that a rule is traced with. Each is one line of C++ to be, and torch's functions are made of few."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch


class RuleError(ValueError):
    """A rule that cannot be traced or compiled."""


class Value:
    """`code` is C++ with a {} for each operand. A condition is true or false, and any other value a number."""

    __slots__ = ("code", "constant", "is_condition", "never_negative", "operands")

    def __init__(self, code: str, *operands: "Value", never_negative: bool = False, is_condition: bool = False) -> None:
        self.code, self.operands = code, operands
        self.never_negative, self.is_condition = never_negative, is_condition
        self.constant: float | None = None

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return apply(function.__name__, *arguments, **options or {})

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: where(condition, self, other)
        if name not in FUNCTIONS:
            unknown(name)
        return lambda *arguments, **options: apply(name, self, *arguments, **options)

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
    raise RuleError(f"a rule cannot use `{name}`; write it with operators and these: {', '.join(sorted(FUNCTIONS))}")


def apply(name: str, *arguments: Any, **options: Any) -> Any:
    name = name.strip("_").removeprefix("special_") if name.startswith("__") or "special" in name else name
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            number(argument)
    if name not in FUNCTIONS:
        unknown(name)
    if options.pop("inplace", False):
        raise RuleError(f"a rule cannot change a value in place; call {name} without `inplace`")
    try:
        return FUNCTIONS[name](*arguments, **options)
    except TypeError:
        raise RuleError(f"in a rule, {name} does not take {len(arguments)} arguments with {list(options)}") from None


def number(x: Any) -> Value:
    """Constants arrive at run time, but for the small whole ones, which the compiler can make use of."""
    if isinstance(x, Value):
        return where(x, 1, 0) if x.is_condition else x
    if isinstance(x, torch.Tensor):
        raise RuleError(
            f"a rule cannot read a tensor of {list(x.shape)} from outside; pass it as an argument, through per_head, "
            "per_query, per_key, pair_product, query_curve or head_curve, or use a Python number"
        )
    if not hasattr(x, "__float__"):
        raise RuleError(f"a rule computes with numbers, got {type(x).__name__}; what `hide` gives can only be returned")
    value = Value(f"number({int(x)})" if isinstance(x, int) and -1 <= x <= 2 else "", never_negative=x >= 0)
    value.constant = float(x)
    return value


def condition(x: Any) -> Value:
    return x if isinstance(x, Value) and x.is_condition else compare("!=")(x, 0)


def unary(name: str, never_negative: bool = False) -> Callable[[Any], Any]:
    return lambda x: Value(name + "({})", number(x), never_negative=never_negative)


def binary(code: str, sign: Callable[[bool, bool], bool] = lambda a, b: False) -> Callable[[Any, Any], Value]:
    def make(left: Any, right: Any) -> Value:
        a, b = number(left), number(right)
        return Value(code, a, b, never_negative=sign(a.never_negative, b.never_negative))

    return make


def compare(sign: str) -> Callable[[Any, Any], Value]:
    return lambda a, b: Value(f"{{}} {sign} {{}}", number(a), number(b), is_condition=True)


def logical(sign: str) -> Callable[[Any, Any], Value]:
    return lambda a, b: Value(f"{{}} {sign} {{}}", condition(a), condition(b), is_condition=True)


def where(test: Any, yes: Any, no: Any) -> Value:
    a, b = number(yes), number(no)
    return Value("where({}, {}, {})", condition(test), a, b, never_negative=a.never_negative and b.never_negative)


def clamp(x: Any, min: Any = None, max: Any = None) -> Value:
    raised = number(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def power(x: Any, exponent: Any) -> Value:
    if isinstance(exponent, int) and exponent == 2:
        return Value("{} * {}", number(x), number(x), never_negative=True)
    return binary("pow({}, {})", lambda a, b: a)(x, exponent)


def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    # Dividing by a zero of the wrong sign gives -inf, so only a positive constant keeps the sign.
    quotient = binary("{} / {}", lambda top, _: top and (number(b).constant or 0) > 0)(a, b)
    if rounding_mode is None:
        return quotient
    # The kernel multiplies by an inverse, which may leave a whole quotient just short.
    return FUNCTIONS[rounding_mode](mul(quotient, where(FUNCTIONS["lt"](quotient, 0), 1 - 2**-22, 1 + 2**-22)))


def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    soft = unary("softplus", True)
    return soft(x) if beta == 1 else divide(soft(mul(x, beta)), beta)


def rounded(x: Any) -> Any:
    up = floor(x + 0.5)
    return where((up - x == 0.5) & (up % 2 == 1), up - 1, up)  # a tie goes to the even one


add, mul = binary("{} + {}", operator.and_), binary("{} * {}", operator.and_)
minimum, maximum = binary("minimum({}, {})", operator.and_), binary("maximum({}, {})", operator.or_)
exp, log, floor, sqrt, sigmoid = (
    unary("exp", True),
    unary("log"),
    unary("floor"),
    unary("sqrt", True),
    unary("sigmoid", True),
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": add,
    "sub": binary("{} - {}"),
    "mul": mul,
    "div": divide,
    "pow": power,
    "neg": unary("-"),
    "floor_divide": lambda a, b: divide(a, b, "floor"),
    "remainder": lambda a, b: a - divide(a, b, "floor") * b,
    "minimum": minimum,
    "maximum": maximum,
    "min": minimum,
    "max": maximum,
    "where": where,
    "clamp": clamp,
    "clip": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "lt": compare("<"),
    "le": compare("<="),
    "gt": compare(">"),
    "ge": compare(">="),
    "eq": compare("=="),
    "ne": compare("!="),
    "logical_and": logical("&&"),
    "logical_or": logical("||"),
    "logical_xor": lambda a, b: compare("!=")(condition(a), condition(b)),
    "logical_not": lambda x: Value("!{}", condition(x), is_condition=True),
    "float": number,
    "double": number,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "floor": floor,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "abs": unary("abs", True),
    "tanh": unary("tanh"),
    "sin": unary("sin"),
    "cos": unary("cos"),
    "log_sigmoid": unary("log_sigmoid"),
    "exp2": lambda x: exp(x * math.log(2)),
    "expm1": lambda x: exp(x) - 1,
    "log1p": lambda x: log(1 + x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "square": lambda x: power(x, 2),
    "rsqrt": lambda x: 1 / sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "ceil": lambda x: -floor(-x),
    "trunc": lambda x: where(x < 0, -floor(-x), floor(x)),
    "round": rounded,
    "sign": lambda x: FUNCTIONS["sub"](x > 0, x < 0),
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "logaddexp": lambda a, b: b + softplus(a - b),
    "relu": lambda x: maximum(0, x),
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * softplus(x).tanh(),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: where(x > 0, x, (exp(x) - 1) * alpha),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: clamp(x, min_val, max_val),
    "softsign": lambda x: x / (1 + abs(x)),
}


def _add_operators() -> None:
    def forward(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*operands)

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda right, left: function(left, right)

    named = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "invert": "logical_not", "pos": "float"}
    named |= {"and": "logical_and", "or": "logical_or", "xor": "logical_xor"}
    for name in (*named, "add", "sub", "mul", "pow", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
        setattr(Value, f"__{name}__", forward(FUNCTIONS[named.get(name, name)]))
        setattr(Value, f"__r{name}__", reflected(FUNCTIONS[named.get(name, name)]))


_add_operators()
