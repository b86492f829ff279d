"""Looks for slow corners on a CPU: times the Python package across types, passes, masks and drawn shapes."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from grid_cells import Cell, evenly_padded_cells, grid_cells, openvino_cells
from grid_generate import against_sdpa
from grid_inputs import flop
from grid_openvino import against_openvino
from grid_races import against_pytorch, against_unpadded
from grid_report import Result, has_words, print_report


@dataclass
class Entry:
    name: str
    race: Callable[[int], dict[str, float]]  # of the rounds
    cell: Cell | None = None

    def measure(self, rounds: int) -> dict[str, float]:
        with torch.set_grad_enabled(self.cell is not None and self.cell.training):
            return self.race(rounds)

    def result(self, ms: dict[str, float], peak_gigaflop: float) -> Result:
        if self.cell is None or self.cell.decoding:
            return Result(self.name, ms)
        return Result(self.name, ms, flop(self.cell) / 1e6 / ms["attnpos"] / peak_gigaflop)


def all_entries(seed: int, draws: int) -> list[Entry]:
    kinds = [
        ("cell", against_pytorch, grid_cells),
        ("padding", against_unpadded, evenly_padded_cells),
        ("openvino", against_openvino, openvino_cells),
    ]
    entries = [
        Entry(f"{kind} {cell.name}", partial(race, cell), cell)
        for kind, race, cells in kinds
        for cell in cells(seed, draws)
    ]
    return [*entries, Entry("generate SmolLM2-135M, a left-padded batch of 4", against_sdpa)]


def measure_peak(programs: Path) -> float:
    """In GFLOP/s of float32, on PyTorch's number of threads."""
    worker, threads = programs / "machine_worker", {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    return max(map(float, subprocess.check_output(worker, input="gigaflop\n" * 5, text=True, env=threads).split()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run grid", description=__doc__)
    count: dict[str, Any] = {"type": int, "choices": range(1, 1000), "metavar": "N"}
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="draws the shapes [0]")
    parser.add_argument("--draws", **count, default=1, help="small and large cells for each crossing [1]")
    parser.add_argument("--rounds", **count, default=7, help="turns for each contestant [7]")
    parser.add_argument("--top", **count, default=12, help="rows of each table of the worst [12]")
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help="just the names with all these words; a name starts with cell, padding, openvino or generate",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all results to this file")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    entries = [entry for entry in all_entries(arguments.seed, arguments.draws) if has_words(entry.name, arguments.only)]
    if not entries:
        parser.error(f"no name has all the words of {arguments.only!r}")

    threads = torch.get_num_threads()
    print(f"Seed {arguments.seed}, with PyTorch {torch.__version__} on {threads} threads", flush=True)
    peak_before = measure_peak(arguments.programs)
    times: list[dict[str, float]] = []
    for entry in entries:
        if sys.stderr.isatty():
            print(f"{len(times) + 1} of {len(entries)}", end="\r", file=sys.stderr)
        times.append(entry.measure(arguments.rounds))
    peak = max(peak_before, measure_peak(arguments.programs))  # one busy moment must not flatter every share
    results = [entry.result(ms, peak) for entry, ms in zip(entries, times, strict=True)]

    print("Times are median ms. A shape is batch x heads/key heads x queries:keys x size.")
    print(f"Shares are of the peak in float32, {peak:.0f} GFLOP/s, which products in bfloat16 may exceed.")
    print_report(results, arguments.top)
    if arguments.json:
        settings = {"seed": arguments.seed, "threads": threads, "peak_gigaflop_per_second": peak}
        arguments.json.write_text(json.dumps(settings | {"results": list(map(asdict, results))}, indent=2) + "\n")


if __name__ == "__main__":
    main()
