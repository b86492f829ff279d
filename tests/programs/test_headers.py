import functools
import re

import pytest
from conftest import ROOT, cached, compile_flags, run

INCLUDE = ROOT / "include"
FOLDERS = ["version.hpp", "core", "backend", "ops", "attention", "encodings", "models", "train", "io"]
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.glob("**/*.hpp"))
HOST_HEADERS = [header for header in HEADERS if not re.search("backend/cuda|mpi.hpp", header)]  # need toolkits
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

# What <windows.h>, <X11/Xlib.h>, <complex.h> and <termios.h> define.
# libstdc++ comes first: it cannot take min and max.
PLATFORM_MACROS = """
#include <Eigen/Core>
#include <bits/stdc++.h>
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#define near
#define far
#define small char
#define interface struct
#define IN
#define OUT
#define None 0L
#define Status int
#define Bool int
#define I 1
#define B0 0
"""

POLICY = """
#include <attnpos/attention/attention.hpp>
using namespace attnpos;
struct Mine {
  static constexpr std::string_view name = "mine";
  static constexpr Hooks hooks = Hooks::score_terms;
  template <class Backend>
  struct Layer {
    Layer(const Mine&, const EncodingScope<Backend>&) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>&) const { return {}; }
  };
};
Attention<Mine> attention({.width = 8});
static_assert(PositionEncoding<Mine, Cpu<float>> == FOLLOWS_THE_RULES);
"""


@pytest.fixture(scope="module")
def eigen_first(tmp_path_factory):
    """Precompiled Eigen, which is most of the time that a header takes."""
    header = tmp_path_factory.mktemp("precompiled") / "eigen.hpp"
    header.write_text("#include <Eigen/Core>\n")
    run("g++", *compile_flags(), "-x", "c++-header", header, "-o", f"{header}.gch")
    return ["-include", header]


def syntax(source, *flags, ok=True):
    return run("g++", *compile_flags(), *flags, "-fsyntax-only", "-x", "c++", "-", input=source, ok=ok)


def own_includes(header):
    return re.findall(r'#include "(attnpos/[^"]+)"', (INCLUDE / header).read_text())


@functools.cache
def reaches_eigen(header):
    return "<Eigen/Core>" in (INCLUDE / header).read_text() or any(map(reaches_eigen, own_includes(header)))


@pytest.mark.parametrize("header", HOST_HEADERS)
def test_a_header_compiles_alone(header, eigen_first):
    syntax(f"#include <{header}>\n", *WARNINGS, *(eigen_first if reaches_eigen(header) else []))


def test_a_folder_includes_only_from_those_above_it():
    def rank(header):
        return FOLDERS.index(header.split("/")[1])

    upward = [(h, used) for h in HEADERS if h.count("/") > 1 for used in own_includes(h) if rank(used) > rank(h)]
    assert not upward


def test_an_example_includes_only_from_itself_and_the_shared_folders_above_it():
    shared = ["common", "synthetic", "counting"]
    for path in (ROOT / "examples").glob("*/*.[ch]pp"):
        own = path.parent.name
        allowed = {"attnpos", own, *(shared[: shared.index(own)] if own in shared else shared)}
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= allowed, path


def test_examples_benchmarks_and_shipped_encodings_and_models_use_only_public_names():
    files = [path for folder in ("examples", "benchmarks") for path in (ROOT / folder).glob("**/*.[ch]pp")]
    files += (INCLUDE / "attnpos/encodings").iterdir()
    files += [INCLUDE / f"attnpos/models/{name}.hpp" for name in ("decoder", "generate", "vision_transformer")]
    assert len(files) > 80
    assert not [path for path in files if re.search(r"\bdetail(\b|_)", path.read_text())]


def test_the_version_is_cmakes():
    major, minor, patch = map(int, cached("CMAKE_PROJECT_VERSION").split("."))
    syntax(f"#include <attnpos/version.hpp>\nstatic_assert(ATTNPOS_VERSION == {major * 10000 + minor * 100 + patch});")


def test_two_files_with_every_header_and_other_instruction_sets_link(tmp_path):
    everything = "".join(f"#include <{header}>\n" for header in HOST_HEADERS)
    body = "attnpos::Attention<attnpos::ALiBi>({.width = 9})(Eigen::MatrixXf::Ones(3, 9)).sum()"
    (tmp_path / "a.cpp").write_text(f"{everything}float a() {{ return {body}; }}\n")
    (tmp_path / "b.cpp").write_text(f"{PLATFORM_MACROS}#include <attnpos/attnpos.hpp>\n")
    (tmp_path / "c.cpp").write_text(
        f"{everything}float a();\nint main() {{ return std::abs(a() - {body}) < 1e-4 ? 0 : 1; }}\n"
    )
    run("g++", *compile_flags(), "-c", "a.cpp", "b.cpp", cwd=tmp_path)
    run("g++", *compile_flags(), "-march=native", "a.o", "b.o", "c.cpp", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_policy_that_follows_the_rules_compiles(eigen_first):
    syntax(POLICY, "-DFOLLOWS_THE_RULES=true", "-DATTNPOS_PRECOMPILED", *eigen_first)


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("Terms<Backend> score_terms", "Terms<Backend> score_term", "score_terms(const ScoreInputs"),
        ("&) const { return", "&) { return", "score_terms(const ScoreInputs"),
        ("= Hooks::score_terms", "= Hooks::none", "score_terms(const ScoreInputs"),
        ("= Hooks::score_terms", "= Hooks::score_terms | Hooks::encode_heads", "encode_heads(const Tensor"),
        ("Hooks hooks", "Hooks hook", "Hooks hooks"),
    ],
)
def test_a_broken_policy_gives_one_short_error_that_names_the_hook(eigen_first, right, wrong, named):
    message = syntax(
        POLICY.replace(right, wrong), "-DFOLLOWS_THE_RULES=false", "-DATTNPOS_PRECOMPILED", *eigen_first, ok=False
    ).stderr
    (error,) = [line for line in message.splitlines() if "error" in line]
    assert named in error and len(message.splitlines()) < 20, message
