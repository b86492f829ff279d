"""What happens while a layer with an encoding runs, on each thread."""

import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Visit:
    used_encoding: bool = False
    rotations: list[tuple[Any, Any]] = field(default_factory=list)  # tensors before and after


class Thread(threading.local):
    def __init__(self) -> None:
        self.visits: list[Visit] = []  # PyTorch 2.11's compiler can change a thread's list, but not its attributes


_thread = Thread()


def current() -> Visit | None:
    return _thread.visits[-1] if _thread.visits else None


def begin() -> None:
    _thread.visits.append(Visit())


def end() -> Visit | None:
    return _thread.visits.pop() if _thread.visits else None
