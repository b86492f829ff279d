import functools
import re

import pytest
from conftest import ROOT, cached, compile_flags, run

INCLUDE = ROOT / "include"
FOLDERS = [
    "version.hpp",
    "core",
    "kernel",
    "kernel.hpp",
    "backend",
    "ops",
    "attention",
    "encodings",
    "models",
    "train",
    "io",
    "precompiled",
]
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.glob("**/*.hpp"))
HOST_HEADERS = [header for header in HEADERS if not re.search("(backend|kernel)/cuda|mpi.hpp", header)]  # need toolkits
COMMON_HEADERS = [
    "attnpos/attention/heads.hpp",
    "attnpos/attention/encoding.hpp",
    "attnpos/ops/ops.hpp",
    "attnpos/kernel/cpu/operands.hpp",
    "attnpos/core/gradient.hpp",
    "Eigen/Core",
    "attnpos/core/error.hpp",
]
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
def precompiled(tmp_path_factory):
    """The flags that take a header from its precompiled form."""

    @functools.cache
    def flags(name, compiler="g++"):
        header = tmp_path_factory.mktemp("precompiled") / "first.hpp"
        header.write_text(f"#include <{name}>\n")
        options = ["-fpch-instantiate-templates"] if compiler == "clang++" else []
        run(compiler, *compile_flags(), *WARNINGS, *options, "-x", "c++-header", header, "-o", f"{header}.gch")
        # GCC 12 does not keep a header's diagnostic pragmas in its precompiled form.
        return ["-Winvalid-pch", "-Wno-ignored-attributes", "-include", header]

    return flags


def syntax(source, *flags, ok=True, compiler="g++"):
    return run(compiler, *compile_flags(), *flags, "-fsyntax-only", "-x", "c++", "-", input=source, ok=ok)


def own_includes(header):
    return re.findall(r'#include "(attnpos/[^"]+)"', (INCLUDE / header).read_text())


@functools.cache
def reaches(header, other):
    return f"<{other}>" in (INCLUDE / header).read_text() or any(
        used == other or reaches(used, other) for used in own_includes(header)
    )


@pytest.mark.parametrize("header", HOST_HEADERS)
def test_a_header_compiles_alone(header, precompiled):
    """What it includes anyway is precompiled, and Clang reads only as much of that as it needs."""
    common = next((other for other in COMMON_HEADERS if reaches(header, other)), None)
    syntax(f"#include <{header}>\n", *WARNINGS, *(precompiled(common, "clang++") if common else []), compiler="clang++")


def test_a_folder_includes_only_from_those_above_it():
    def rank(header):
        return FOLDERS.index(header.split("/")[1])

    upward = [(h, used) for h in HEADERS if h.count("/") > 1 for used in own_includes(h) if rank(used) > rank(h)]
    upward.remove(("attnpos/kernel/cuda.hpp", "attnpos/kernel.hpp"))  # the other of the kernel's two entries
    assert not upward


def test_the_kernel_includes_no_tape_tensor_parameter_layer_or_eigen():
    included = run("g++", "-std=c++20", "-I", INCLUDE, "-MM", INCLUDE / "attnpos/kernel.hpp").stdout
    beyond = {name for name in re.findall(r"include/attnpos/(\S+)\.hpp", included) if not name.startswith("kernel")}
    assert beyond == {"core/callback", "core/config", "core/error", "core/index", "core/view", "version"}


def test_an_example_includes_only_from_itself_and_the_shared_folders_above_it():
    shared = ["support", "common", "runner", "synthetic", "counting", "flip_flop", "selective_copy", "language_model"]
    shared += ["tasks", "pretrained"]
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
    run("g++", *compile_flags(), *WARNINGS, "-c", "a.cpp", "b.cpp", cwd=tmp_path)
    run("g++", *compile_flags(), "-march=native", "a.o", "b.o", "c.cpp", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_program_compiles_only_the_terms_that_it_uses(tmp_path, precompiled):
    source = "#include <attnpos/encodings/t5.hpp>\n"
    source += "auto y = attnpos::Attention<attnpos::T5Bias<>>({.width = 8})(Eigen::MatrixXf(1, 8));"
    flags = [*compile_flags(), *precompiled("attnpos/attention/attention.hpp")]
    run("g++", *flags, "-c", "-x", "c++", "-", "-o", tmp_path / "a.o", input=source)
    assert set(re.findall(r"(\w+Strips|SweepSite)<[^>]*>::", run("nm", "-C", tmp_path / "a.o").stdout)) - {
        "LeftoverStrips"
    } == {"RuleStrips"}


def test_a_policy_that_follows_the_rules_compiles(precompiled):
    syntax(POLICY, "-DFOLLOWS_THE_RULES=true", *precompiled("attnpos/attention/attention.hpp"))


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
def test_a_broken_policy_gives_one_short_error_that_names_the_hook(precompiled, right, wrong, named):
    message = syntax(
        POLICY.replace(right, wrong),
        "-DFOLLOWS_THE_RULES=false",
        *precompiled("attnpos/attention/attention.hpp"),
        ok=False,
    ).stderr
    (error,) = [line for line in message.splitlines() if "error" in line]
    assert named in error and len(message.splitlines()) < 20, message


RULE = """
#include <attnpos/attention/encoding.hpp>
using namespace attnpos;
struct Rule {
  auto step(auto pair, auto) const { return sigmoid(pair.content); }
  auto score(auto pair, auto sum, auto rate) const { auto s = pair.score - sum; return s * rate; }
};
auto term(const Tensor<Cpu<float>>& rate) { return score_rule(Rule{}, per_head(rate)); }
"""


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("step(auto pair, auto)", "step(auto pair)", "a rule's step is"),
        ("auto sum, auto rate) const {", "auto rate) const { auto sum = 1;", "`sum` only if it has a step"),
        ("return s * rate;", "s = s * rate; return s;", "give it a new name"),
        ("return s * rate;", "if (s < 0) {} return s * rate;", "cannot branch"),
        ("return s * rate;", "return wiggle(s);", "wiggle"),
    ],
)
def test_a_mistake_in_a_rule_gives_no_error_but_the_one_that_names_it(precompiled, right, wrong, named):
    message = syntax(RULE.replace(right, wrong), *precompiled("attnpos/attention/encoding.hpp"), ok=False).stderr
    errors = [line for line in message.splitlines() if "error" in line]
    assert errors and all(named in error for error in errors) and len(message.splitlines()) < 90, message


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize(
    ("wrong", "named"),
    [("return std::log(s) * rate;", "without std::"), ("if (s < 0) return 0; return s * rate;", "cannot branch")],
)
def test_a_common_mistake_is_named_by_the_first_error(precompiled, compiler, wrong, named):
    flags = precompiled("attnpos/attention/encoding.hpp", compiler)
    message = syntax(RULE.replace("return s * rate;", wrong), *flags, ok=False, compiler=compiler).stderr
    assert named in next(line for line in message.splitlines() if "error" in line), message
