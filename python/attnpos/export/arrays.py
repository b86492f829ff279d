"""PyTorch's tensors, as the tape's matrices.

A tensor is an `Array`: a matrix, and for each of the tensor's entries its number in that matrix. So views and copies
cost nothing until an operation needs its operand in a certain order. A matrix has a row for each token, or it is fixed:
made of parameters and constants alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from attnpos.export.text import ExportError, common_value, even_ends, listed, real, shape, whole

MIXES_TOKENS = (
    "it mixes tokens, or depends on their places; only a cumsum of x may, so write that in the rule, which has "
    "pair.offset, pair.query, pair.key and pair.running_sum"
)


@dataclass(eq=False)
class Matrix:
    code: str  # C++, with $0, $1 and so on for its operands, and $hook for the hook's argument
    rows: int
    cols: int
    operands: tuple["Matrix", ...] = ()
    sources: frozenset[str] = frozenset()  # those of q, k and x that it is made from; none if it is fixed
    has_gradient: bool = False

    def numbering(self) -> Tensor:
        return torch.arange(self.rows * self.cols).view(self.rows, self.cols)


class Array(NamedTuple):
    matrix: Matrix
    entries: Tensor

    @property
    def by_token(self) -> bool:
        return bool(self.matrix.sources)

    @property
    def tokens(self) -> Tensor:
        return self.entries // self.matrix.cols

    def at(self, entries: Tensor) -> "Array":
        return Array(self.matrix, entries)


def derived(code: str, rows: int, cols: int, *operands: Matrix) -> Matrix:
    sources = frozenset().union(*(x.sources for x in operands))
    return Matrix(code, rows, cols, operands, sources, any(x.has_gradient for x in operands))


def constant(x: Tensor) -> Array:
    count = x.numel()
    x = x.long() if x.dtype == torch.bool else x
    if (value := common_value(x)) is not None:
        code = f"$hook.filled({shape(1, count)}, {real(value)})"
    else:
        entry = listed(x, "n")
        if ends := even_ends(x):
            entry = f"{real(ends[0])} + {real(ends[1] - ends[0])} * static_cast<double>(n) / {real(count - 1)}"
        code = f"$hook.constant({shape(1, count)}, [&](Index, Index n) {{ return {entry}; }})"
    return Array(Matrix(code, 1, count), torch.arange(count).view(x.shape))


def loops_of(numbers: Tensor) -> list[tuple[int, int]] | None:
    """The count and the step of each of some nested loops that go through the numbers, the outermost first."""
    if len(numbers) == 1:
        return []
    steps = numbers.diff()
    breaks = (steps != steps[0]).nonzero()
    count = int(breaks[0]) + 1 if len(breaks) else len(numbers)
    if len(numbers) % count or bool((numbers.view(-1, count).diff() != steps[0]).any()):
        return None
    outer = loops_of(numbers[::count].contiguous())
    return None if outer is None else [*outer, (count, int(steps[0]))]


def take_rows(x: Matrix, rows: Tensor) -> Matrix:
    loops = loops_of(rows)
    if loops is None:
        return derived(f"take_rows($0, {{{', '.join(map(str, rows.tolist()))}}})", len(rows), x.cols, x)
    listing = ", ".join(shape(*loop) for loop in loops)
    return derived(f"take_rows($0, strided({whole(int(rows[0]))}, {{{listing}}}))", len(rows), x.cols, x)


def transposed(x: Matrix) -> Matrix:
    return derived("transpose($0)", x.cols, x.rows, x)


def reshaped(x: Matrix, rows: int, cols: int) -> Matrix:
    return x if (x.rows, x.cols) == (rows, cols) else derived(f"reshape($0, {shape(rows, cols)})", rows, cols, x)


def arranged(x: Matrix, wanted: Tensor) -> Matrix:
    """The matrix that has those entries of a fixed one."""
    rows, cols = wanted.shape
    flat, own = wanted.flatten(), x.numbering()
    if torch.equal(flat, own.flatten()):
        return reshaped(x, rows, cols)
    if torch.equal(flat, own.T.flatten()):
        return reshaped(transposed(x), rows, cols)
    if torch.equal(wanted.T.flatten(), own.flatten()):
        return transposed(reshaped(x, cols, rows))
    if len(flat) % x.cols == 0 and torch.equal(own[chosen := flat[:: x.cols] // x.cols].flatten(), flat):
        return reshaped(take_rows(x, chosen), rows, cols)
    return reshaped(take_rows(reshaped(x, x.rows * x.cols, 1), flat.contiguous()), rows, cols)


def with_columns(x: Matrix, wanted: Tensor) -> Matrix:
    """Of a matrix with a row for each token."""
    count, first = len(wanted), int(wanted[0])
    if torch.equal(wanted, torch.arange(first, first + count)):
        code = f"slice($0, 0, {whole(first)}, {{$0.rows(), {whole(count)}}})"
        return x if count == x.cols else derived(code, x.rows, count, x)
    if count % x.cols == 0 and torch.equal(wanted, torch.arange(x.cols).repeat_interleave(count // x.cols)):
        return derived(f"repeat_columns($0, {whole(count // x.cols)})", x.rows, count, x)
    return transposed(take_rows(transposed(x), wanted.contiguous()))


class TokenOrder:
    """Sorts the entries of a tensor into a row for each token."""

    def __init__(self, tokens: Tensor, count: int) -> None:
        self.tokens = tokens
        found, order = tokens.flatten().sort(stable=True)
        if not len(found) or not torch.equal(found, torch.arange(count).repeat_interleave(len(found) // count)):
            raise ExportError(MIXES_TOKENS)
        self.order = order.view(count, -1)

    def in_each_row(self, numbers: Tensor) -> Tensor:
        """`numbers` has the tensor's axes, and perhaps more. They must be the same for each token."""
        rows = numbers.reshape(self.tokens.numel(), -1)[self.order]
        if bool((rows != rows[:1]).any()):
            raise ExportError(MIXES_TOKENS)
        return rows[0].flatten()

    def columns_of(self, x: Array) -> Tensor:
        own = x.tokens.reshape(self.tokens.numel(), -1)
        if bool((own != self.tokens.reshape(-1, 1)).any()):
            raise ExportError(MIXES_TOKENS)
        return self.in_each_row(x.entries % x.matrix.cols)

    def array(self, result: Matrix, *more_axes: int) -> Array:
        """The tensor whose rows are those of `result`. A single column serves all."""
        count, groups = self.order.shape
        own = result.numbering() if result.cols > 1 else result.numbering().expand(count, groups)
        entries = own.reshape(count * groups, -1)[self.order.flatten().argsort()]
        return Array(result, entries.view(*self.tokens.shape, *more_axes))


