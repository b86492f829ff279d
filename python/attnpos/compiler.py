"""Compiles traced rules for the CPU."""

import ctypes
import functools
import importlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

import torch

from attnpos.cache import cached_file, digest
from attnpos.errors import RuleError
from attnpos.source import Source

FLAGS = {
    "plain": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"],
}
CAPABILITY = torch.backends.cpu.get_cpu_capability().lower()
INSTRUCTION_SET = CAPABILITY if CAPABILITY in FLAGS and platform.machine() == "x86_64" else "plain"


@functools.cache
def native() -> Any:
    """It is loaded late, so that `attnpos.export` runs from a checkout that was never built."""
    return importlib.import_module(f"attnpos._cpu_{INSTRUCTION_SET}")


def include_folder() -> Path:
    return Path(native().__file__).parent / "include"


@functools.cache
def version() -> str:
    """Of the headers, which is finer than the package's."""
    return digest(*(path.read_bytes() for path in sorted(include_folder().rglob("*.hpp"))))


def find_compiler() -> list[str]:
    for command in [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]:
        first, *rest = shlex.split(command)
        if path := shutil.which(first):
            return [path, *rest]
    raise RuleError(
        f"a new rule needs a C++20 compiler, but there is no {os.environ.get('CXX') or 'c++'}. "
        "Install GCC 12 or Clang 14 "
        '(apt-get install g++), name one in CXX, or use backend="dense"'
    )


@functools.cache
def sweep_address(rule: Source, scalar: str) -> int:
    if shipped := native().shipped_sweep(rule.name, scalar == "double"):
        return int(shipped)
    # With traps, the divisions of what depends on a query alone would stay inside the loop over the keys.
    flags = [
        "-std=c++20",
        "-O2",
        "-fno-trapping-math",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        *FLAGS[INSTRUCTION_SET],
    ]
    source = f"""#include "attnpos/kernel/cpu/rule_sweep.hpp"
{rule.code}
extern "C" [[gnu::visibility("default")]]
void sweep(const void* rule, const attnpos::detail::RuleCalls<{scalar}>& calls) {{
  attnpos::detail::cpu::sweep_rule<{scalar}, {rule.name}<{scalar}>>(rule, calls, 0);
}}
"""

    def make(library: Path) -> None:
        compiler = find_compiler()
        command = [*compiler, *flags, f"-I{include_folder()}", "-x", "c++", "-", "-o", str(library)]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode != 0:
            raise RuleError(
                f"{compiler[0]} could not compile a rule; it must be GCC 12, Clang 14 or later:\n{done.stderr[:2000]}"
            )

    library = cached_file(digest(source, flags, platform.machine(), version()) + ".so", make)
    try:
        return ctypes.cast(ctypes.CDLL(str(library)).sweep, ctypes.c_void_p).value or 0
    except OSError as error:
        raise RuleError(f"a compiled rule cannot be loaded; delete {library}: {error}") from None
