"""Compiles the tile kernel (causal, bfloat16, sm_90) for some encodings, and prints what each takes, with no GPU."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FORMS = {
    "none": "",
    "none-128": "",
    "alibi": "AlibiRule, false, InputKind::per_head",
    "soft-cap": "SoftCap, false",
    "cope": "CountedTableRule, true, InputKind::query_curve",
    "stick-breaking": "StickBreakingRule, true",
    "forgetting": "SpanSumRule, true, InputKind::per_key",
}
KERNEL = re.compile(
    r"entry function '_Z\d+(\w+ward)ILi(\d+)ELi(\d+)E.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL
)
REGISTERS, SHARED_BYTES = 2**16, 227 * 1024  # of an H100's multiprocessor


def report(name: str, folder: Path) -> str:
    source = f"#define SIZE {128 if name.endswith('128') else 64}\n" + f"#define RULE {FORMS[name]}\n" * bool(
        FORMS[name]
    )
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
    keep = parser.parse_args().keep
    print(f"{'':26}{'registers':>10}{'bytes spilled':>15}{'shared KiB':>12}{'warps':>7}")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        print("\n".join(pool.map(lambda name: report(name, folder), FORMS)))


if __name__ == "__main__":
    main()
