"""The code in the README and in docs/ compiles and runs, their links lead somewhere, and they name all that is public.

Their Python runs in python/tests, and their CMake in test_host_projects.py.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, cached, compile_flags, precompiled, run, striped_images

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="cpp"):
    return re.findall(rf"^```{language}\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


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
    (tmp_path / "page.cpp").write_text(program(ROOT / "docs/guide.md"))
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused"]
    run("g++", "-isystem", eigen_5, "-march=native", *compile_flags(), *warnings, "page.cpp", cwd=tmp_path)
    run(tmp_path / "a.out", cwd=tmp_path)


def test_every_block_is_of_a_kind_that_is_tested():
    kinds = {
        (kind, page.name) for page in PAGES for kind in re.findall(r"^```(.*)$", page.read_text(), re.MULTILINE)[::2]
    }
    assert {pair for pair in kinds if pair[0] not in ("cpp", "sh")} == {
        ("python", "README.md"),
        ("python", "pytorch.md"),
        ("python", "transformers.md"),
        ("cmake", "README.md"),
        ("cuda", "kernel.md"),
        ("text", "internals.md"),  # a drawing
    }


def test_the_cuda_code_compiles(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    (tmp_path / "page.cu").write_text("".join(blocks(ROOT / "docs/kernel.md", "cuda")))
    flags = ["-arch=sm_80", "-DEIGEN_NO_CUDA", "-DATTNPOS_KERNELS", "-DATTNPOS_PRECOMPILED_CUDA"]
    run("nvcc", *compile_flags(), *flags, "-c", "page.cu", cwd=tmp_path)


def test_the_commands_run_at_the_size_of_the_smoke_preset(tmp_path):
    """Those of the scripts themselves are in test_release.py."""
    (tmp_path / "fading.hpp").write_text("".join(blocks(ROOT / "docs/writing-an-encoding.md")[:2]))
    (tmp_path / "fading.py").write_text(blocks(ROOT / "docs/pytorch.md", "python")[0])
    shutil.copy(ROOT / "examples/custom_task/last_vowel.hpp", tmp_path)
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines)
    assert {words[0] for words in commands} == {"examples/run", "tests/run"}
    for script, *words in commands:
        if script == "tests/run":
            continue
        if "--preset" in words:
            assert words.pop(words.index("--preset") + 1) in run(BUILD / "bin" / words[0], "--help").stdout
            words.remove("--preset")
        if "--model" not in words:
            words += ["--preset", "smoke", "--no-report"]
        if words[0] == "vit":
            words += ["--data", striped_images(tmp_path / "images")]
        assert run(BUILD / "bin" / words[0], *words[1:], cwd=tmp_path).stdout


def test_the_reference_has_every_public_name():
    headers = ["attnpos", "io", "io/tokenizer", "kernel"]
    flags = ["-Xclang", "-ast-list", "-fsyntax-only", "-x", "c++", "-"]
    if (thrust := Path(cached("ATTNPOS_THRUST_INCLUDE"))).is_dir():
        headers += ["kernel/cuda", "backend/cuda"]
        flags += [
            "-iquote",
            ROOT / "tests/emulation",
            "-isystem",
            thrust,
            "-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP",
        ]
    source = "".join(f"#include <attnpos/{header}.hpp>\n" for header in headers)
    listed = run("clang++", *compile_flags(), *flags, input=source).stdout
    names = set(re.findall(r"^attnpos(?:::(?:io|kernel|init))?::(?!detail)(\w+)$", listed, re.MULTILINE))
    pages = [ROOT / f"docs/{name}.md" for name in ("reference", "encodings", "writing-an-encoding", "kernel")]
    code = " ".join(piece for page in pages for piece in page.read_text().split("`")[1::2])
    # Clang also lists the parameters of alias templates, and inline namespaces.
    not_names = {"Element", "Encodings", "First", "GateSource", "Kinds", "Rule", "T", "generic", "sse2"}
    assert len(names) > 250 and not names - set(re.findall(r"\w+", code)) - not_names


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file
