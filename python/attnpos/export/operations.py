"""What each of PyTorch's operations becomes on the tape. They go by their names in `torch.ops.aten`."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch
from torch import Tensor

from attnpos.export.arrays import (
    MIXES_TOKENS,
    Array,
    Matrix,
    along_last_axis,
    concatenated,
    constant,
    derived,
    each_entry,
    product,
    summed,
)
from attnpos.export.text import ExportError, common_value, shape

Operand: TypeAlias = Array | Tensor | float  # a tensor is a constant
BATCH: ContextVar[int] = ContextVar("batch")  # of the inputs with which a module is being traced

EACH_ENTRY = {
    name: name + "({0})" for name in ("exp", "log", "sqrt", "abs", "sin", "cos", "tanh", "sigmoid", "relu", "silu")
} | {
    "neg": "-{0}",
    "reciprocal": "1.0 / {0}",
    "rsqrt": "pow({0}, -0.5)",
    "exp2": "pow(2.0, {0})",
    "log2": "log({0}) / std::log(2.0)",
    "log10": "log({0}) / std::log(10.0)",
    "tan": "sin({0}) / cos({0})",
    "mish": "{0} * tanh(softplus({0}))",
    "log_sigmoid_forward": "-softplus(-{0})",
    # These two keep their digits near 0.
    "expm1": "tanh({0} * 0.5) * (exp({0}) + 1.0)",
    "log1p": "where(abs({0}) < 0.01, {0} * (1.0 - {0} * (0.5 - {0} * (1.0 / 3 - {0} * (0.25 - {0} * 0.2)))), "
    "log({0} + 1.0))",
    "mul": "{0} * {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# They only move entries of their first argument.
COPIES = ("clone", "index", "index_select", "gather", "embedding", "flip", "roll", "repeat")
# They take only the shape and the type of their argument.
CONSTANTS = ("empty_like", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")


def as_array(x: Array | Tensor) -> Array:
    return x if isinstance(x, Array) else constant(x)


def apply(code: str, *operands: Operand) -> Array:
    """A constant with one value becomes a number."""

    def simplest(x: Operand) -> Array | float:
        if not isinstance(x, Tensor):
            return x
        return constant(x) if (value := common_value(x)) is None else value

    return each_entry(code, *map(simplest, operands))


def scaled(x: Operand, factor: float) -> Any:
    return x if factor == 1 else apply("{0} * {1}", x, factor) if isinstance(x, Array) else x * factor


def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Array:
    if rounding_mode is not None:
        raise ExportError("the tape does not round a quotient")
    return apply("{0} / {1}", a, b)


def power(base: Operand, exponent: Operand) -> Array:
    number = common_value(exponent) if isinstance(exponent, Tensor) else exponent
    if isinstance(number, (int, float)):
        return apply("pow({0}, {1})", base, number)
    return (
        apply("exp(log({0}) * {1})", constant(base) if isinstance(base, Tensor) else base, exponent)
        if isinstance(base, (Array, Tensor))
        else apply("pow({0}, {1})", base, exponent)
    )


def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Array:
    low, high = (-math.inf if min is None else min), (math.inf if max is None else max)
    return apply("clamp({0}, {1}, {2})", constant(x) if isinstance(x, Tensor) else x, low, high)


def softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    if threshold < 20:  # from there on, the two sides agree to nine digits
        return apply("where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})", x, beta, threshold)
    return apply("softplus({0})", x) if beta == 1 else apply("softplus({0} * {1}) / {1}", x, beta)


def elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    below = apply(EACH_ENTRY["expm1"], scaled(apply("minimum({0}, 0.0)", x), input_scale))
    return apply("where({0} > 0.0, {0}, {1} * {2}) * {3}", x, below, alpha, scale)


def compare(sign: str, a: Operand, b: Operand) -> Array:
    found = apply(f"{{0}} {sign} {{1}}", a, b)
    found.matrix.has_gradient = False
    return found


def where(condition: Array | Tensor, yes: Operand, no: Operand) -> Array:
    return apply("where({0}, {1}, {2})", as_array(condition), yes, no)


def axes_of(x: Array, dim: Sequence[int] | None) -> Sequence[int]:
    return dim or range(x.entries.ndim)


def total(x: Array, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The caller gives it the shape of PyTorch's result."""
    return summed(x, axes_of(x, dim)) if x.entries.ndim else x


