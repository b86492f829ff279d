"""The programs in tests/released were written against earlier releases, and never change."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, compile_flags, precompiled, run

PROGRAM = ROOT / "tests/released/version_0_1.cpp"
FROZEN = {".cpp": "113178f35dafa37930c46deca14da5ecd9c46367", ".txt": "b9c2114f1b7482cbbfca718b2801c6129c586cda"}


def lines(text):
    pairs = [line.split("\t") for line in text.splitlines()]
    return [name for name, _ in pairs], [value if value.startswith("'") else float(value) for _, value in pairs]


def check_numbers(folder, flags, libraries=()):
    run("g++", *flags, *compile_flags(), "-Wall", "-Wextra", "-Werror", PROGRAM, *libraries, "-lpcre2-8", cwd=folder)
    names, values = lines(run(folder / "a.out", folder).stdout)
    wanted_names, wanted = lines(PROGRAM.with_suffix(".txt").read_text())
    assert names == wanted_names and len(names) > 150
    assert values == [x if isinstance(x, str) else pytest.approx(x, rel=1e-7, abs=1e-9) for x in wanted]


def test_the_program_and_its_numbers_are_unchanged():
    assert {ending: hashlib.sha1(PROGRAM.with_suffix(ending).read_bytes()).hexdigest() for ending in FROZEN} == FROZEN


def test_it_prints_the_same_numbers_with_the_precompiled_kernels(tmp_path):
    check_numbers(tmp_path, *precompiled())


def test_its_calls_of_mpi_compile():
    if not shutil.which("mpicxx"):
        pytest.skip("MPI is not installed")
    names = "const attnpos::Mpi mpi; return attnpos::mpi_ranks().count != attnpos::mpi_ranks(MPI_COMM_WORLD).count;"
    source = f"#include <attnpos/train/mpi.hpp>\nint main() {{ {names} }}"
    run("mpicxx", *compile_flags(), "-DOMPI_SKIP_MPICXX", "-fsyntax-only", "-x", "c++", "-", input=source)


@pytest.fixture
def eigen_5():
    """Debian has only Eigen 3.4, so it comes from conda-forge."""
    if given := os.environ.get("ATTNPOS_EIGEN5_INCLUDE"):
        return Path(given)
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "attnpos/eigen-5"
    if not (prefix / "include/eigen3/Eigen/Core").exists():
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if not conda:
            pytest.skip("Eigen 5 needs micromamba, mamba or conda, or its folder in ATTNPOS_EIGEN5_INCLUDE")
        run(conda, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "eigen=5")
    return prefix / "include/eigen3"


def test_it_prints_the_same_numbers_from_the_headers_alone_with_eigen_5(tmp_path, eigen_5):
    assert "EIGEN_MAJOR_VERSION 5" in (eigen_5 / "Eigen/Version").read_text()
    check_numbers(tmp_path, ["-isystem", eigen_5, "-march=native"])
