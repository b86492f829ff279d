"""Times CoPE forward + backward in attnpos and in PyTorch, in turns.

Each form runs in a process of its own, so that its memory can be told apart. A worker reads
FOLDER/inputs (floats: q, k, v and the output's gradient as [batch, tokens, heads, size], then the table)
and answers each line with a number: `time` in ms, `memory` in MB above its idle size, and `check`
after writing the output and the gradients of q, k, v and the table to FOLDER/outputs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FORMS = ["attnpos", "torch_eager", "torch_compiled", "torch_sdpa"]


class Case(NamedTuple):
    batch: int
    heads: int
    tokens: int
    size: int
    positions: int
    closed_gates: bool = False

    def __str__(self) -> str:
        shape = f"cope {self.batch}x{self.heads}x{self.tokens}x{self.size} p{self.positions}"
        return shape + (" closed gates" if self.closed_gates else "")


CASES = [
    Case(8, 4, 512, 64, 64),
    Case(8, 4, 512, 64, 513),
    Case(1, 4, 2048, 64, 64),
    Case(32, 4, 128, 16, 16),
    Case(8, 4, 512, 64, 64, closed_gates=True),
]


def write_inputs(case: Case, folder: Path) -> None:
    random = np.random.default_rng(1)
    x = random.standard_normal((4, case.batch, case.tokens, case.heads, case.size), np.float32)
    if case.closed_gates:  # scores around -8
        x[0] += (8 / case.size**0.5) ** 0.5
        x[1] -= (8 / case.size**0.5) ** 0.5
        scores = x[0].transpose(0, 2, 1, 3) @ x[1].transpose(0, 2, 3, 1) / case.size**0.5
        if not np.tril(1 / (1 + np.exp(-scores))).sum(-1).max() < case.positions - 1:
            sys.exit(f"error: {case}: the gates reach the cap")
    table = random.standard_normal(case.positions * case.size, np.float32)
    np.concatenate([x.ravel(), table]).tofile(folder / "inputs")


def ask(worker: subprocess.Popen[str], command: str) -> float:
    assert worker.stdin and worker.stdout
    print(command, file=worker.stdin, flush=True)
    answer = worker.stdout.readline()
    if not answer:
        sys.exit(f"error: a worker stopped: {worker.args!r}")
    return float(answer)


def check_agreement(case: Case, workers: dict[str, subprocess.Popen[str]], folder: Path) -> None:
    results = {}
    for form in FORMS[:3]:
        ask(workers[form], "check")
        count = case.batch * case.heads * case.tokens * case.size
        results[form] = np.split(np.fromfile(folder / "outputs", np.float32), [count * n for n in range(1, 5)])
    # CoPE's gradient jumps at whole positions, so rounding alone moves those of q and k.
    limits = {"output": 1e-4, "dq": 3e-2, "dk": 3e-2, "dv": 1e-4, "dtable": 1e-3}
    for form in FORMS[1:3]:
        for (name, limit), ours, theirs in zip(limits.items(), results["attnpos"], results[form], strict=True):
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            if not error < limit:
                sys.exit(f"error: {case}: {name} differs from {form} by {error:.2g}")


def measure(case: Case, program: str, device: str, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        write_inputs(case, Path(name))
        workers, memory = {}, {}
        for form in FORMS:
            peer = [sys.executable, str(Path(__file__).with_name("torch_worker.py")), form, device]
            command = [*([program] if form == "attnpos" else peer), name, *map(str, case[:5])]
            workers[form] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            ask(workers[form], "time")  # warms up, and compiles
            memory[form] = round(ask(workers[form], "memory"))
        check_agreement(case, workers, Path(name))

        times: dict[str, list[float]] = {form: [] for form in FORMS}
        for turn in range(1, rounds + 1):
            for form, worker in workers.items():
                time.sleep(0.25)  # until the last worker's threads have stopped spinning
                times[form].append(ask(worker, "time"))
                while sum(times[form]) < 300 * turn:  # short runs are repeated for about 0.3 s
                    times[form].append(ask(worker, "time"))
    return {"case": str(case), "ms": {form: round(statistics.median(times[form]), 2) for form in FORMS}, "mb": memory}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run attention", description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 100), metavar="N", default=5, help="turns for each form [5]"
    )
    parser.add_argument("--worker", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    print(f"Forward + backward on {arguments.device}, PyTorch {version('torch')}: median ms (peak MB above idle)")
    print(f"{'':36}" + "".join(f"{form:>18}" for form in FORMS))
    results = []
    for case in CASES:
        result = measure(case, arguments.worker, arguments.device, arguments.rounds)
        cells = (f"{result['ms'][form]:.1f} ({result['mb'][form]})" for form in FORMS)
        print(f"{case!s:36}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        results.append(result)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
