"""Writes a compile database for clang-tidy that has each C++ file once, and lists its units, the slowest first.

Most of clang-tidy's time goes into the headers, which it reads again for each unit. So it gets the files that
CMake has joined, and the precompiled library's declarations spare it the templates that library.cpp covers.
"""

import json
import re
import sys
from pathlib import Path


def sources_of(unit: Path) -> set[str]:
    return set(re.findall(r'#include "(.+\.cpp)"', unit.read_text())) if unit.suffix == ".cxx" else {str(unit)}


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    entries = json.loads((source / "compile_commands.json").read_text())
    units: list[tuple[int, dict[str, str]]] = []
    covered: set[str] = set()
    for entry in entries:
        sources = sources_of(Path(entry["file"])) if entry["file"].endswith((".cpp", ".cxx")) else set()
        if sources - covered and not re.search(r"-cuda\.dir/|/test_device_objects.dir/Unity", entry["command"]):
            covered |= sources
            units.append((sum(Path(file).stat().st_size for file in sources), entry))
    target.mkdir(exist_ok=True)
    (target / "compile_commands.json").write_text(json.dumps([entry for _, entry in units]))
    print("\n".join(entry["file"] for _, entry in sorted(units, key=lambda unit: -unit[0])))


if __name__ == "__main__":
    main()
