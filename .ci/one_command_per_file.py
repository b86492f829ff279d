"""Copies a compile database with one command per C++ file, so that clang-tidy reads each once, and lists them."""

import json
import sys
from pathlib import Path


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    entries = json.loads((source / "compile_commands.json").read_text())
    # CMake joins an example's sources into one .cxx file for each backend.
    wanted = [
        entry for entry in entries if entry["file"].endswith((".cpp", ".cxx")) and "-cuda.dir/" not in entry["file"]
    ]
    first = {entry["file"]: entry for entry in reversed(wanted)}
    target.mkdir(exist_ok=True)
    (target / "compile_commands.json").write_text(json.dumps(list(first.values())))
    print("\n".join(first))


if __name__ == "__main__":
    main()
