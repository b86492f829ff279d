"""Finds a Hugging Face model's files in the hub client's cache, and downloads those that are not there."""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]


def check_hash(path: Path) -> None:
    """The cache names a file by the hub's hash: the SHA-256 of a large one, or git's hash of a small one."""
    blob = path.resolve()
    if not path.is_symlink() or len(blob.name) not in (40, 64):
        return
    digest = hashlib.sha256() if len(blob.name) == 64 else hashlib.sha1(b"blob %d\0" % blob.stat().st_size)
    with blob.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    if digest.hexdigest() != blob.name:
        blob.unlink()
        path.unlink()
        sys.exit(f"error: {path.name} has the hash {digest.hexdigest()}, not the hub's {blob.name}; it was thrown away")


class Model:
    """Takes all its files from the commit of the first."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder: Path | None = None

    def fetch(self, file: str) -> Path | None:
        """None if the model has no such file."""
        commit = self.folder.name if self.folder else None
        cached = try_to_load_from_cache(self.name, file, revision=commit)
        if isinstance(cached, str):
            path = Path(cached)
        elif cached is not None or (constants.HF_HUB_OFFLINE and self.folder):
            return None
        else:
            try:
                path = Path(hf_hub_download(self.name, file, revision=commit))
            except LocalEntryNotFoundError as error:
                # A mirror's 404 may lack the header by which the hub says that it is the file that is missing.
                absent = isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404
                if absent or constants.HF_HUB_OFFLINE:
                    return None
                raise
            except EntryNotFoundError:
                return None
            check_hash(path)
            print(f"Downloaded {self.name}/{file}", file=sys.stderr)
        self.folder = path.parent
        return path

    def need(self, file: str) -> Path:
        where = "in the cache, and HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "on the hub"
        return self.fetch(file) or sys.exit(f"error: {self.name} has no {file} {where}")


def fetch_descriptions(model: Model) -> None:
    for file in SETTINGS:
        model.fetch(file)
    if not model.fetch("tokenizer.json"):
        model.need("vocab.json")
        model.need("merges.txt")


def fetch_weights(model: Model) -> None:
    model.need("config.json")
    if model.fetch("adapter_config.json"):
        return  # the loader refuses it
    if not model.fetch("model.safetensors"):
        index = model.fetch("model.safetensors.index.json") or model.need("model.safetensors")
        for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            model.need(shard)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("parts", choices=["descriptions", "weights"])
    parser.add_argument("answer", type=Path, help="a file that gets the path of the model's folder")
    arguments = parser.parse_args()
    try:
        model = Model(arguments.name)
        (fetch_weights if arguments.parts == "weights" else fetch_descriptions)(model)
        arguments.answer.write_text(f"{model.folder}\n")
    except Exception as error:  # the client raises its HTTP library's errors too
        sys.exit(f"error: {arguments.name}: {error}")


if __name__ == "__main__":
    main()
