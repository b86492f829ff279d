"""A layer's queries as they were before its rotary embedding. transformers hands us only the rotated ones.

So the model's function for that, such as `apply_rotary_pos_emb`, is wrapped to note what goes in and comes out.
"""

import functools
import re
from typing import Any

import torch
from torch import Tensor

from attnpos.transformers import visits
from attnpos.transformers.classes import methods, once_per_class

ROTARY = re.compile(r"rotary|rotate|(^|_)rope($|_)")
ANGLES = ("cos", "freqs", "freqs_cis", "sinusoidal_pos")


def note(_: Any, arguments: tuple[Any, ...], options: dict[str, Any], result: Any) -> None:
    if (visit := visits.current()) is not None:
        results = result if isinstance(result, tuple) else (result,)
        visit.rotations += zip([*arguments, *options.values()], results, strict=False)


def watched(function: Any) -> Any:
    """With the package `kernels` it is a module, which must stay in its place for pickling."""
    if getattr(function, "is_watched", False):
        return function

    @functools.wraps(function, updated=())
    def noting(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        note(function, arguments, options, result)
        return result

    chosen: Any = noting
    if isinstance(function, torch.nn.Module):
        function.register_forward_hook(note, with_kwargs=True)
        chosen = function
    chosen.is_watched = True
    return chosen


@once_per_class
def watch(kind: type) -> bool:
    """Wraps the rotary functions that a class of layers calls. False if it seems to rotate in another way."""
    found = mentioned = False
    for method in methods(kind):
        code, scope = method.__code__, method.__globals__
        for name in () if method.__name__ == "__init__" else (*code.co_names, *code.co_varnames):
            mentioned |= bool(ROTARY.search(name)) or name in ANGLES
            if ROTARY.search(name) and name.lstrip("_") != "rotate_half" and is_function(scope.get(name)):
                scope[name] = watched(scope[name])
                found = True
    return found or not mentioned


def is_function(x: Any) -> bool:
    return callable(x) and not isinstance(x, type)


def same_view(before: Tensor, after: Tensor, query: Tensor) -> Tensor | None:
    """Of `before`, if the queries are a view of `after`: transposed, say, or one image of several."""
    if after is query:
        return before
    storage = after.untyped_storage()
    if storage.data_ptr() != query.untyped_storage().data_ptr() or storage.nbytes() != after.nbytes:
        return None
    laid_out = after.new_empty_strided(after.shape, after.stride()).copy_(before)
    return laid_out.as_strided(query.shape, query.stride(), query.storage_offset())


def with_channels_of(before: Tensor, after: Tensor, query: Tensor, plain: Tensor) -> Tensor:
    """`plain`, with `before` in the channels where the queries are a copy of `after`. Models join the rest to those."""
    size, width = query.shape[3], after.shape[-1]
    if after.dim() != 4 or not 0 < width <= size:
        return plain
    for unturned, turned in ((before, after), (before.transpose(1, 2), after.transpose(1, 2))):
        for first in (*range(0, size - width, width), size - width):
            if torch.equal(turned.to(query.dtype), query[..., first : first + width]):
                return plain.slice_scatter(unturned.to(query.dtype), 3, first, first + width)
    return plain


def unrotated(layer: torch.nn.Module, query: Tensor, rotations: list[tuple[Any, Any]]) -> Tensor | None:
    """None if the layer rotates in a way that we cannot follow."""
    if not rotations:
        return query if watch(type(layer)) else None
    pairs = [(a, b) for a, b in rotations if isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape]
    for before, after in pairs:
        if (view := same_view(before, after, query)) is not None:
            return view.to(query.dtype)
    plain = query
    for before, after in pairs:
        plain = with_channels_of(before, after, query, plain)
    return plain if plain is not query or query.isnan().any() else None
