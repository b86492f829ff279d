"""The timing loop of every suite that Python drives."""

import statistics
import time
from collections.abc import Callable, Mapping

Timer = Callable[[], float]  # does its work once, and gives the milliseconds that it took


def timer(action: Callable[[], object]) -> Timer:
    def milliseconds() -> float:
        start = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - start)

    return milliseconds


def median_milliseconds(
    contestants: Mapping[str, Timer], rounds: int, least_ms: float = 0, pause_ms: float = 0
) -> dict[str, float]:
    """The contestants take turns, so that a busy moment hits them all. The caller has warmed them up.

    A turn repeats its call until it has taken `least_ms`. A pause before it lets other threads stop spinning.
    """
    turns: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, milliseconds in contestants.items():
            if pause_ms:
                time.sleep(pause_ms / 1000)
            calls = [milliseconds()]
            spent = calls[0]
            while spent < least_ms:
                calls.append(milliseconds())
                spent += calls[-1]
            turns[name].append(statistics.median(calls))
    return {name: statistics.median(each) for name, each in turns.items()}
