"""The check of a model's downloaded files, with the real client and a hub on this machine."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest
from conftest import COMMIT, ROOT, hub_entry, run

WEIGHTS = b"good" * 250
DAMAGED = b"evil" * 250
XET_HASH = "b" * 64
OFFLINE = {"HF_HUB_OFFLINE": "1"}

# Xet's transfer needs servers of its own, so it becomes a copy. Each file that the tool opens is printed.
WITH_COPY_FOR_XET = """
import runpy, shutil, sys
import huggingface_hub.file_download as client
_, source, *sys.argv = sys.argv
client.xet_get = lambda incomplete_path, **_: shutil.copyfile(source, incomplete_path)
sys.addaudithook(lambda event, about: event == "open" and "/snapshots/" in str(about[0]) and print(about[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Hub:
    """It serves some/model, whose weights are stored in git, LFS or Xet."""

    def __init__(self, mirror, storage):
        served, env = mirror
        self.env = env | {"HF_HUB_DISABLE_XET": "0"}
        self.cache = Path(env["HF_HUB_CACHE"])
        self.cached_weights = self.cache / "models--some--model/snapshots" / COMMIT / "model.safetensors"
        self.weights = served / "some/model/resolve/main/model.safetensors"
        self.damage = Path(f"{self.weights}.damaged")
        self.etag = Path(f"{self.weights}.etag")
        self.weights.parent.mkdir(parents=True)
        self.weights.with_name("config.json").write_text("{}")
        self.weights.write_bytes(WEIGHTS)
        if storage == "git":
            self.etag.write_text(hub_entry(self.weights)["oid"])
        else:
            lfs = {"oid": hashlib.sha256(WEIGHTS).hexdigest(), "size": len(WEIGHTS), "pointerSize": 130}
            entry = {"oid": "d" * 40, "lfs": lfs} | ({"xetHash": XET_HASH} if storage == "xet" else {})
            Path(f"{self.weights}.entry").write_text(json.dumps(entry))

    def fetch(self, env=None, ok=True, parts="weights", script=ROOT / "examples/tools/hub.py"):
        source = self.damage if self.damage.exists() else self.weights
        command = [sys.executable, "-B", "-c", WITH_COPY_FOR_XET, source, script]
        return run(*command, "some/model", parts, self.cache.parent / "answer", env=self.env | (env or {}), ok=ok)

    def download_unchecked(self, env=None):
        """As a run does that is stopped between the download and the check."""
        script = self.weights.parents[4] / "unchecked.py"
        patterns = ["config.json", "model.safetensors"]
        script.write_text(
            f"import huggingface_hub as hub; hub.snapshot_download('some/model', allow_patterns={patterns})"
        )
        self.fetch(env, script=script)

    def cached_contents(self):
        return {path.read_bytes() for path in self.cache.rglob("*") if path.is_file()}


@pytest.fixture(params=["git", "lfs", "xet"])
def hub(request, mirror):
    return Hub(mirror, request.param)


def test_good_files_are_kept_and_hashed_once(hub):
    assert "model.safetensors" in hub.fetch().stdout
    assert [hub.fetch().stdout, hub.fetch(OFFLINE).stdout] == ["", ""]
    assert (hub.cache.parent / "answer").read_text() == f"{hub.cached_weights.parent}\n"
    assert hub.cached_weights.read_bytes() == WEIGHTS
    assert (hub.cached_weights.resolve().name == XET_HASH) == ("xetHash" in hub_entry(hub.weights))


def test_a_damaged_download_is_thrown_away_alone_and_fetched_again(hub):
    hub.damage.write_bytes(DAMAGED)
    assert "model.safetensors did not have the hub's hash" in hub.fetch(ok=False).stderr
    assert hub.cached_contents() & {DAMAGED, b"{}"} == {b"{}"}
    hub.damage.unlink()
    hub.fetch()
    assert hub.cached_weights.read_bytes() == WEIGHTS


@pytest.mark.parametrize("env", [{}, OFFLINE, {"HF_HUB_DISABLE_SYMLINKS": "1"}], ids=["online", "offline", "no links"])
def test_what_an_interrupted_run_left_is_checked(hub, env):
    hub.damage.write_bytes(DAMAGED)
    hub.download_unchecked(env | {"HF_HUB_OFFLINE": "0"})
    assert "model.safetensors" not in hub.fetch(env, parts="descriptions").stdout
    assert "thrown away" in hub.fetch(env, ok=False).stderr
    assert not hub.cached_weights.exists() and DAMAGED not in hub.cached_contents()


def test_a_good_file_passes_offline_until_it_changes(hub):
    hub.download_unchecked()
    assert "model.safetensors" in hub.fetch(OFFLINE).stdout
    hub.cached_weights.chmod(0o644)
    hub.cached_weights.write_bytes(DAMAGED)
    assert "thrown away" in hub.fetch(OFFLINE, ok=False).stderr


@pytest.mark.parametrize("etag", ["version-7", XET_HASH])
def test_a_mirrors_own_etag_does_not_condemn_a_good_file(mirror, etag):
    hub = Hub(mirror, "lfs")
    hub.etag.write_text(etag)
    assert "model.safetensors" in hub.fetch().stdout
    assert hub.cached_weights.read_bytes() == WEIGHTS


def test_a_file_of_unknown_hash_is_kept_and_checked_later(mirror, tmp_path):
    hub = Hub(mirror, "lfs")
    hub.download_unchecked()
    copy = shutil.copyfile(hub.cached_weights, tmp_path / "copy")
    copy.replace(hub.cached_weights)
    assert "model.safetensors is not checked" in hub.fetch(OFFLINE).stderr
    assert "model.safetensors" in hub.fetch().stdout
