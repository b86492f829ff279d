import functools
import http.server
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNPOS_BUILD_DIR", ROOT / "build"))
DATA = Path(os.environ["ATTNPOS_DATA_DIR"]).resolve() if "ATTNPOS_DATA_DIR" in os.environ else None
needs_data = pytest.mark.skipif(not DATA, reason="set ATTNPOS_DATA_DIR to a folder with the data sets")


def cached(name):
    """A value from the CMake cache."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(name + ":"))


def compile_flags():
    eigen = Path(cached("Eigen3_DIR")).parents[2] / "include/eigen3"
    return ["-std=c++20", "-I", ROOT / "include", "-isystem", os.environ.get("ATTNPOS_EIGEN_INCLUDE", eigen)]


def run(*command, ok=True, env=None, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert (done.returncode == 0) == ok, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def smoke(name, out, *flags):
    return [BUILD / "bin" / name, "--preset", "smoke", "--out", out, *flags]


def results(out):
    return json.loads((out / "results.json").read_text())["runs"]


def metrics_lines(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


class Files(http.server.SimpleHTTPRequestHandler):
    """Like a model hub, it announces a file's hash: the contents of FILE.etag."""

    def end_headers(self):
        tag = Path(self.translate_path(self.path) + ".etag")
        if tag.exists():
            self.send_header("ETag", f'"{tag.read_text()}"')
        super().end_headers()


@pytest.fixture
def mirror(tmp_path):
    """Serves a folder on this machine, and gives the environment that downloads from it."""
    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        cache = str(tmp_path / "cache")
        yield (
            folder,
            {"ATTNPOS_MIRROR": address, "HF_ENDPOINT": address, "XDG_CACHE_HOME": cache, "no_proxy": "127.0.0.1"},
        )
        server.shutdown()
