import functools
import hashlib
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNPOS_BUILD_DIR", ROOT / "build"))
DATA = Path(os.environ["ATTNPOS_DATA_DIR"]).resolve() if "ATTNPOS_DATA_DIR" in os.environ else None
HOST = ROOT / "tests/host_project"
NO_EXTRAS = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("nlohmann_json", "fmt", "Boost", "CLI11", "OpenMP")]
COMMIT = "c" * 40
needs_data = pytest.mark.skipif(not DATA, reason="set ATTNPOS_DATA_DIR to a folder with the data sets")


def cached(name):
    """A value from the CMake cache."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(name + ":"))


def compile_flags():
    eigen = Path(cached("Eigen3_DIR")).parents[2] / "include/eigen3"
    return ["-std=c++20", "-I", ROOT / "include", "-isystem", os.environ.get("ATTNPOS_EIGEN_INCLUDE", eigen)]


def precompiled():
    """attnpos::kernels, as flags before a source file and libraries after it."""
    libraries = [BUILD / f"libattnpos_kernels_{scalar}.a" for scalar in ("double", "float")]
    return ["-DATTNPOS_KERNELS"], [*libraries, "-fopenmp"]


def run(*command, ok=True, env=None, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert (done.returncode == 0) == ok, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Where each way gets attnpos from. The repository is made from the working tree."""
    folder = tmp_path_factory.mktemp("attnpos")
    run("cmake", "-S", ROOT, "-B", folder / "build", "-G", "Ninja", f"-DEigen3_DIR={cached('Eigen3_DIR')}", *NO_EXTRAS)
    run("cmake", "--install", folder / "build", "--prefix", folder / "prefix")
    repository = folder / "repository"
    for name in ("include", "cmake"):
        shutil.copytree(ROOT / name, repository / name)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    for command in ("init -b main", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
        run("git", *command.split(), cwd=repository)
    return {"find_package": folder / "prefix", "add_subdirectory": ROOT, "FetchContent": repository.as_uri()}


def configure(folder, way, source, compiler, *options):
    """The host project."""
    settings = {"WAY": way, "FROM": source, "CMAKE_CXX_COMPILER": compiler, "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    flags = [f"-D{name}={value}" for name, value in (settings | {"Eigen3_DIR": cached("Eigen3_DIR")}).items()]
    run("cmake", "-S", HOST, "-B", folder, "-G", "Ninja", *flags, *options, env={"CXXFLAGS": ""})


def smoke(name, out, *flags):
    return [BUILD / "bin" / name, "--preset", "smoke", "--out", out, *flags]


def results(out):
    return json.loads((out / "results.json").read_text())["runs"]


def metrics_lines(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def saved_steps(out):
    """The steps in all the checkpoints together."""
    total = 0
    for path in out.glob("*/checkpoint.safetensors"):
        data = path.read_bytes()  # in one go, since the run may replace the file at any moment
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        total += int(header["__metadata__"]["trainer.step"])
    return total


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def stripes(path, kind, side, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 80, (side, side, 3), np.uint8)
    (pixels if kind == "across" else pixels.transpose(1, 0, 2))[::2] += 170
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def striped_images(folder):
    for split, count in (("train", 40), ("test", 5)):
        for kind in ("across", "down"):
            for n in range(count):
                stripes(folder / split / kind / f"{n}.{'png' if n % 2 else 'jpg'}", kind, 12, n + count)
    return folder


def hub_entry(path):
    """How a hub lists a file. FILE.entry replaces fields of that."""
    content, replaced = path.read_bytes(), Path(f"{path}.entry")
    oid = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": path.name, "size": len(content), "oid": oid}
    return entry | (json.loads(replaced.read_text()) if replaced.exists() else {})


class Files(http.server.SimpleHTTPRequestHandler):
    """Like a model hub, it lists files and announces their hashes, or that in FILE.etag. FILE.busy refuses once.

    FILE.damaged is sent in place of FILE.
    """

    def do_GET(self):
        name = re.split("/tree/|/revision/", self.path.removeprefix("/api/models/"))[0]
        files = Path(self.directory) / name / "resolve/main"
        if not self.path.startswith("/api/models/") or not files.is_dir():
            return super().do_GET()
        answer = {"id": name, "sha": COMMIT}
        if "/tree/" in self.path:
            answer = [hub_entry(file) for file in files.iterdir()]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def send_head(self):
        path = Path(self.translate_path(self.path))
        with (Path(self.directory) / "requests").open("a") as log:
            print(self.command, self.path, self.headers.get("Authorization"), file=log)
        if (busy := Path(f"{path}.busy")).exists():
            busy.unlink()
            return self.send_error(429)
        stream = super().send_head()
        if (damaged := Path(f"{path}.damaged")).exists():
            stream.close()
            return damaged.open("rb")
        return stream

    def translate_path(self, path):
        return super().translate_path(path.replace(COMMIT, "main"))

    def end_headers(self):
        path = Path(self.translate_path(self.path))
        self.send_header("X-Repo-Commit", COMMIT)
        if path.is_file():
            tag = Path(f"{path}.etag")
            self.send_header("ETag", tag.read_text() if tag.exists() else hashlib.sha256(path.read_bytes()).hexdigest())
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
        hub = {"HF_ENDPOINT": address, "HF_HOME": f"{cache}/hub", "HF_HUB_CACHE": f"{cache}/hub/hub"}
        local = {"XDG_CACHE_HOME": cache, "ATTNPOS_PYTHON": sys.executable, "no_proxy": "127.0.0.1"}
        yield folder, {"ATTNPOS_MIRROR": address} | hub | local
        server.shutdown()
