"""The C++ in the README and in docs/ compiles and runs, and their links lead somewhere."""

import re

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert not [target for target in targets if not (page.parent / target).exists()]
