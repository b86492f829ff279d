"""Times this checkout beside an earlier commit, in turns, on the cases of side_by_side.cpp."""

import argparse
import os
import subprocess
from functools import partial
from pathlib import Path

from timing import median_milliseconds

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path) -> None:
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def build(source: Path, folder: Path) -> Path:
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release")
    run("cmake", "--build", folder, "--target", "attnpos_kernels_float")
    flags = [
        "-std=c++20",
        "-O2",
        "-fopenmp",
        "-DATTNPOS_KERNELS",
        f"-I{source}/include",
        f"-I{source}/examples",
        "-isystem/usr/include/eigen3",
    ]
    run(
        os.environ.get("CXX", "c++"),
        *flags,
        ROOT / "benchmarks/side_by_side.cpp",
        folder / "libattnpos_kernels_float.a",
        "-o",
        folder / "cases",
    )
    return folder / "cases"


def case_milliseconds(program: Path, case: str) -> float:
    return float(subprocess.check_output([program, case]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run release", description=__doc__)
    parser.add_argument("commit", nargs="?", default="3ae1273")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=9)
    parser.add_argument("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    earlier = arguments.folder.resolve() / arguments.commit
    if not (earlier / "CMakeLists.txt").exists():
        earlier.mkdir(parents=True, exist_ok=True)
        run("git", "-C", ROOT, "archive", arguments.commit, "-o", earlier / "all.tar")
        run("tar", "-xf", earlier / "all.tar", "-C", earlier)
    programs = {"before": build(earlier, earlier / "build"), "now": build(ROOT, earlier.parent / "checkout")}
    print(f"{'':42}{arguments.commit:>10}{'now, ms':>10}{'ratio':>8}")
    for case in subprocess.check_output(programs["now"], text=True).splitlines():
        timers = {name: partial(case_milliseconds, program, case) for name, program in programs.items()}
        before, now = median_milliseconds(timers, arguments.rounds).values()
        print(f"{case:42}{before:10.3f}{now:10.3f}{now / before:8.2f}", flush=True)


if __name__ == "__main__":
    main()
