"""Follows a module's constructor, and writes each parameter's first values as an `Initializer`."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attnpos.export.recording import fills_its_memory, memory_of, name_of
from attnpos.export.text import ExportError, common_value, even_ends, listed, real, whole

EACH_ENTRY = {
    name: f"std::{name}({{0}})"
    for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "abs", "sin", "cos", "tanh", "floor")
} | {
    "add": "({0} + {1})",
    "sub": "({0} - {1})",
    "rsub": "({1} - {0})",
    "mul": "({0} * {1})",
    "div": "({0} / {1})",
    "neg": "(-{0})",
    "reciprocal": "(1 / {0})",
    "pow": "std::pow({0}, {1})",
    "sigmoid": "(1 / (1 + std::exp(-{0})))",
    "logit": "std::log({0} / (1 - {0}))",
    "clamp": "std::fmin(std::fmax({0}, {1}), {2})",
    "clamp_min": "std::fmax({0}, {1})",
    "clamp_max": "std::fmin({0}, {1})",
}


@dataclass(frozen=True)
class Recipe:
    """How each entry of a random tensor comes about, independently of the others."""

    code: str = ""
    draws: tuple[tuple[str, str], ...] = ()  # the name of each random number, and the statements that draw it
    deviation: float | None = None  # if it is plain normal noise
    limit: float | None = None  # if it is plain uniform noise around 0
    by_column: tuple[int, ...] = ()  # the tensor's shape, if the code reads `column`
    unknown: str = ""  # the operation that could not be followed


def by_column(row: Tensor) -> str:
    if ends := even_ends(row):
        return f"init::spread({real(ends[0])}, {real(ends[1])}, {whole(len(row))})(random, column)"
    return listed(row, "column")


def common_row(x: Tensor) -> Tensor | None:
    rows = x.reshape(-1, x.shape[-1])
    return rows[0] if bool((rows == rows[0]).all()) else None


class FirstValues(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._recipes: dict[int, Recipe] = {}
        self._kept: list[Tensor] = []  # so that no memory is used twice
        self._draws = 0
        self._owners: dict[str, str] = {}  # the parameter that has taken each draw

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        def truncated(x: Tensor, mean: float, std: float, low: float, high: float, generator: Any = None) -> Tensor:
            """PyTorch's own goes through the inverse of erf, which C++ lacks."""
            x.detach().fill_(min(max(mean, low), high))
            draw = f"@ = {real(mean)} + {real(std)} * random.normal()"
            beyond = not mean + 3 * std > low < high > mean - 3 * std or high - low < std / 100
            statements = f"double @; do {draw}; while (@ < {real(low)} || @ > {real(high)});"
            self._note(x, Recipe(unknown="trunc_normal_") if beyond else self._draw(statements), "trunc_normal_")
            return x

        with mock.patch.object(torch.nn.init, "_no_grad_trunc_normal_", truncated), self:
            yield

    def is_random(self, x: Tensor) -> bool:
        return memory_of(x) in self._recipes

    def initializer(self, name: str, x: Tensor) -> tuple[str, int]:
        """Also the columns that the parameter needs, since an initializer knows no row."""
        cols = x.shape[-1] if x.ndim else 1
        if not self.is_random(x):
            if bool(x.isnan().any()):
                raise ExportError(f"the parameter {name} starts with NaN, or from torch.empty")
            if (value := common_value(x)) is not None:
                return f"init::constant({real(value)})", cols
            row = x.flatten() if (row := common_row(x)) is None else row
            if ends := even_ends(row):
                return f"init::spread({real(ends[0])}, {real(ends[1])}, {whole(len(row))})", len(row)
            return f"[](Random&, Index column) {{ return {listed(row, 'column')}; }}", len(row)

        recipe = self._recipes[memory_of(x)]
        if (
            recipe.unknown
            or 0 in x.stride()
            or (recipe.by_column and (recipe.by_column != x.shape or not x.is_contiguous()))
        ):
            raise ExportError(
                f"the first values of {name} cannot be exported: `{recipe.unknown or 'view'}` makes them, and each "
                "must come from draws of its own"
            )
        for draw, _ in recipe.draws:
            if self._owners.setdefault(draw, name) != name:
                raise ExportError(f"{self._owners[draw]} and {name} start from the same draws; give each its own")
        if recipe.deviation is not None:
            return f"init::normal({real(recipe.deviation)})", cols
        if recipe.limit is not None:
            return f"init::uniform({real(recipe.limit)})", cols
        body = " ".join(statements for _, statements in recipe.draws)
        return (
            f"[&](Random& random, Index{' column' * bool(recipe.by_column)}) {{ {body} return {recipe.code}; }}",
            cols,
        )

    def _draw(self, statements: str) -> Recipe:
        self._draws += 1
        name = f"draw{self._draws}"
        return Recipe(name, ((name, statements.replace("@", name)),))

    def _note(self, x: Tensor, recipe: Recipe | None, name: str) -> None:
        self._kept.append(x)
        if not fills_its_memory(x) and (recipe is not None or self.is_random(x)):
            recipe = Recipe(unknown=f"{name} on a part")
        if recipe is None:
            self._recipes.pop(memory_of(x), None)
        else:
            self._recipes[memory_of(x)] = recipe

    def _noise(self, name: str, numbers: list[Any]) -> Recipe:
        if any(isinstance(x, Tensor) for x in numbers):
            return Recipe(unknown=name)
        first, second = (numbers[n] if n < len(numbers) else default for n, default in enumerate((0, 1)))
        if name in ("randn", "randn_like", "normal"):
            recipe = self._draw(f"const double @ = {real(first)} + {real(second)} * random.normal();")
            return dataclasses.replace(recipe, deviation=second if first == 0 else None)
        if name in ("rand", "rand_like", "uniform"):
            recipe = self._draw(f"const double @ = {real(first)} + {real(second - first)} * random.uniform();")
            return dataclasses.replace(recipe, limit=second if first == -second else None)
        return Recipe(unknown=name)

    def _combined(self, name: str, operands: list[Any], size: tuple[int, ...]) -> Recipe:
        if name == "clamp":
            operands = [(0, -math.inf, math.inf)[n] if x is None else x for n, x in enumerate([*operands, None][:3])]
        code = "{0}" if name in ("clone", "_to_copy", "copy") else EACH_ENTRY.get(name, "")
        if not code or f"{{{len(operands) - 1}}}" not in code:
            return Recipe(unknown=name)
        codes, numbers, recipes, columns = [], [], [], False
        for x in operands:
            if isinstance(x, Tensor) and self.is_random(x):
                recipes.append(own := self._recipes[memory_of(x)])
                if (
                    own.unknown
                    or x.shape != size
                    or not (x.is_contiguous() and fills_its_memory(x))
                    or own.by_column not in ((), size)
                ):
                    return Recipe(unknown=own.unknown or name)
                codes.append(own.code)
            elif (number := common_value(x) if isinstance(x, Tensor) else x) is not None:
                numbers.append(number)
                codes.append(real(number))
            elif (row := common_row(x.expand(size))) is not None:
                codes.append(by_column(row))
                columns = True
            else:
                return Recipe(unknown=name)
        if code == "{0}":
            return recipes[0]
        draws = tuple(dict(draw for own in recipes for draw in own.draws).items())
        is_scaled = name == "mul" or (name == "div" and codes[0] == recipes[0].code)
        deviation = None
        if is_scaled and numbers and numbers[0] and recipes[0].deviation is not None:
            deviation = recipes[0].deviation * numbers[0] ** (1 if name == "mul" else -1)
        reads_column = columns or any(own.by_column for own in recipes)
        return Recipe(code.format(*codes), draws, deviation, by_column=size if reads_column else ())

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, (name, in_place) = options or {}, name_of(operation)
        before = [x.clone() if in_place and isinstance(x, Tensor) and not self.is_random(x) else x for x in arguments]
        found = operation(*arguments, **options)
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return found
        read = before[1:2] if name == "copy" else before[1:] if name in ("fill", "zero") else before
        is_blank = name.endswith("_like") or name.startswith("new_")
        follows = not is_blank and any(isinstance(x, Tensor) and self.is_random(x) for x in tree_leaves(read))
        for x in tree_leaves(found):
            if not isinstance(x, Tensor):
                continue
            recipe = None
            if "empty" in name and x.is_floating_point():
                x.fill_(math.nan)
            elif torch.Tag.nondeterministic_seeded in operation.tags:
                numbers = before[1:] if in_place else before[:2] if name == "normal" else []
                recipe = self._noise(name, numbers)
            elif follows:
                is_plain = x.is_floating_point() and not options.keys() & {"alpha", "rounding_mode"}
                recipe = self._combined(name, read, tuple(x.shape)) if is_plain else Recipe(unknown=name)
            self._note(x, recipe, name)
        return found
