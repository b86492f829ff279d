"""What happens while a layer with an encoding runs, on each thread."""

import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Visit:
    outer: "Visit | None"
    used_encoding: bool = False
    rotations: list[tuple[Any, Any]] = field(default_factory=list)  # tensors before and after


class Thread(threading.local):
    visit: Visit | None = None


_thread = Thread()


def current() -> Visit | None:
    return _thread.visit


def begin() -> None:
    _thread.visit = Visit(outer=_thread.visit)


def end() -> Visit | None:
    visit = _thread.visit
    _thread.visit = None if visit is None else visit.outer
    return visit
