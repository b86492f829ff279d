import json
import random
import re
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from conftest import BUILD, ROOT, results, run, saved_steps, smoke, striped_images, wait_until
from safetensors import safe_open

STEPS = 2500  # for each of two encodings: far more than twenty kills get through
FLAGS = ["--no-report", "--encoding", "learned,cope", "--steps", STEPS, "--dropout", "0.1", "--threads", "1"]


def start(out, *flags):
    command = smoke("counting", out, *FLAGS, "--resume", *flags)
    return subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def weights(out):
    with safe_open(out / "cope_shared_seed1/checkpoint.safetensors", "np") as file:
        return {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run(*smoke("counting", out, *FLAGS))
    return out


def assert_same(out, unbroken):
    assert [r["metrics"] for r in results(out)] == [r["metrics"] for r in results(unbroken)]
    assert (out / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()
    assert weights(out) == weights(unbroken)


def test_twenty_kills_change_nothing(tmp_path, unbroken):
    chance = random.Random(1)
    for _ in range(20):
        before = saved_steps(tmp_path)
        target = before + chance.randrange(1, 200)
        process = start(tmp_path, "--checkpoint-seconds", "0.01")
        wait_until(process, lambda target=target: saved_steps(tmp_path) >= target)
        time.sleep(chance.uniform(0, 0.02))
        process.kill()
        resumed = re.search(r"resuming at step (\d+)", process.communicate()[1])
        assert process.returncode == -signal.SIGKILL
        assert before % STEPS == 0 or int(resumed.group(1)) == before % STEPS
    run(BUILD / "bin/counting", "--out", tmp_path, "--resume", "--no-report")  # the flags come from the folder
    assert_same(tmp_path, unbroken)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(tmp_path, unbroken, stop):
    log = tmp_path / "metrics.jsonl"
    process = start(tmp_path)
    wait_until(process, lambda: log.exists() and log.stat().st_size > 0)
    process.send_signal(signal.SIGSTOP)
    assert "another process" in run(*smoke("counting", tmp_path, *FLAGS, "--resume"), ok=False).stderr
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    assert "--resume" in process.communicate()[1]
    assert process.returncode == 128 + stop and saved_steps(tmp_path) > 0
    run(*smoke("counting", tmp_path, *FLAGS, "--resume"))
    assert_same(tmp_path, unbroken)


def test_a_folder_with_a_run_is_not_overwritten_but_can_be_extended(tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "copy")
    assert "--resume" in run(*smoke("counting", out, *FLAGS), ok=False).stderr
    assert "--width 16, not 32" in run(*smoke("counting", out, "--resume", "--width", "32"), ok=False).stderr
    data = ROOT / "tests/data/reference/counting-3var"
    assert "the data is not" in run(*smoke("counting", out, "--resume", "--data", data), ok=False).stderr
    assert_same(out, unbroken)
    done = run(*smoke("counting", out, "--resume", "--no-report", "--encoding", "cope,none"))
    assert "cope_shared" not in done.stderr
    assert [r["encoding"] for r in results(out)] == ["learned", "cope", "none"]
    first, second = json.loads((out / "run.json").read_text())["command"].splitlines()
    assert "learned,cope" in first and "cope,none" in second


def test_python_opens_a_checkpoint(unbroken):
    with safe_open(unbroken / "cope_shared_seed1/checkpoint.safetensors", "np") as file:
        metadata = file.metadata()
        assert (
            file.get_tensor("block.0.cope.table").shape
            == file.get_tensor("optimizer.mean.block.0.cope.table").shape
            == (16, 8)
        )
    assert (metadata["attnpos.version"], metadata["setting.encoding"], metadata["setting.cope.positions"]) == (
        "1",
        "cope",
        "16",
    )
    assert json.loads(metadata["note.progress"])["epoch"] == STEPS // 32


def test_a_diverged_run_names_its_step_and_the_others_go_on(tmp_path):
    done = run(*smoke("counting", tmp_path, "--no-report", "--rate", "1e30", "--checkpoint-seconds", "0"), ok=False)
    assert re.search(r"diverged at step \d+", done.stderr) and "1 diverged" in done.stdout
    assert [bool(r["error"]) for r in results(tmp_path)] == [True] * 3
    assert all(np.isfinite(np.frombuffer(data, np.float32)).all() for data in weights(tmp_path).values())


def test_a_full_disk_keeps_the_earlier_checkpoint(tmp_path, unbroken):
    process = start(tmp_path, "--checkpoint-seconds", "0.01")
    wait_until(process, lambda: saved_steps(tmp_path) > 0)
    process.terminate()
    process.communicate()
    before = saved_steps(tmp_path)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    done = run(*smoke("counting", tmp_path, *FLAGS, "--resume", "--checkpoint-seconds", "0"), ok=False, preexec_fn=fill)
    assert "cannot write" in done.stderr and saved_steps(tmp_path) == before
    run(*smoke("counting", tmp_path, *FLAGS, "--resume"))
    assert_same(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("flip-flop", ["--encoding", "cope", "--steps", "1000"]),
        ("selective-copy", ["--encoding", "cope", "--steps", "1000"]),
        ("language-model", ["--encoding", "cope", "--steps", "1000"]),
        ("vit", ["--encoding", "decay", "--epochs", "300", "--crop", "1", "--dataset", "folder"]),
        ("causal-embeddings", ["--encoder-epochs", "12", "--steps", "200"]),
    ],
)
def test_every_experiment_survives_kills(tmp_path, name, flags):
    flags = [*flags, "--no-report", "--threads", "1", "--resume"]
    flags += ["--data", striped_images(tmp_path / "images")] if name == "vit" else []
    run(*smoke(name, tmp_path / "unbroken", *flags))
    out = tmp_path / "killed"
    for target in (100, 250, 400):
        command = [str(word) for word in smoke(name, out, *flags, "--checkpoint-seconds", "0.01")]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            wait_until(process, lambda target=target: saved_steps(out) >= target)
            process.kill()
    run(*smoke(name, out, *flags))
    assert (out / "metrics.jsonl").read_bytes() == (tmp_path / "unbroken/metrics.jsonl").read_bytes()


def test_a_folder_of_the_first_release_goes_on(tmp_path):
    out = shutil.copytree(ROOT / "tests/data/run_v1", tmp_path / "out")
    run(ROOT / "examples/run", "report", out)
    earlier = results(out)
    printed = run(BUILD / "bin/counting", "--model", out / "cope_shared_seed1", "--split", "shorter").stdout
    assert f"{100 * earlier[0]['metrics']['shorter_error']:.2f}" in printed
    run(BUILD / "bin/counting", "--out", out, "--resume", "--encoding", "cope,none", "--no-report")
    assert results(out)[:1] == earlier and len(results(out)) == 2
