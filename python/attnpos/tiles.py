"""Counts the tiles that the kernel visits, to show how many keys it proves void."""

import contextlib
import contextvars
from collections.abc import Iterator

import torch
from torch import Tensor


class TileCount:
    """A tile is some queries of one head against 64 keys. Both passes count."""

    def __init__(self) -> None:
        self._by_device: dict[torch.device, Tensor] = {}  # kernel::TileCount

    def on(self, device: torch.device) -> Tensor:
        if device not in self._by_device:
            self._by_device[device] = torch.zeros(2, dtype=torch.int64, device=device)
        return self._by_device[device]

    @property
    def visited(self) -> int:
        return sum(int(both[0]) for both in self._by_device.values())

    @property
    def visible(self) -> int:
        """Those that the causal mask, the window and the padding leave."""
        return sum(int(both[1]) for both in self._by_device.values())

    @property
    def share(self) -> float:
        return self.visited / max(self.visible, 1)

    def __repr__(self) -> str:
        return f"TileCount(visited={self.visited}, visible={self.visible})"


current: contextvars.ContextVar[TileCount | None] = contextvars.ContextVar("tile_count", default=None)


@contextlib.contextmanager
def count_tiles() -> Iterator[TileCount]:
    """Gives the count of all calls of `attention` that this thread makes within it."""
    token = current.set(count := TileCount())
    try:
        yield count
    finally:
        current.reset(token)