def mean(x: Array, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Array:
    return apply("{0} / {1}", total(x, dim), math.prod(x.entries.shape[n] for n in axes_of(x, dim)))


def norm(x: Array, ord: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Array:
    if ord not in (1, 2):
        raise ExportError(f"the norm must be 1 or 2, got {ord}")
    if ord == 1:
        return total(apply("abs({0})", x), dim)
    return apply("sqrt(maximum({0}, 1e-37))", total(apply("{0} * {0}", x), dim))  # as in PyTorch, it is flat at 0


def layer_norm(x: Array, size: Sequence[int], weight: Operand | None, bias: Operand | None, eps: float) -> Array:
    x, axes = as_array(x), range(-len(size), 0)
    centred = apply("{0} - {1}", x, mean(x, axes))
    y = apply("{0} * {1}", centred, apply("pow({0} + {1}, -0.5)", mean(apply("{0} * {0}", centred), axes), eps))
    y = y if weight is None else apply("{0} * {1}", y, weight)
    return y if bias is None else apply("{0} + {1}", y, bias)


def softmax(x: Array, dim: int, *_: Any) -> Array:
    found = along_last_axis(x.at(x.entries.movedim(dim, -1)), "softmax($0)", "softmax($0, {})", keeps_axis=True)
    return found.at(found.entries.movedim(-1, dim))


def cumsum(x: Array, dim: int, dtype: Any = None) -> Array:
    last = x.at(x.entries.movedim(dim, -1))
    length = last.entries.shape[-1]
    if x.by_token and bool((last.tokens.diff() != 0).any()):
        in_order = length * BATCH.get() == x.matrix.rows and bool((last.entries.diff() == x.matrix.cols).all())
        if x.matrix.sources != {"x"} or not in_order or bool((last.tokens[..., 0] % length != 0).any()):
            raise ExportError(MIXES_TOKENS)
        return Array(derived("$hook.running_sum($0)", x.matrix.rows, x.matrix.cols, x.matrix), x.entries)
    code = f"$hook.constant({shape(length, length)}, [](Index row, Index col) {{ return row <= col; }})"
    ones = Matrix(code, length, length)
    found = product(last.at(last.entries.reshape(1, -1, length)), Array(ones, ones.numbering()[None]))
    return found.at(found.entries.view(last.entries.shape).movedim(-1, dim))


def matmul(a: Array | Tensor, b: Array | Tensor) -> Array:
    """A vector stands for one row on the left, and one column on the right."""
    left, right = as_array(a), as_array(b)
    columns = right.entries[:, None] if right.entries.ndim == 1 else right.entries
    return product(
        left.at(left.entries[(None,) * (3 - left.entries.ndim)]), right.at(columns[(None,) * (3 - columns.ndim)])
    )


def add_product(start: Operand, a: Array, b: Array, beta: float = 1, alpha: float = 1) -> Array:
    found = matmul(a, b)
    found = found.at(found.entries[..., 0]) if as_array(b).entries.ndim == 1 else found
    return apply("{0} + {1}", scaled(found, alpha), scaled(start, beta))


def cat(parts: Sequence[Array | Tensor], dim: int = 0) -> Array:
    return concatenated([as_array(x) for x in parts if isinstance(x, Array) or x.numel()], dim)


def stack(parts: Sequence[Array | Tensor], dim: int = 0) -> Array:
    return concatenated([x.at(x.entries.unsqueeze(dim)) for x in map(as_array, parts)], dim)


def converted(x: Array, dtype: torch.dtype | None = None, **_: Any) -> Array:
    if dtype not in (None, torch.float32, torch.float64):
        raise ExportError(f"the tape has one type of real numbers, and no {dtype}")
    return x


OTHERS: dict[str, Callable[..., Array]] = {
    "add": lambda a, b, alpha=1: apply("{0} + {1}", a, scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: apply("{0} - {1}", a, scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: apply("{1} - {0}", scaled(a, alpha), b),
    "div": div,
    "pow": power,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "hardtanh": lambda x, low=-1, high=1: apply("where({0} <= {1}, {1}, where({0} >= {2}, {2}, {0}))", x, low, high),
    "softplus": softplus,
    "elu": elu,
    "leaky_relu": lambda x, slope=0.01: apply("where({0} > 0.0, {0}, {0} * {1})", x, slope),
    "gelu": lambda x, approximate="none": apply(
        "gelu({0})" if approximate == "tanh" else "activate({0}, Activation::gelu_exact)", x
    ),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "sum": total,
    "mean": mean,
    "linalg_vector_norm": norm,
    "native_layer_norm": layer_norm,
    "_softmax": softmax,
    "cumsum": cumsum,
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), add_product),
    "cat": cat,
    "stack": stack,
    "_to_copy": converted,
    "copy": lambda _, source, *__: as_array(source),
}


def on_tape(operation: Any, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Array:
    """Its entries are in the order of PyTorch's result, or broadcast to that."""
    if name in EACH_ENTRY:
        return apply(EACH_ENTRY[name], *arguments)
    if name in COMPARISONS:
        return compare(COMPARISONS[name], *arguments)
    if name in OTHERS:
        return OTHERS[name](*arguments, **options)
    if name == "_local_scalar_dense":
        raise ExportError("it turns a tensor into a Python number, as `item`, `float` and `if` do; write torch.where")
    if name not in COPIES:
        raise ExportError("the tape has no such operation; a rule has more functions, so it may fit there")
    x, *others = arguments
    indices = [y for each in others for y in (each if isinstance(each, list) else [each])]
    if any(isinstance(y, Array) for y in indices) or (name == "embedding" and others[1:2] not in ([], [-1])):
        raise ExportError("its indices must be constants, with none for padding")
    moved: Array = x.at(operation(x.entries, *others, **options))
    return moved
