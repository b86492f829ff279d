"""What happens while a layer with an encoding runs, on each thread."""

import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Visit:
    outer: "Visit | None"
    used_encoding: bool = False
    rotations: list[tuple[Any, Any]] = field(default_factory=list)  # tensors before and after


class Thread(threading.local):
    visit: Visit | None = None


_thread = Thread()
under_way: list[None] = []  # one for each visit on any thread. While there is none, a graph need not break to ask


def current() -> Visit | None:
    return _thread.visit


def begin() -> None:
    under_way.append(None)
    _thread.visit = Visit(outer=_thread.visit)


def end() -> Visit | None:
    if (visit := _thread.visit) is not None:
        under_way.pop()
        _thread.visit = visit.outer
    return visit
