"""What users get builds and runs away from this checkout."""

import hashlib
import shutil

import pytest
from conftest import ROOT, results, run


def from_package(folder):
    run("cmake", "-S", ROOT, "-B", folder / "build", "-G", "Ninja")
    run("cpack", "--config", folder / "build/CPackSourceConfig.cmake", "-B", folder / "packages")
    (package,) = (folder / "packages").glob("*.tar.gz")
    shutil.unpack_archive(package, folder / "unpacked")
    (top,) = (folder / "unpacked").iterdir()
    assert not [name for name in ("build", ".git", "runs") if (top / name).exists()]
    return top


def from_clone(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    run("git", "clone", ROOT.as_uri(), folder / "clone")
    return folder / "clone"


def contents(top):
    files = sorted(path for path in top.glob("**/*") if path.is_file() and ".git" not in path.relative_to(top).parts)
    return tuple(
        (path.relative_to(top), path.stat().st_mode & 0o100, hashlib.sha1(path.read_bytes()).digest()) for path in files
    )


@pytest.fixture(scope="module")
def proven():
    """The trees that have built and run. A package and a clone with the same files are built once."""
    return set()


@pytest.mark.parametrize("fetch", [from_package, from_clone])
def test_counting_builds_and_runs(tmp_path, monkeypatch, fetch, proven):
    monkeypatch.delenv("ATTNPOS_BUILD_DIR", raising=False)
    monkeypatch.delenv("ATTNPOS_CMAKE_FLAGS", raising=False)
    top = fetch(tmp_path / "a folder")
    files = contents(top)
    assert len(files) > 100
    if files in proven:
        return
    done = run(top / "examples/run", "counting", "--preset", "smoke", "--out", "out", cwd=tmp_path)
    assert "cope" in done.stdout and len(results(tmp_path / "out")) == 3
    assert (tmp_path / "out/report.html").exists()
    assert str(ROOT) not in (top / "build/build.ninja").read_text()
    proven.add(files)
