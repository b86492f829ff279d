"""attnpos::kernels in a host with default flags: the project's own build with GCC, and an installed one with Clang."""

import platform
import re
import shutil

import pytest
from conftest import BUILD, HOST, compile_flags, configure, precompiled, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="this is no x86-64 machine")
WIDE = re.compile(r"\tv\w+ .*%[xyz]mm")  # any instruction of AVX or later


@pytest.fixture(scope="module", params=["g++", "clang++"])
def host(request, tmp_path_factory, sources):
    """The program, and the folder with its libraries."""
    folder = tmp_path_factory.mktemp("host")
    if request.param == "clang++":
        configure(folder, "find_package", sources["find_package"], "clang++", "-DCMAKE_BUILD_TYPE=Release")
        run("cmake", "--build", folder, "--target", "with_kernels")
        return folder / "with_kernels", folder
    flags, libraries = precompiled()
    run("g++", *compile_flags(), "-O2", *flags, HOST / "with_kernels.cpp", *libraries, "-o", folder / "with_kernels")
    return folder / "with_kernels", BUILD


def outcome(*command, **env):
    name, threads, norm = run(*command, env=env).stdout.split()
    return name, int(threads), pytest.approx(float(norm), rel=1e-4)


def test_the_environment_forces_a_lower_set_with_the_same_results(host):
    _, _, norm = outcome(host[0])
    assert outcome(host[0], ATTNPOS_INSTRUCTION_SET="sse2") == ("sse2", 2, norm.expected)
    message = run(host[0], env={"ATTNPOS_INSTRUCTION_SET": "avx3"}, ok=False).stderr
    assert "'avx3'" in message and "sse2" in message


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="it needs qemu-user")
@pytest.mark.parametrize(("processor", "name"), [("core2duo", "sse2"), ("SandyBridge", "sse2"), ("Haswell", "avx2")])
def test_an_older_processor_gets_its_own_set(host, processor, name):
    assert outcome("qemu-x86_64", "-cpu", processor, host[0]) == (name, 2, outcome(host[0])[2].expected)


def test_no_function_with_wide_instructions_can_be_shared(host):
    for library in host[1].glob("libattnpos_kernels_*.a"):
        for member in run("ar", "t", library).stdout.split():
            if member.startswith("attnpos_kernels_"):  # an isolated set
                run("ar", "x", library, member, cwd=host[0].parent)
                symbols = run("nm", "-g", "--defined-only", host[0].parent / member).stdout
                assert re.fullmatch(
                    r"attnpos_\w+_kernels_\d+",
                    " ".join(re.findall(r" [TW] (?!_ZT[IS])(?!.*thread_limit)(\S+)", symbols)),
                )


def test_a_hosts_rule_gets_wide_vectors_with_no_flag_and_only_where_they_are_chosen(host):
    functions = re.findall(r"<(\S+)>:\n(.*?)\n\n", run("objdump", "-d", host[0]).stdout, re.DOTALL)
    wide = [(name, code) for name, code in functions if "Fading" in name and WIDE.search(code)]
    assert all("with_avx" in name for name, _ in wide)
    for name, register in (("with_avx2", "ymm"), ("with_avx512", "zmm")):
        assert any(name in own and re.search(rf"vdivps .*%{register}", code) for own, code in wide)


def test_the_precompiled_library_holds_no_eigen_matrix():
    """Its alignment follows each file's flags."""
    for scalar in ("float", "double"):
        (tape,) = BUILD.glob(f"CMakeFiles/attnpos_kernels_{scalar}_tape.dir/**/precompiled/*.o")
        symbols = run("nm", "-C", tape).stdout
        assert "Heads<" in symbols and not [line for line in symbols.splitlines() if "Eigen::" in line]
