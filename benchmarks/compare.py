"""Times attnpos beside PyTorch."""

import argparse
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from contest import Contest
from suites import SUITES


def show(result: dict[str, Any]) -> None:
    peak = "".join(f"; the machine's peak is {rate} {unit}" for unit, rate in result.get("peak", {}).items())
    print(result["case"] + peak.replace("_", " "))
    first = next(iter(result["ms"].values()))
    for form, ms in result["ms"].items():
        share = f"{result['share_of_peak'][form]:7.0%} of peak" if peak else ""
        print(f"  {form:24}{ms:10.1f} ms{ms / first:8.2f} x{result['mb'][form]:7} MB{share}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 100), metavar="N", default=5, help="turns for each form [5]"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="just the cases with this in their name")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = [case for case in SUITES[arguments.suite] if arguments.only in case.name]
    if not cases:
        parser.error(f"no case has {arguments.only!r} in its name: {[case.name for case in SUITES[arguments.suite]]}")

    print(f"On {arguments.device}, with PyTorch {version('torch')}: median time, and peak memory above idle")
    contest = Contest(arguments.programs, arguments.device, arguments.rounds)
    results = []
    for case in cases:
        results.append(contest.measure(case))
        show(results[-1])
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
