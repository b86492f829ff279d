"""Keeps compiled code on disk."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from attnpos.errors import RuleError

SEAL_BYTES = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def is_whole(file: Path) -> bool:
    """Loading a library that was cut short would kill the process."""
    try:
        content = file.read_bytes()
    except OSError:
        return False
    return seal(file.name, content[:-SEAL_BYTES]) == content[-SEAL_BYTES:]


def cached_file(name: str, make: Callable[[Path], None]) -> Path:
    """What `make` wrote, and then its seal. A file appears at once, so processes may race for it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("ATTNPOS_CACHE") or home / "attnpos/rules").absolute()
    if is_whole(folder / name):
        return folder / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(dir=folder)
    except OSError as error:
        raise RuleError(f"cannot keep compiled rules in {folder} ({error}); set ATTNPOS_CACHE to a folder") from None
    with work:
        made = Path(work.name) / name
        make(made)
        content = made.read_bytes()
        made.write_bytes(content + seal(name, content))
        os.replace(made, folder / name)
    return folder / name
