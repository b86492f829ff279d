"""The kernels for processors that this machine may not have."""

import platform
import shutil

import pytest
from conftest import ROOT, compile_flags, run

KERNELS = ROOT / "cmake/precompiled/cpu.cpp"
SUITES = ["support/compare", "support/scenario", "support/cases", "encodings/every_encoding_test", "ops/ops_test"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is no x86-64 machine")
@pytest.mark.parametrize("flag", ["-march=skylake-avx512", "-march=haswell", "-mavx", "-DEIGEN_DONT_VECTORIZE"])
def test_the_kernels_compile(flag):
    run("g++", *compile_flags(), flag, "-DATTNPOS_SCALAR=float", "-fsyntax-only", KERNELS)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="it needs g++-aarch64-linux-gnu and qemu-user",
)
def test_the_suites_pass_with_neon_under_emulation(tmp_path):
    compiler = ["aarch64-linux-gnu-g++", *compile_flags(), "-I", ROOT / "tests", "-DATTNPOS_PRECOMPILED"]
    for scalar in ("float", "double"):
        run(*compiler, "-O2", f"-DATTNPOS_SCALAR={scalar}", "-c", KERNELS, "-o", tmp_path / f"{scalar}.o")
    (tmp_path / "main.cpp").write_text(
        "#define BOOST_TEST_MODULE neon\n#include <boost/test/included/unit_test.hpp>\n#include <Eigen/Core>\n"
        "#ifndef EIGEN_VECTORIZE_NEON\n#error no NEON\n#endif\n"
    )
    oracle = [ROOT / f"tests/support/{name}.cpp" for name in ("formulas", "more_formulas", "oracle")]
    run(*compiler, "-O1", "-c", *oracle, cwd=tmp_path)
    sources = [ROOT / f"tests/{name}.cpp" for name in SUITES]
    run(*compiler, "-static", "main.cpp", *sources, *tmp_path.glob("*.o"), cwd=tmp_path)
    assert "No errors detected" in run("qemu-aarch64", tmp_path / "a.out").stderr
