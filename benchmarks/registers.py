"""Compiles the tile kernel for sm_80 and sm_90, and prints each form's registers and bytes of spill stores."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KERNEL = re.compile(
    r"run_block<.*?(Forward|Backward)Tiles<.*?BoundRule<(?:\w+::)*(\w+), \w+(.*?)>, (\d+)>"
    r".*?for '(sm_\d+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers",
    re.DOTALL,
)


def report(architecture: str, sizes: list[int]) -> str:
    """What ptxas says, with readable names."""
    flags = ["-std=c++20", "-O3", f"-arch={architecture}", "-Xptxas", "-v", "-DEIGEN_NO_CUDA", "-DATTNPOS_KERNELS"]
    flags += [f"-DATTNPOS_TILE_SIZES={sum(set(sizes))}", f"-I{ROOT}/include", "-isystem", "/usr/include/eigen3"]
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CUDACXX", "nvcc"), *flags, "-cubin", str(ROOT / "cmake/cuda/tiles.cu")]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"error: nvcc failed:\n{done.stderr}")
    return subprocess.run(["c++filt"], input=done.stderr, capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run registers", description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", help="of 32, 64 and 128 [all]")
    sizes = parser.parse_args().sizes or [32, 64, 128]
    if not set(sizes) <= {32, 64, 128}:
        parser.error(f"the sizes are 32, 64 and 128, got {sizes}")
    for architecture in ("sm_80", "sm_90"):
        entries = report(architecture, sizes).split("Compiling entry function")
        found = [match.groups() for entry in entries if (match := KERNEL.search(entry))]
        if not found:
            sys.exit("error: ptxas named no tile kernel")
        for direction, rule, inputs, size, target, spilled, registers in sorted(found):
            name = rule + " + a product" * inputs.endswith(")3")
            print(f"{target} {direction:9}{name:28}{size:>4}{registers:>5} registers{spilled:>6} bytes spilled")


if __name__ == "__main__":
    main()
