"""The kernels for processors that this machine may not have."""

import platform
import shutil

import pytest
from conftest import ROOT, compile_flags, run

KERNELS = ROOT / "include/attnpos/precompiled/set.cpp"
SET = ["-DATTNPOS_KERNELS", "-DATTNPOS_VECTOR_BYTES=16", "-DATTNPOS_VECTOR_WIDTHS=16"]
SUITES = ["support/compare", "support/scenario", "support/cases", "encodings/every_encoding_test", "ops/ops_test"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is no x86-64 machine")
@pytest.mark.parametrize("flag", ["-march=skylake-avx512", "-march=haswell", "-mavx", "-mno-sse3"])
def test_the_kernels_compile(flag):
    run(
        "g++", *compile_flags(), flag, *SET, "-DATTNPOS_SCALAR=float", "-DATTNPOS_ENTRY=entry", "-fsyntax-only", KERNELS
    )


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="it needs g++-aarch64-linux-gnu and qemu-user",
)
def test_the_suites_pass_with_neon_under_emulation(tmp_path):
    compiler = ["aarch64-linux-gnu-g++", *compile_flags(), "-I", ROOT / "tests", *SET]
    for scalar in ("float", "double"):
        own = [f"-DATTNPOS_SCALAR={scalar}", f"-DATTNPOS_ENTRY={scalar}_16", f"-DATTNPOS_ENTRIES={scalar}_"]
        for file, flag in (("set", "-O2"), ("dispatch", "-O2"), ("library", f"-DATTNPOS_LIBRARY_OF=Cpu<{scalar}>")):
            run(*compiler, *own, flag, "-c", KERNELS.with_stem(file), "-o", tmp_path / f"{file}_{scalar}.o")
    (tmp_path / "main.cpp").write_text(
        "#define BOOST_TEST_MODULE neon\n#include <boost/test/included/unit_test.hpp>\n#include <Eigen/Core>\n"
        "#ifndef EIGEN_VECTORIZE_NEON\n#error no NEON\n#endif\n"
    )
    oracle = [ROOT / f"tests/support/{name}.cpp" for name in ("formulas", "more_formulas", "oracle")]
    run(*compiler, "-O1", "-c", *oracle, cwd=tmp_path)
    sources = [ROOT / f"tests/{name}.cpp" for name in SUITES]
    run(*compiler, "-static", "main.cpp", *sources, *tmp_path.glob("*.o"), cwd=tmp_path)
    assert "No errors detected" in run("qemu-aarch64", tmp_path / "a.out").stderr
