"""Times attnpos from a project outside it, built with CMake's defaults for a release. CXX chooses the compiler."""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from contest import Contest
from suites import USUAL, attention
from timing import median_milliseconds, timer

ROOT = Path(__file__).resolve().parents[1]


# A form is the host's program, how it calls, and the encoding. Each is compared with the first of its case.
CASES = [
    (
        attention("cope", USUAL, 64),
        [
            "tuned tape cope",
            "tuned eigen cope",
            "kernels eigen cope",
            "kernels tape cope",
            "plain eigen cope",
            "torch_sdpa",
        ],
    ),
    (attention("cope", (32, 4, 128, 16), 16), ["tuned tape cope", "kernels tape cope"]),
    (attention("cope", (1, 4, 2048, 64), 64), ["kernels tape none", "kernels tape cope"]),
]


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"error: {command[0]} failed:\n{done.stdout}{done.stderr}")


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run("cmake", "-S", ROOT / "benchmarks/host", "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release")
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))


def rebuild(folder: Path, target: str) -> None:
    (made,) = (folder / f"CMakeFiles/{target}.dir").glob("**/*.o")
    made.unlink()
    run("cmake", "--build", folder, "--target", target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run host", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 100), metavar="N", default=9, help="turns for each form [9]"
    )
    parser.add_argument("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve() / Path(os.environ.get("CXX", "c++")).name
    build(folder)

    for case, forms in CASES:
        limits = {name: case.limits[name] for name in ("output", "dq")}
        result = Contest(folder, "host", arguments.rounds).measure(replace(case, forms=forms, limits=limits))
        print(case.name)
        for form, ms in result["ms"].items():
            print(f"  {form:20}{ms:10.1f} ms{ms / result['ms'][forms[0]]:8.2f} x", flush=True)

    times = median_milliseconds({"rebuild": timer(lambda: rebuild(folder, "first_example"))}, rounds=3)
    print(f"rebuilding the first example: {times['rebuild'] / 1000:.1f} s")


if __name__ == "__main__":
    main()
