"""Pieces of C++. A number that may follow a size or an option is left as a hole, which `formulas.py` fills."""

import math
import re
import struct
from collections.abc import Iterable

import torch
from torch import Tensor

HOLE = re.compile("\x02(.*?)\x03")
# C++'s keywords that are none of Python's, and the names that an encoding has anyway.
RESERVED = re.compile(
    "alignas|alignof|asm|auto|bitand|bitor|bool|case|catch|char|compl|concept|const|constexpr|decltype|default|delete|"
    "do|double|enum|explicit|export|extern|false|float|friend|goto|inline|int|long|mutable|namespace|new|noexcept|"
    "nullptr|operator|private|protected|public|register|requires|short|signed|sizeof|static|struct|switch|template|"
    "this|throw|true|typedef|typeid|typename|union|unsigned|using|virtual|void|volatile|xor|"
    "errno|linux|unix|stdin|stdout|stderr|EOF|NULL|NAN|INFINITY|"  # macros
    "name|hooks|takes|settings|Layer|Rules|Backend|Index|Indices|Parameter|Tensor|Terms|Hooks|Positions|Settings"
)


class ExportError(Exception):
    """The module does something that cannot be carried over."""


def whole(n: int) -> str:
    return f"\x02{int(n)}\x03"


def real(x: float) -> str:
    return f"\x02{float(x)!r}\x03" if math.isfinite(x) else literal(x)


def shape(rows: int, cols: int) -> str:
    return f"{{{whole(rows)}, {whole(cols)}}}"


def literal(x: float) -> str:
    if math.isnan(x):
        return "std::numeric_limits<double>::quiet_NaN()"
    return "-" * (x < 0) + "std::numeric_limits<double>::infinity()" if math.isinf(x) else repr(x)


def quoted(text: str) -> str:
    plain = (chr(x) if 32 <= x < 127 and chr(x) not in '"\\?$' else f"\\{x:03o}" for x in text.encode())
    return '"' + "".join(plain) + '"'


def identifier(name: str, taken: Iterable[str] = (), ending: str = "") -> str:
    stem = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")
    stem = stem if stem[:1].isalpha() else "of_" + stem
    known = set(taken)
    tries = (f"{stem}{n or ''}{ending}" for n in range(len(known) + 2))
    return next(x for x in tries if x not in known and not RESERVED.fullmatch(x))


def numbers_of(x: Tensor) -> list[float]:
    """A float32 comes with the fewest digits that give it again, as its author wrote it."""
    found: list[float] = x.detach().flatten().double().tolist()
    if x.dtype != torch.float32:
        return found

    def shortest(number: float) -> float:
        tries = (float(f"{number:.{digits}g}") for digits in range(1, 10))
        return next((n for n in tries if abs(n) < 3.4e38 and struct.pack("f", n) == struct.pack("f", number)), number)

    return [shortest(number) for number in found]


def common_value(x: Tensor) -> float | None:
    """The number that all its entries have, if there is one."""
    first = x.detach().flatten()[:1]
    return numbers_of(first)[0] if x.numel() > 0 and bool((x == first[0]).all()) else None


def even_ends(x: Tensor) -> tuple[float, float] | None:
    """Its first and last entry, if the others lie evenly between them."""
    flat = x.detach().flatten()
    if len(flat) < 2 or not bool(flat.isfinite().all()):
        return None
    first, last = numbers_of(flat[[0, -1]])
    even = torch.linspace(first, last, len(flat), dtype=torch.float64)
    rounding = (
        2 * torch.finfo(x.dtype).eps * min(1, 1e-7 / torch.finfo(x.dtype).eps) if x.is_floating_point() else 1e-15
    )
    return (first, last) if bool(((even - flat).abs() <= rounding * max(abs(first), abs(last))).all()) else None


def listed(x: Tensor, index: str) -> str:
    """The entry of `x` at an index."""
    return f"std::data({{{', '.join(literal(n) for n in numbers_of(x))}}})[{index}]"
