import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNPOS_BUILD_DIR", ROOT / "build"))


def cached(name):
    """A value from the CMake cache."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(name + ":"))


def compile_flags():
    eigen = Path(cached("Eigen3_DIR")).parents[2] / "include/eigen3"
    return ["-std=c++20", "-I", ROOT / "include", "-isystem", os.environ.get("ATTNPOS_EIGEN_INCLUDE", eigen)]


def run(*command, ok=True, env=None, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert (done.returncode == 0) == ok, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def smoke(name, out, *flags):
    return [BUILD / "bin" / name, "--preset", "smoke", "--out", out, *flags]


def results(out):
    return json.loads((out / "results.json").read_text())["runs"]


def metrics_lines(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