def unless_repeated(entries: Tensor, axis: int) -> Tensor:
    """The tape broadcasts a single row or column."""
    first = entries.narrow(axis, 0, 1)
    return first if bool((entries == first).all()) else entries


def each_entry(code: str, *operands: Array | float) -> Array:
    """An element-wise operation. `code` has {0}, {1} and so on for the operands."""
    arrays = [x for x in operands if isinstance(x, Array)]
    arrays = [x.at(own) for x, own in zip(arrays, torch.broadcast_tensors(*(x.entries for x in arrays)), strict=True)]
    numbers = iter(range(len(arrays)))
    code = code.format(*(f"${next(numbers)}" if isinstance(x, Array) else real(x) for x in operands))

    def applied(matrices: Sequence[Matrix]) -> Matrix:
        if code == "$0":
            return matrices[0]
        return derived(code, max(x.rows for x in matrices), max(x.cols for x in matrices), *matrices)

    first = arrays[0]
    if len(arrays) == 1 and len(first.entries.unique()) == first.matrix.rows * first.matrix.cols:
        return Array(applied([first.matrix]), first.entries)
    if lead := next((x for x in arrays if x.by_token), None):
        order = TokenOrder(lead.tokens, lead.matrix.rows)
        matrices = [
            with_columns(x.matrix, unless_repeated(order.columns_of(x), 0))
            if x.by_token
            else arranged(x.matrix, unless_repeated(order.in_each_row(x.entries), 0)[None])
            for x in arrays
        ]
        return order.array(applied(matrices))
    flat = [x.entries.reshape(-1, x.entries.shape[-1] if x.entries.ndim else 1) for x in arrays]
    wanted = [unless_repeated(unless_repeated(x, 0), 1) for x in flat]
    result = applied([arranged(x.matrix, own) for x, own in zip(arrays, wanted, strict=True)])
    return Array(result, result.numbering().expand(flat[0].shape).reshape(first.entries.shape))


