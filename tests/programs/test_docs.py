"""The C++ in the README and in docs/ compiles and runs, and their links lead somewhere."""

import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, compile_flags, precompiled, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)


def program(page):
    """A page's blocks, in order, as one program: types and includes outside main, statements inside."""
    outside = ["#include <attnpos/attnpos.hpp>", "#include <iostream>", "using namespace attnpos;"]
    inside = []
    for block in blocks(page):
        for line in block.splitlines():
            is_declaration = re.search(r"^struct ", block, re.MULTILINE) or line.startswith(
                ("#include", "using namespace")
            )
            (outside if is_declaration else inside).append(line)
    return "\n".join([*outside, "int main() {", *inside, "}"])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.cpp").write_text(program(page))
    flags, libraries = precompiled()
    run(
        "g++",
        *compile_flags(),
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unused",
        *flags,
        "page.cpp",
        *libraries,
        "-lpcre2-8",
        cwd=tmp_path,
    )
    run(tmp_path / "a.out", cwd=tmp_path)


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


def test_the_guide_runs_from_the_headers_alone_with_eigen_5(tmp_path, eigen_5):
    """Its decoder must learn a text, or the program fails."""
    assert "EIGEN_MAJOR_VERSION 5" in (eigen_5 / "Eigen/Version").read_text()
    (tmp_path / "page.cpp").write_text(program(ROOT / "docs/embedding.md"))
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused"]
    run("g++", "-isystem", eigen_5, "-march=native", *compile_flags(), *warnings, "page.cpp", cwd=tmp_path)
    run(tmp_path / "a.out", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert not [target for target in targets if not (page.parent / target).exists()]
