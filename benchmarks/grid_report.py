"""Prints the grid's worst cells, its other comparisons, and a summary."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from grid_cells import MASKS, PASSES, TYPES

SMALL_CALL_MS = 0.2  # of PyTorch; below that, a call's fixed cost is what counts


@dataclass
class Result:
    name: str
    ms: dict[str, float]  # by contestant; "attnpos" is ours with no encoding
    share_of_peak: float | None = None

    def ratio(self, ours: str, peer: str) -> float | None:
        return self.ms[ours] / self.ms[peer] if ours in self.ms and peer in self.ms else None


def has_words(name: str, text: str) -> bool:
    """Whole words, so that float16 does not select bfloat16."""
    return set(text.split()) <= set(name.split())


def named(results: Sequence[Result], text: str) -> list[Result]:
    return [result for result in results if has_words(result.name, text)]


def column(value: float | None, form: str = ".2f") -> str:
    return f"{'' if value is None else format(value, form):>10}"


def print_row(label: str, *columns: str) -> None:
    print((f"{label:78}" + "".join(f"{text:>10}" for text in columns)).rstrip())


def print_worst(title: str, results: Sequence[Result], contestants: Sequence[str], peer: str, top: int) -> None:
    if not results:
        return
    print()
    print_row(title, peer, *(heading for ours in contestants for heading in (ours, "ratio")), "of peak")
    worst_first = sorted(results, key=lambda each: -max(each.ratio(ours, peer) or 0 for ours in contestants))
    for result in worst_first[:top]:
        times = (column(result.ms.get(ours), ".3f") + column(result.ratio(ours, peer)) for ours in contestants)
        print_row(f"  {result.name}", column(result.ms[peer], ".3f"), *times, column(result.share_of_peak, ".0%"))


def print_summary_row(label: str, results: Sequence[Result], contestants: Sequence[str], peer: str) -> None:
    if not results:
        return
    columns = [str(len(results))]
    for ours in contestants:
        ratios = [ratio for result in results if (ratio := result.ratio(ours, peer)) is not None]
        columns += [column(max(ratios)), column(statistics.geometric_mean(ratios))] if ratios else ["", ""]
    print_row(f"  {label}", *columns)


def print_report(results: Sequence[Result], top: int) -> None:
    both, plain = ("attnpos", "CoPE"), ("attnpos",)
    cells = named(results, "cell")
    larger = [cell for cell in cells if cell.ms["PyTorch"] >= SMALL_CALL_MS]
    smaller = [cell for cell in cells if cell.ms["PyTorch"] < SMALL_CALL_MS]
    bfloat16_training = named(cells, "bfloat16 training")
    padding, generate = named(results, "padding"), named(results, "generate")

    print_worst(f"The worst cells where PyTorch takes {SMALL_CALL_MS} ms or more", larger, both, "PyTorch", top)
    print_worst("The worst of the smaller calls", smaller, both, "PyTorch", top)
    print_worst("bfloat16 over our float32, in training", bfloat16_training, plain, "float32", top)
    print_worst("The forward pass over OpenVINO's", named(results, "openvino"), plain, "OpenVINO", top)
    print_worst("Padded over unpadded", padding, plain, "unpadded", top)
    print_worst("Greedy generation", [result for result in generate if result.ms], plain, "sdpa", top)

    print()
    print_row("Summary: the worst ratio, and the geometric mean", "cells", "worst", "mean", "CoPE", "mean")
    print_summary_row(f"Over PyTorch, where it takes {SMALL_CALL_MS} ms or more", larger, both, "PyTorch")
    for word in (*TYPES, *PASSES, *MASKS):
        print_summary_row(f"  {'no mask' if word == 'none' else word}", named(larger, word), both, "PyTorch")
    print_summary_row("Over PyTorch, in smaller calls", smaller, both, "PyTorch")
    print_summary_row("bfloat16 over our float32, in training", bfloat16_training, plain, "float32")
    for scale in ("small", "large"):
        print_summary_row(f"  {scale}", named(bfloat16_training, scale), plain, "float32")
    for dtype in TYPES:
        forward = named(results, f"openvino {dtype}")
        print_summary_row(f"The forward pass in {dtype} over OpenVINO's", forward, plain, "OpenVINO")
    print_summary_row("Padded over unpadded, with the same real tokens", padding, plain, "unpadded")
    for pass_name in PASSES:
        print_summary_row(f"  {pass_name}", named(padding, pass_name), plain, "unpadded")
    for result in generate:
        print_summary_row("generate over sdpa" + ("" if result.ms else ": SKIPPED"), [result], plain, "sdpa")
