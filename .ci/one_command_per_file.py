"""Copies a compile database with one command per C++ file, so that clang-tidy reads each once, and lists them."""

import json
import sys
from pathlib import Path


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    entries = json.loads((source / "compile_commands.json").read_text())
    first = {entry["file"]: entry for entry in reversed(entries) if entry["file"].endswith(".cpp")}
    target.mkdir(exist_ok=True)
    (target / "compile_commands.json").write_text(json.dumps(list(first.values())))
    print("\n".join(first))


if __name__ == "__main__":
    main()
