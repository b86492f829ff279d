import gzip
import json

import numpy as np
import pytest
from conftest import BUILD, DATA, ROOT, needs_data, results, run, smoke, striped_images, stripes
from PIL import Image


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = striped_images(tmp_path_factory.mktemp("stripes"))
    return ["--dataset", "folder", "--data", folder, "--epochs", "40"]


def test_lists_run_every_combination(tmp_path, data):
    encodings = "none,learned,sinusoidal,general,decay,ratio,relative,rope"
    lists = ["--encoding", encodings, "--sharing", "shared,per-head", "--form", "vector,scalar"]
    run(*smoke("vit", tmp_path, *data, *lists, "--no-report", "--pooling", "class-token", "--flip"))
    runs = results(tmp_path)
    assert len(runs) == 4 + 3 * 4 + 2
    assert all(r["metrics"]["test_accuracy"] == 1 for r in runs)


def test_a_saved_model_classifies_files_also_on_a_larger_grid(tmp_path, data):
    run(*smoke("vit", tmp_path / "out", *data, "--encoding", "learned,decay", "--sharing", "per-head"))
    assert (tmp_path / "out/report.html").read_text().count("<img") == 4
    attention = json.loads((tmp_path / "out/learned_seed1/pictures.json").read_text())[0]["panels"]
    assert [np.sum(panel["heat"]) for panel in attention] == pytest.approx([1] * 4, abs=1e-3)
    files = [stripes(tmp_path / "same.png", "down", 12), stripes(tmp_path / "larger.png", "across", 20)]
    done = run(BUILD / "bin/vit", "--model", tmp_path / "out/decay_per-head_vector_seed1", "--classify", *files)
    assert [line.split("\t")[1] for line in done.stdout.splitlines()] == ["down", "across"]
    done = run(BUILD / "bin/vit", "--model", tmp_path / "out/learned_seed1", "--classify", *files, ok=False)
    assert "20 x 20 x 3" in done.stderr and "12 x 12 x 3" in done.stderr


def test_a_failed_download_says_what_to_put_where(tmp_path, mirror):
    served, env = mirror
    done = run(*smoke("vit", tmp_path / "out", "--dataset", "cifar10"), env=env, ok=False)
    assert "cifar-10-binary.tar.gz" in done.stderr and str(tmp_path / "cache/attnpos/cifar10") in done.stderr
    (served / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"something else"))
    assert "MD5" in run(ROOT / "examples/download", "mnist", tmp_path / "mnist", env=env, ok=False).stderr
    assert not list((tmp_path / "mnist").iterdir())


@needs_data
def test_mnist_is_downloaded_once_and_learned(tmp_path, mirror):
    served, env = mirror
    for file in (DATA / "mnist").glob("*.gz"):
        (served / file.name).symlink_to(file.resolve())
    flags = ["--encoding", "learned", "--no-report", "--limit", "5000", "--epochs", "2"]
    assert run(*smoke("vit", tmp_path / "first", *flags), env=env).stderr.count("Downloading") == 4
    assert "Downloading" not in run(*smoke("vit", tmp_path / "second", *flags), env=env).stderr
    assert results(tmp_path / "first")[0]["metrics"]["test_accuracy"] > 0.6


def test_a_users_folder_has_its_own_name_and_a_photo_is_scaled_to_the_model(tmp_path):
    data = striped_images(tmp_path / "stripes")
    done = run(*smoke("vit", tmp_path / "out", "--data", data, "--encoding", "decay", "--epochs", "40", "--no-report"))
    assert "on stripes" in done.stdout and "published" not in done.stdout.lower() and "mnist" not in done.stdout
    with Image.open(stripes(tmp_path / "small.png", "down", 12)) as small:
        small.resize((4032, 3024), Image.Resampling.NEAREST).save(tmp_path / "photo.jpg")
    done = run(
        BUILD / "bin/vit", "--model", tmp_path / "out/decay_shared_vector_seed1", "--classify", tmp_path / "photo.jpg"
    )
    assert done.stdout.split("\t")[1] == "down" and "scaled" in done.stderr


def test_the_full_preset_flips_photos_and_not_digits(tmp_path):
    flags = ["--preset", "full", "--epochs", "1", "--encoding", "cope,rope-mixed", "--image-size", "28", "--no-report"]
    data = striped_images(tmp_path / "stripes")
    for dataset, wanted in (("folder", (True, 4)), ("mnist", (False, 7))):
        run(BUILD / "bin/vit", *flags, "--data", data, "--dataset", dataset, "--out", tmp_path / dataset)
        assert [(r["settings"]["flip"], r["settings"]["patch"]) for r in results(tmp_path / dataset)] == [wanted] * 2
