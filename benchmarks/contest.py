"""Times the forms of one computation in turns, after checking that they agree.

Each form is a worker process, so that its memory can be told apart. It gets a folder with `case.json` and
perhaps `inputs` (raw floats), and answers each line with a number: `time` in ms, `memory` in MB above its idle
size, and `check` after writing its results as raw floats to `outputs/NAME`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import median_milliseconds

Worker = subprocess.Popen[str]


@dataclass
class Case:
    name: str
    settings: dict[str, Any]  # "kind" is attention, training or decode
    forms: list[str]  # attnpos first, since it makes the weights; "@1" after a form gives it one thread
    limits: dict[str, float]  # on each output's relative error
    flop: float  # of the products that the definition needs: none for masked pairs or for computing again
    streamed_bytes: float = 0  # if memory is the limit
    inputs: Callable[[], np.ndarray[Any, Any]] = field(default=lambda: np.empty(0))


def ask(worker: Worker, command: str) -> float:
    assert worker.stdin and worker.stdout
    print(command, file=worker.stdin, flush=True)
    answer = worker.stdout.readline()
    if not answer:
        sys.exit(f"error: a worker stopped: {worker.args!r}")
    return float(answer)


def machine_rate(machine: Worker, limit: str) -> float:
    """The best of several, since the last worker's threads may still be spinning."""
    return max(ask(machine, limit) for _ in range(5))


def check_agreement(case: Case, workers: dict[str, Worker], folder: Path) -> None:
    def outputs(form: str) -> dict[str, np.ndarray[Any, Any]]:
        ask(workers[form], "check")
        return {name: np.fromfile(folder / "outputs" / name, np.float32) for name in case.limits}

    first, *others = [form for form in case.forms if not re.search("^torch_sdpa|_autocast$| none$", form)]
    ours = outputs(first)
    for form in others:  # those with the case's encoding
        for name, theirs in outputs(form).items():
            error = np.linalg.norm(ours[name] - theirs) / np.linalg.norm(theirs)
            if not error < case.limits[name]:
                sys.exit(f"error: {case.name}: {name} differs from {form} by {error:.2g}")


@dataclass
class Contest:
    programs: Path  # the folder of the C++ workers
    device: str  # cpu, cuda, or host: the CPU, with no measurement of its peak
    rounds: int

    def start(self, stack: ExitStack, command: list[Any], threads: str = "") -> Worker:
        environment = os.environ | ({"OMP_NUM_THREADS": threads} if threads else {})
        pipe = subprocess.PIPE
        return stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment))

    def start_form(self, stack: ExitStack, form: str, kind: str, folder: Path) -> Worker:
        name, _, threads = form.partition("@")
        if " " in name:  # a program of the host project, and its arguments
            program, *arguments = name.split()
            return self.start(stack, [self.programs / program, folder, *arguments])
        program = ("attention_worker" if kind == "attention" else "model_worker") + "-cuda" * (self.device == "cuda")
        peer = [
            sys.executable,
            Path(__file__).with_name("torch_worker.py"),
            folder,
            name,
            self.device.replace("host", "cpu"),
        ]
        return self.start(stack, [self.programs / program, folder] if name == "attnpos" else peer, threads)

    def measure(self, case: Case) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            folder = Path(name)
            (folder / "outputs").mkdir()
            (folder / "case.json").write_text(json.dumps(case.settings))
            case.inputs().astype(np.float32).tofile(folder / "inputs")
            workers, memory = {}, {}
            for form in case.forms:
                workers[form] = self.start_form(stack, form, case.settings["kind"], folder)
                ask(workers[form], "time")  # warms up, and compiles
                memory[form] = round(ask(workers[form], "memory"))
            check_agreement(case, workers, folder)

            machine = self.start(stack, [self.programs / "machine_worker"]) if self.device == "cpu" else None
            limit, amount = ("gigabytes", case.streamed_bytes) if case.streamed_bytes else ("gigaflop", case.flop)
            rates = [machine_rate(machine, limit)] if machine else []
            timers = {form: partial(ask, worker, "time") for form, worker in workers.items()}
            medians = median_milliseconds(timers, self.rounds, least_ms=300, pause_ms=200)
            rates += [machine_rate(machine, limit)] if machine else []
        result = {"case": case.name, "ms": {form: round(ms, 2) for form, ms in medians.items()}, "mb": memory}
        if not rates:
            return result
        shares = {form: round(amount / 1e6 / ms / max(rates), 3) for form, ms in medians.items()}
        return result | {"peak": {f"{limit}_per_second": round(max(rates), 1)}, "share_of_peak": shares}
