"""Finds how the numbers in a module's C++ follow its sizes and options, from traces with several values of each."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

Values = Mapping[str, float]


class Formula(NamedTuple):
    code: str  # with {name} for each variable
    value: Callable[[Values], float]


def rounded(x: float) -> Iterator[float]:
    """With ever more digits."""
    return iter(dict.fromkeys(float(f"{x:.{digits}g}") for digits in (3, 6, 12, 17)))


def real_variable(name: str, base: Values) -> str:
    return f"static_cast<double>({{{name}}})" if isinstance(base[name], int) else f"{{{name}}}"


def sum_of(slopes: Values, start: float, codes: Mapping[str, str]) -> Formula:
    terms = [codes[name] if slope == 1 else f"{slope} * {codes[name]}" for name, slope in slopes.items()]
    code = " + ".join([*terms, *[str(start)] * (start != 0)]).replace("+ -", "- ")
    return Formula(code, lambda at: start + sum(slope * at[name] for name, slope in slopes.items()))


def product_at(powers: Values, at: Values) -> float:
    return math.prod(float(at[name]) ** power for name, power in powers.items())


def whole_formulas(first: float, base: Values, slopes: Values) -> Iterator[Formula]:
    if not all(isinstance(base[name], int) for name in slopes):
        return
    codes, whole = {name: f"{{{name}}}" for name in slopes}, {name: round(x) for name, x in slopes.items()}
    yield sum_of(whole, round(first - sum(x * base[name] for name, x in whole.items())), codes)
    for outside in [[], *([x for x in slopes if x != name] for name in slopes if len(slopes) > 1)]:
        inside = [name for name in slopes if name not in outside]
        for divisor, factor in itertools.product(range(1, 17), range(1, 65)):
            if divisor == 1 or factor < 4:
                yield whole_product(first, base, outside, inside, factor, divisor)


def whole_product(
    first: float, base: Values, outside: list[str], inside: list[str], factor: int, divisor: int
) -> Formula:
    """outside * (factor * inside / divisor + start), with the start that the base asks for."""

    def product(names: list[str], at: Values) -> float:
        return math.prod(at[name] for name in names)

    start = round(first / (product(outside, base) or 1) - factor * product(inside, base) // divisor)
    code = (
        f"{factor} * " * (factor > 1) + " * ".join(f"{{{name}}}" for name in inside) + f" / {divisor}" * (divisor > 1)
    )
    code += f" {'-' if start < 0 else '+'} {abs(start)}" * (start != 0)
    return Formula(
        " * ".join([*(f"{{{name}}}" for name in outside), f"({code})" if outside else code]),
        lambda at: product(outside, at) * (factor * product(inside, at) // divisor + start),
    )


def real_formulas(first: float, base: Values, slopes: Values, powers: Values | None) -> Iterator[Formula]:
    codes = {name: real_variable(name, base) for name in slopes}
    if powers is not None:
        forms = {1: "{}", 0.5: "std::sqrt({})"}
        pieces = [
            (" * " if power > 0 else " / ") + forms.get(abs(power), f"std::pow({{}}, {abs(power)})").format(codes[name])
            for name, power in powers.items()
        ]
        for factor in rounded(first / product_at(powers, base)):
            code = (repr(factor) + "".join(pieces)).removeprefix("1.0 * ")
            yield Formula(code, lambda at, f=factor: f * product_at(powers, at))  # type: ignore[misc]
    for digits in (3, 6, 12, 17):
        own = {name: float(f"{x:.{digits}g}") for name, x in slopes.items()}
        start = first - sum(x * base[name] for name, x in own.items())
        for each in (0.0, *rounded(start)):
            yield sum_of(own, each, codes)


def powers_of(first: float, base: Values, moves: Mapping[str, tuple[float, float]]) -> Values | None:
    """In halves."""
    if first == 0 or any(
        base[name] == 0 or to / base[name] <= 0 or value / first <= 0 for name, (to, value) in moves.items()
    ):
        return None
    return {
        name: round(2 * math.log(value / first) / math.log(to / base[name])) / 2 for name, (to, value) in moves.items()
    }


def fit(points: Sequence[tuple[Values, float]]) -> Formula | set[str]:
    """A formula that gives the number at all points, or else the variables that it depends on.

    The first point is the base, and there are points that differ from it in only one variable.
    """
    base, first = points[0]
    moves: dict[
        str, tuple[float, float]
    ] = {}  # for each variable that matters: its farthest value, and the number there
    for at, value in points:
        changed = [name for name in base if at[name] != base[name]]
        if len(changed) == 1 and value != first and abs(at[name := changed[0]]) >= abs(moves.get(name, (0, 0))[0]):
            moves[name] = at[name], value
    if all(value == first for _, value in points):
        return Formula(repr(first), lambda _: first)
    slopes = {name: (value - first) / (to - base[name]) for name, (to, value) in moves.items()}
    if isinstance(first, int):
        formulas, tolerances = list(whole_formulas(first, base, slopes)) if moves else [], [0.0]
    else:  # the second tolerance is for what went through a float
        formulas, tolerances = list(real_formulas(first, base, slopes, powers_of(first, base, moves))), [1e-13, 3e-7]
    for tolerance in tolerances:
        for formula in formulas:
            try:
                if all(abs(formula.value(at) - value) <= tolerance * abs(value) for at, value in points):
                    return formula
            except (ZeroDivisionError, OverflowError):
                continue
    return set(moves) or set(base)
