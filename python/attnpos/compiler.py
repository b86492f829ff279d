"""Compiles traced rules for the CPU, and keeps what is compiled on disk."""

import ctypes
import functools
import hashlib
import importlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from attnpos.expression import RuleError

FLAGS = {
    "plain": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"],
}
CAPABILITY = torch.backends.cpu.get_cpu_capability().lower()
INSTRUCTION_SET = CAPABILITY if CAPABILITY in FLAGS and platform.machine() == "x86_64" else "plain"
native: Any = importlib.import_module(f"attnpos._cpu_{INSTRUCTION_SET}")
INCLUDE = Path(native.__file__).parent / "include"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def version() -> str:
    """Of the headers, which is finer than the package's."""
    return digest(*(path.read_bytes() for path in sorted(INCLUDE.rglob("*.hpp"))))


@functools.cache
def definition(source: str, kinds: tuple[str, ...], sums: bool) -> tuple[str, str]:
    """The name of a traced rule's BoundRule, which takes the scalar, and the C++ that defines it."""
    name = "Rule" + digest(source, kinds)
    arguments = "".join(f", attnpos::kernel::InputKind::{kind}" for kind in kinds)
    bound = f"attnpos::detail::rules::BoundRule<{name}Struct<S>, {str(sums).lower()}{arguments}>"
    return (
        name,
        f"template <class S>\nstruct {name}Struct {{\n{source}}};\ntemplate <class S>\nusing {name} = {bound};\n",
    )


def cached_file(name: str, make: Callable[[Path], None]) -> Path:
    """A file appears whole or not at all, so processes may race for it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("ATTNPOS_CACHE") or home / "attnpos/rules")
    if not (folder / name).exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            work = tempfile.TemporaryDirectory(dir=folder)
        except OSError as error:
            raise RuleError(
                f"cannot keep compiled rules in {folder} ({error}); set ATTNPOS_CACHE to a folder"
            ) from None
        with work:
            make(Path(work.name) / name)
            os.replace(Path(work.name) / name, folder / name)
    return folder / name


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
def sweep_address(name: str, code: str, scalar: str) -> int:
    if shipped := native.shipped_sweep(name, scalar == "double"):
        return int(shipped)
    compiler = find_compiler()
    command = [*compiler, "-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", *FLAGS[INSTRUCTION_SET]]
    source = f"""#include "attnpos/kernel/cpu/rule_sweep.hpp"
{code}
extern "C" [[gnu::visibility("default")]]
void sweep(const void* rule, const attnpos::detail::RuleCalls<{scalar}>& calls) {{
  attnpos::detail::cpu::sweep_rule<{scalar}, {name}<{scalar}>>(rule, calls, 0);
}}
"""

    def make(library: Path) -> None:
        done = subprocess.run(
            [*command, f"-I{INCLUDE}", "-x", "c++", "-", "-o", library], input=source, text=True, capture_output=True
        )
        if done.returncode != 0:
            raise RuleError(
                f"{compiler[0]} could not compile a rule; it must be GCC 12, Clang 14 or later:\n{done.stderr[:2000]}"
            )

    stamp = os.stat(compiler[0])
    library = cached_file(digest(source, command, stamp.st_size, stamp.st_mtime_ns, version()) + ".so", make)
    try:
        return ctypes.cast(ctypes.CDLL(str(library)).sweep, ctypes.c_void_p).value or 0
    except OSError as error:
        raise RuleError(f"a compiled rule cannot be loaded; delete {library}: {error}") from None