def along_last_axis(x: Array, of_rows: str, of_groups: str, keeps_axis: bool) -> Array:
    """A sum or a softmax. It has one code for a fixed matrix's rows, and one for so many groups of columns."""
    *others, length = x.entries.shape
    last = (length,) if keeps_axis else ()
    if not x.by_token:
        rows = arranged(x.matrix, x.entries.reshape(-1, length))
        result = derived(of_rows, rows.rows, length if keeps_axis else 1, rows)
        return Array(result, result.numbering().view(*others, *last) if others or last else result.numbering()[0, 0])
    order = TokenOrder(x.tokens[..., 0], x.matrix.rows)
    rows = with_columns(x.matrix, order.columns_of(x))
    groups = rows.cols // length
    return order.array(
        derived(of_groups.format(whole(groups)), rows.rows, rows.cols if keeps_axis else groups, rows), *last
    )


def summed(x: Array, axes: Sequence[int]) -> Array:
    """It keeps them, with a length of 1."""
    own = sorted(n % x.entries.ndim for n in axes)
    moved = x.entries.movedim(own, list(range(-len(own), 0))).flatten(-len(own))
    total = along_last_axis(x.at(moved), "sum($0, 1)", "sum_per_head($0, {})", keeps_axis=False)
    return total.at(total.entries.reshape([1 if n in own else length for n, length in enumerate(x.entries.shape)]))


def times(x: Matrix, weight: Matrix, entries: Tensor) -> Matrix:
    """x times those entries of a fixed matrix."""
    if torch.equal(entries.T.flatten(), weight.numbering().flatten()):
        return derived("matmul_transposed($0, $1)", x.rows, entries.shape[1], x, arranged(weight, entries.T))
    return derived("matmul($0, $1)", x.rows, entries.shape[1], x, arranged(weight, entries))


def product(a: Array, b: Array) -> Array:
    """Of `[batch, rows, depth]` and `[batch, depth, columns]`."""
    (batch, rows, depth), cols = a.entries.shape, b.entries.shape[2]
    if b.by_token and not a.by_token:
        turned = product(b.at(b.entries.mT), a.at(a.entries.mT))
        return turned.at(turned.entries.mT)
    if b.by_token or (not a.by_token and batch > 1):
        total = summed(each_entry("{0} * {1}", a.at(a.entries[..., None]), b.at(b.entries[:, None])), [2])
        return total.at(total.entries[:, :, 0])
    if not a.by_token:
        result = times(arranged(a.matrix, a.entries[0]), b.matrix, b.entries[0])
        return Array(result, result.numbering()[None])

    order = TokenOrder(a.tokens[..., 0], a.matrix.rows)
    x = with_columns(a.matrix, order.columns_of(a))
    groups = x.cols // depth
    weights = b.entries[torch.arange(batch).repeat_interleave(rows)[order.order[0]]]
    kinds = b.entries.flatten(1).unique(dim=0, return_inverse=True)[1] if batch > 1 else torch.zeros(1)
    order.in_each_row(kinds[:, None].expand(batch, rows))  # each token meets the same weights
    if groups == 1:
        return order.array(times(x, b.matrix, weights[0]), cols)
    if bool((weights == weights[:1]).all()):
        apart = derived(f"reshape($0, {{$0.rows() * {whole(groups)}, {whole(depth)}}})", x.rows * groups, depth, x)
        code = f"reshape($0, {{$1.rows(), {whole(groups * cols)}}})"
        return order.array(derived(code, x.rows, groups * cols, times(apart, b.matrix, weights[0]), x), cols)
    weight = arranged(b.matrix, weights.transpose(0, 1).flatten(1))
    return order.array(
        derived(f"linear($0, $1, Tensor<Backend>(), {whole(groups)})", x.rows, groups * cols, x, weight), cols
    )


def concatenated(parts: Sequence[Array], axis: int) -> Array:
    if len({x.by_token for x in parts}) > 1:
        raise ExportError("it joins what differs between the tokens with what does not")
    axis %= parts[0].entries.ndim
    own: list[Array] = []  # each in a matrix that has a row for each token, or for all the axes before
    for x in parts:
        if x.by_token:
            own.append(each_entry("{0}", x))
        else:
            matrix = arranged(x.matrix, x.entries.reshape(x.entries.shape[:axis].numel(), -1))
            own.append(Array(matrix, matrix.numbering().view(x.entries.shape)))
    result, firsts = own[0].matrix, [0]
    for x in own[1:]:
        firsts.append(result.cols)
        result = derived("join_columns($0, $1)", result.rows, result.cols + x.matrix.cols, result, x.matrix)
    moved = [x.tokens * result.cols + first + x.entries % x.matrix.cols for x, first in zip(own, firsts, strict=True)]
    return Array(result, torch.cat(moved, axis))
