"""Traces a module at many sizes and options, to find those that its C++ can leave open."""

import contextlib
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

from attnpos.export.formulas import Formula, Values, fit
from attnpos.export.modules import SIZES, UserModule
from attnpos.export.text import HOLE, RESERVED, ExportError
from attnpos.export.tracing import Call, Pieces, trace

PLAIN = Call()
LONG = 4099  # tokens, beyond the usual thresholds
SHORT = 6
LARGEST = {"width": 1536, "heads": 64, "head_size": 256, "trained_length": 65536}


class General(NamedTuple):
    pieces: Pieces  # at the given values
    formulas: list[Formula]  # for their holes, in order
    free: list[str]  # the sizes and options that the formulas may read; the others are fixed
    is_tied: bool  # the width must be that of all heads together


def shape_of(piece: str) -> str:
    return HOLE.sub("\x02", piece)


def differing(a: Pieces, b: Pieces) -> set[str]:
    return {name for name, x, y in zip(Pieces._fields, a, b, strict=True) if shape_of(x) != shape_of(y)}


def numbers_in(piece: str) -> list[float]:
    return [int(x) if x.lstrip("-").isdigit() else float(x) for x in HOLE.findall(piece)]


def other_values(name: str, value: Any, taken: set[Any]) -> list[Any]:
    """Small, odd and large ones. Two sizes that are equal could pass for each other."""
    if isinstance(value, float):
        return [x * (value or 1) for x in (0.37, 1.7, 0.011, 53.0, -1.3)]
    tries = [2 * value, 3 * value, 5 * value, value + 1, 2, 3, 6, LARGEST.get(name, 16 * value)]
    return [x for x in dict.fromkeys(tries) if x not in taken and x <= max(LARGEST.get(name, 16 * value), 2 * value)]


class Prober:
    def __init__(self, user: UserModule, base: Mapping[str, Any]) -> None:
        self.user, self.base = user, base
        self.pieces = trace(user, base, PLAIN)
        self.is_tied = False
        if self.quietly(base, Call(times=2)) != self.pieces:
            raise ExportError(
                "the module gives other numbers each time. Its random values must come from torch, in the "
                "constructor, and go into a parameter or a buffer; `forward` may keep no state, and read no value by "
                "`tolist` or `numpy`"
            )
        lengths = (7, max(LONG, min(8 * base["trained_length"], LARGEST["trained_length"]) + 1))
        if any(self.attempt({}, Call(tokens=tokens)) != self.pieces for tokens in lengths):
            raise ExportError(
                "`forward` depends on the number of tokens, which changes with the batch and the cache. A rule has "
                "pair.offset, pair.query and pair.key, and the constructor may name trained_length"
            )
        if self.attempt({}, Call(batch=3)) != self.pieces:
            raise ExportError("`forward` depends on the number of sequences, which changes from batch to batch")
        if self.attempt({}, Call(training=False)) != self.pieces:
            raise ExportError("`forward` depends on `training`, but an encoding is the same in training and in tests")
        fits = base["width"] == base["heads"] * base["head_size"]
        self.is_tied = fits and self.attempt({"width": 2 * base["width"]}) is None

    def quietly(self, values: Mapping[str, Any], call: Call) -> Pieces:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return trace(self.user, values, call)

    def attempt(self, changes: Mapping[str, Any], call: Call = PLAIN) -> Pieces | None:
        """None if the module refuses those values."""
        values = {**self.base, **changes}
        if self.is_tied:
            values["width"] = values["heads"] * values["head_size"]
        try:
            return self.quietly(values, call)
        except Exception:
            return None

    def is_variable(self, name: str) -> bool:
        if name in SIZES:
            return not (name == "width" and self.is_tied)
        return type(self.base[name]) in (int, float) and name.isascii() and not RESERVED.fullmatch(name)

    def points_along(self, name: str) -> list[tuple[Any, Pieces]]:
        """None at all if the code changes with it, or if too few values could be tried."""
        taken = {self.base[name], *(self.base[x] for x in SIZES[:3] if name in SIZES[:3])}
        values = other_values(name, self.base[name], taken)
        if name == "trained_length" and name not in self.user.arguments:
            return [(x, self.pieces) for x in values]
        points = [(x, pieces) for x in values if (pieces := self.attempt({name: x})) is not None]
        for value, pieces in points:
            # A short axis may let the same operations be arranged in a simpler way.
            if differing(pieces, self.pieces) - ({"hooks"} if isinstance(value, int) and value <= SHORT else set()):
                return []
        if sum(not differing(x, self.pieces) for _, x in points) < 3:
            return []
        # Modules often single these out. They also simplify constants and shapes, so only the branches are compared.
        for value in (1,) if name == "heads" else () if name in SIZES else (0, -1, 1):
            if (pieces := self.attempt({name: (special := type(self.base[name])(value))})) is None:
                continue
            if differing(pieces, self.pieces) & {"rules", "rule_types", "operations"}:
                return []
            points += [(special, pieces)] * (value < 1)
        return points

    def generalised(self) -> General:
        along = {name: points for name in self.base if self.is_variable(name) and (points := self.points_along(name))}
        while True:
            changes = [({name: value}, pieces) for name, points in along.items() for value, pieces in points]
            together = [
                {name: points[(n + turn) % 2][0] for n, (name, points) in enumerate(along.items())} for turn in (0, 1)
            ]
            joint = [(each, pieces) for each in together if (pieces := self.attempt(each)) is not None]
            if any(differing(pieces, self.pieces) - {"hooks"} for _, pieces in joint):
                along.popitem()
                continue
            base: Values = {name: self.base[name] for name in along}
            found = []
            for n, piece in enumerate(self.pieces):
                alike = [
                    ({**base, **at}, x[n])
                    for at, x in [({}, self.pieces), *changes, *joint]
                    if shape_of(x[n]) == shape_of(piece)
                ]
                for numbers in zip(*(numbers_in(x) for _, x in alike), strict=True):
                    found.append(fit([(at, number) for (at, _), number in zip(alike, numbers, strict=True)]))
            unclear = set().union(*(x for x in found if not isinstance(x, Formula)))
            if not unclear:
                return General(self.pieces, [x for x in found if isinstance(x, Formula)], list(along), self.is_tied)
            along = {name: points for name, points in along.items() if name not in unclear}
