"""Compiles the tile kernel on sm_90 for some encodings, and prints what each takes, with no GPU."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Form(NamedTuple):
    rule: str = ""
    size: int = 64
    bits: str = "0"
    element: str = "kernel::BFloat16"


COPE = "CountedTableRule, true, InputKind::query_curve"
# "far" is the launch that takes CoPE's saturated tiles, and "general" the form that takes dropout and look-ups.
FORMS = {
    "none": Form(),
    "none-128": Form(size=128),
    "none-256": Form(size=256, bits="general_form"),
    "none-general": Form(bits="general_form"),
    "none-float": Form(bits="general_form", element="float"),
    "far": Form(bits="far_form"),
    "far-128": Form(size=128, bits="far_form"),
    "far-general": Form(bits="far_form | general_form"),
    "far-float": Form(bits="far_form | general_form", element="float"),
    "cope": Form(COPE),
    "alibi": Form("AlibiRule, false, InputKind::per_head"),
    "soft-cap": Form("SoftCapRule, false"),
    "stick-breaking": Form("StickBreakingRule, true"),
    "forgetting": Form("SpanSumRule, true, InputKind::per_key"),
}
KERNEL = re.compile(
    r"entry function '_Z\d+(\w+ward)ILi(\d+)ELi(\d+)E.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL
)
REGISTERS, SHARED_BYTES = 2**16, 227 * 1024  # of an H100's multiprocessor


def report(name: str, folder: Path) -> str:
    rule, size, bits, element = FORMS[name]
    source = f"#define TYPE {element}\n#define SIZE {size}\n#define FORM ({bits})\n"
    source += f"#define RULE {rule}\n" if rule else ""
    flags = [
        "-std=c++20",
        "-O3",
        "-arch=sm_90",
        "-Xptxas",
        "-v",
        "-DEIGEN_NO_CUDA",
        "-DATTNPOS_KERNELS",
        f"-I{ROOT}/include",
        "-isystem",
        "/usr/include/eigen3",
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".cu") as file:
        print(f'{source}#include "{ROOT}/benchmarks/gpu_code.cu"', file=file, flush=True)
        done = subprocess.run(
            [os.environ.get("CUDACXX", "nvcc"), *flags, "-cubin", file.name, "-o", folder / f"{name}.cubin"],
            capture_output=True,
            text=True,
        )
    if done.returncode != 0 or len(found := KERNEL.findall(done.stderr)) != 2:
        sys.exit(f"error: nvcc failed:\n{done.stderr}")
    lines = []
    for direction, *numbers in sorted(found, reverse=True):
        threads, shared, spilled, registers = map(int, numbers)
        warps = min(REGISTERS // (threads * -(-registers // 8) * 8), SHARED_BYTES // shared) * threads // 32
        lines.append(f"{name:16}{direction:10}{registers:>10}{spilled:>15}{shared / 1024:>12.0f}{warps:>7}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run gpu-code", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leaves NAME.cubin there")
    parser.add_argument("--only", nargs="+", choices=FORMS, default=FORMS, metavar="NAME")
    arguments = parser.parse_args()
    print(f"{'':26}{'registers':>10}{'bytes spilled':>15}{'shared KiB':>12}{'warps':>7}")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        print("\n".join(pool.map(lambda name: report(name, folder), arguments.only)))


if __name__ == "__main__":
    main()
