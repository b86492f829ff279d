"""What a rule takes besides numbers."""

from dataclasses import dataclass

from torch import Tensor

from attnpos.values import NUMBERS

PRODUCTS = ("pair_product", "query_curve")  # they have two tensors and a scale
MOST_INPUTS = 8

BATCH, HEADS, TOKENS, SIZE = ALL_AXES = (0, 1, 2, 3)
# Which of the kernel's axes an input's last tensor has. It may lack the first of them, or come with all four.
AXES = {
    "per_head": (HEADS,),
    "per_query": (BATCH, HEADS, TOKENS),
    "per_key": (BATCH, HEADS, TOKENS),
    "pair_product": ALL_AXES,
    "query_curve": (HEADS, TOKENS, SIZE),
    "head_curve": (HEADS, SIZE),
    "indexed": ALL_AXES,
    "indexed_wholes": ALL_AXES,
}
KINDS, CURVES, TABLES = tuple(AXES), ("query_curve", "head_curve"), ("indexed", "indexed_wholes")


@dataclass
class Input:
    kind: str
    tensors: tuple[Tensor, ...]  # as they were given: a view and its node in the graph cost as much as a small call
    scale: float = 1.0


def with_four_axes(x: Tensor, kind: str) -> Tensor:
    own = ALL_AXES if x.ndim == 4 else AXES[kind][-x.ndim :]
    return x[tuple(slice(None) if axis in own else None for axis in ALL_AXES)]


def checked(name: str, tensor: Tensor, axes: tuple[str, ...]) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a floating-point tensor, got {got}")
    if tensor.ndim != len(axes):
        raise ValueError(f"{name} must be [{', '.join(axes)}], got {list(tensor.shape)}")
    return tensor


def scaled(x: Tensor, scale: float | Tensor) -> tuple[Tensor, float]:
    """A factor of a product, and a plain number as its scale. A tensor goes into the factor, and so gets a gradient."""
    if isinstance(scale, NUMBERS):
        return x, scale
    if not isinstance(scale, Tensor):
        return x, float(scale)
    if scale.numel() != 1:
        raise ValueError(f"a scale must be one number, got a tensor of {list(scale.shape)}; multiply the queries by it")
    return x * scale.reshape(()), 1.0


def per_head(t: Tensor) -> Input:
    """A number from `[heads]`."""
    return Input("per_head", (checked("per_head's tensor", t, ("heads",)),))


def per_query(t: Tensor) -> Input:
    """A number from `[batch, heads, queries]`."""
    return Input("per_query", (checked("per_query's tensor", t, ("batch", "heads", "queries")),))


def per_key(t: Tensor) -> Input:
    """A number from `[batch, heads, keys]`."""
    return Input("per_key", (checked("per_key's tensor", t, ("batch", "heads", "keys")),))


def pair_product(a: Tensor, b: Tensor, scale: float | Tensor = 1) -> Input:
    """`scale * a[i] . b[j]`."""
    a, scale = scaled(checked("pair_product's a", a, ("batch", "heads", "queries", "n")), scale)
    return Input("pair_product", (a, checked("pair_product's b", b, ("batch", "heads", "keys", "n"))), scale)


def query_curve(queries: Tensor, table: Tensor, scale: float | Tensor = 1) -> Input:
    """A function: `z(p)` is `scale * queries[i] . table[p]`, interpolated and clamped."""
    queries, scale = scaled(checked("query_curve's queries", queries, ("batch", "heads", "queries", "n")), scale)
    shared = isinstance(table, Tensor) and table.ndim == 2
    checked("query_curve's table", table, ("rows", "n") if shared else ("heads", "rows", "n"))
    return Input("query_curve", (queries, table), scale)


def head_curve(table: Tensor) -> Input:
    """A function: `bias(p)` is `table[head, p]`, interpolated and clamped."""
    return Input("head_curve", (checked("head_curve's table", table, ("heads", "rows")),))
