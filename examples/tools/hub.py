"""Brings a Hugging Face model's files into the hub client's cache, and checks them against the hub's hashes."""

import argparse
import contextlib
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import cached_assets_path, list_repo_tree, snapshot_download
from huggingface_hub.hf_api import RepoFile

DESCRIPTIONS = [
    "config.json",
    "adapter_config.json",  # for the loader to refuse
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
PARTS = {"descriptions": DESCRIPTIONS, "weights": [*DESCRIPTIONS, "model*.safetensors", "model.safetensors.index.json"]}
HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # a mirror's ETag may be anything


def announced_hashes(name: str, file: Path) -> Iterator[str]:
    """What the hub has said of a snapshot's file. Its listing is asked for only if the first does not settle it."""
    if file.is_symlink():
        # The repository's blob is named by the download's ETag. It may link on to a file that is named by Xet's hash.
        yield file.readlink().name
    try:
        listing = list(list_repo_tree(name, revision=file.parent.name))
    except Exception:  # offline, or any error of the client's HTTP library
        return
    for entry in listing:
        if isinstance(entry, RepoFile) and entry.path == file.name:
            yield entry.lfs.sha256 if entry.lfs else entry.blob_id


def has_hash(file: Path, wanted: str) -> bool:
    """LFS and Xet files go by the SHA-256 of their bytes. Git hashes a header first, with SHA-1 or SHA-256."""
    header = b"blob %d\0" % file.stat().st_size
    for digest in [hashlib.sha1(header)] if len(wanted) == 40 else [hashlib.sha256(), hashlib.sha256(header)]:
        with file.open("rb") as stream:
            while piece := stream.read(1 << 20):
                digest.update(piece)
        if digest.hexdigest() == wanted:
            return True
    return False


def receipt_of(name: str, file: Path) -> Path:
    """It holds the size and times that the file had when it passed, so a file is hashed again only if it changes."""
    return cached_assets_path("attnpos", namespace=name, subfolder=file.parent.name) / file.name


def is_damaged(name: str, file: Path) -> bool:
    """The client checks only sizes, and its verify_repo_checksums needs the network and hashes every file each time."""
    status = file.stat()
    state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    with contextlib.suppress(OSError):
        if receipt_of(name, file).read_bytes() == state:
            return False
    failed = set()
    for wanted in filter(HASH.fullmatch, announced_hashes(name, file)):
        if wanted not in failed and has_hash(file, wanted):
            with contextlib.suppress(OSError):  # the cache may be read-only
                receipt_of(name, file).write_bytes(state)
            return False
        failed.add(wanted)
    if not failed:
        print(f"{name}: {file.name} is not checked, since the hub's hash of it is not at hand", file=sys.stderr)
    return bool(failed)


def throw_away(file: Path) -> None:
    """With all that it links to, or the client would link to that again."""
    if file.is_symlink():
        throw_away(file.parent / file.readlink())
    file.unlink(missing_ok=True)


def checked_snapshot(name: str, patterns: list[str]) -> Path:
    folder = Path(snapshot_download(name, allow_patterns=patterns))
    files = sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})
    damaged = [file for file in files if is_damaged(name, file)]
    if damaged:
        fault = f"{', '.join(file.name for file in damaged)} did not have the hub's hash"
        try:
            for file in damaged:
                throw_away(file)
        except OSError as error:
            raise ValueError(f"{fault}, and could not be thrown away: {error}") from error
        raise ValueError(f"{fault}, and was thrown away; the next run downloads it again")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("parts", choices=PARTS)
    parser.add_argument("answer", type=Path, help="a file that gets the path of the model's folder")
    arguments = parser.parse_args()
    try:
        folder = checked_snapshot(arguments.name, PARTS[arguments.parts])
    except Exception as error:  # the client raises its HTTP library's errors too
        sys.exit(f"error: {arguments.name}: {error}")
    arguments.answer.write_text(f"{folder}\n")


if __name__ == "__main__":
    main()
