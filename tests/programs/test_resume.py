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
from safetensors.numpy import load_file, save_file

STEPS = 2500  # for each of two encodings: far more than twenty kills get through
FLAGS = ["--no-report", "--encoding", "learned,cope", "--steps", STEPS, "--dropout", "0.1", "--threads", "1"]


def start(out, *flags):
    command = smoke("counting", out, *FLAGS, "--resume", *flags)
    return subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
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


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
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


@pytest.mark.parametrize("name", ["vit", "language-model"])
def test_a_first_release_folder_goes_on_though_its_data_is_now_read_differently(tmp_path, name):
    """Each was stopped within its run: one on JPEG files, the other on a text with curly quotes."""
    out = shutil.copytree(ROOT / f"tests/data/run_v1_{name}", tmp_path / "out")
    striped_images(tmp_path / "images")
    (tmp_path / "poem.txt").write_text("".join(f"“Line {n % 7}”, then line {n % 5}.\n" for n in range(400)))
    before = saved_steps(out)
    done = run(BUILD / "bin" / name, "--out", out, "--resume", "--no-report", cwd=tmp_path)
    assert before > 0 and f"resuming at step {before}" in done.stderr and "error" not in results(out)[0]


def test_a_stopped_sweep_of_the_second_release_goes_on(tmp_path):
    """583e0c2 wrote it with lists of sizes and of data seeds, and was stopped within a run."""
    out = shutil.copytree(ROOT / "tests/data/run_v1_sweep", tmp_path / "out")
    earlier, baselines = results(out), json.loads((out / "run.json").read_text())["baselines"]
    done = run(BUILD / "bin/counting", "--out", out, "--resume", "--no-report")
    assert re.search(r"resuming at step [1-9]", done.stderr) and len(results(out)) == 4
    assert earlier and all(result in results(out) for result in earlier)
    run(BUILD / "bin/counting", "--out", out, "--resume", "--no-report", "--data-seed", "3")
    about = json.loads((out / "run.json").read_text())
    assert about["version"] == 2 and len(about["baselines"]) == 6 and baselines.items() <= about["baselines"].items()


def test_the_first_releases_best_score_moves_to_where_it_is_read_now(tmp_path):
    out = shutil.copytree(ROOT / "tests/data/run_v1", tmp_path / "out")
    checkpoint = out / "cope_shared_seed1/checkpoint.safetensors"
    tensors, notes = load_file(checkpoint), safe_open(checkpoint, "numpy").metadata()
    save_file(tensors, checkpoint.with_name("best.safetensors"), notes)
    notes["note.progress"] = json.dumps(json.loads(notes["note.progress"]) | {"best": 0.75, "since_best": 2})
    save_file(tensors, checkpoint, notes)
    run(BUILD / "bin/counting", "--out", out, "--resume", "--no-report")
    assert json.loads(safe_open(checkpoint, "numpy").metadata()["note.attnpos.early_stopping"]) == [2, 0.75]
    assert safe_open(checkpoint.with_name("best.safetensors"), "numpy").metadata()["note.score"] == "0.75"
    assert all(np.array_equal(tensor, tensors[name]) for name, tensor in load_file(checkpoint).items())


@pytest.mark.parametrize("name", ["findings.json", "report.html", "rope_seed1/pictures.json"])
def test_a_file_that_the_study_did_not_write_stays(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert name.split("/")[0] in run(*smoke("counting", tmp_path, "--encoding", "rope"), ok=False).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_so_does_one_that_came_later(tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "copy")
    for name in ("findings.json", "report.html"):
        (out / name).write_text("[]")
    done = run(BUILD / "bin/counting", "--out", out, "--resume", "--encoding", "sink")
    assert "move it first" in done.stderr
    assert [(out / name).read_text() for name in ("findings.json", "report.html")] == ["[]", "[]"]


def test_an_impossible_encoding_is_refused_at_once_and_a_long_one_runs(tmp_path):
    out = tmp_path / "out"
    assert "pope+path" in run(*smoke("counting", out, "--encoding", "rope,pope+path"), ok=False).stderr
    assert not out.exists()
    long = "+".join(["rope(base=500,rotary_size=4,turning_share=0.5)"] * 6)
    run(*smoke("counting", out, "--encoding", long, "--steps", "2", "--seeds", "1,2", "--no-report"))
    assert len({result["run"] for result in results(out)}) == 2


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2> >(true)"])
def test_a_run_outlives_its_standard_error(tmp_path, redirection):
    run("bash", "-c", f'exec "$@" {redirection}', "-", *smoke("counting", tmp_path, "--no-report"))
    assert len(results(tmp_path)) == 3 and saved_steps(tmp_path) == 300


def test_a_checkpoint_without_its_study_is_not_adopted(tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "copy", ignore=shutil.ignore_patterns("*.json", "*.jsonl"))
    for flags in ([], ["--resume"]):
        assert "checkpoint.safetensors" in run(*smoke("counting", out, "--rate", "1", *flags), ok=False).stderr


@pytest.mark.parametrize("file", ["results.json", "run.json"])
def test_a_damaged_file_of_a_study_is_named(tmp_path, unbroken, file):
    out = shutil.copytree(unbroken, tmp_path / "copy")
    (out / file).write_text("{}")
    message = run(BUILD / "bin/counting", "--out", out, "--resume", ok=False).stderr
    assert f"{out / file} is damaged" in message and "json.exception" not in message


def test_a_text_is_found_from_any_folder_and_compared_by_content(tmp_path):
    (tmp_path / "a.txt").write_text("one two three four\n" * 400)
    run(*smoke("language-model", "out", "--text", "a.txt", "--encoding", "none", "--no-report"), cwd=tmp_path)
    resume = [BUILD / "bin/language-model", "--out", tmp_path / "out", "--resume", "--no-report"]
    run(*resume, "--encoding", "rope", cwd="/")
    moved = (tmp_path / "a.txt").rename(tmp_path / "b.txt")
    run(*resume, "--text", moved, "--encoding", "alibi")
    moved.write_text("one two four four\n" * 400)
    assert "the data is not" in run(*resume, ok=False).stderr and len(results(tmp_path / "out")) == 3


def test_a_model_of_ones_own_stops_early_and_resumes(tmp_path):
    assert len((ROOT / "examples/own_model/main.cpp").read_text().splitlines()) < 100
    unbroken = run(BUILD / "bin/own_model", tmp_path / "unbroken").stdout
    steps, best, error = map(float, re.search(r"step (\d+);.* step (\d+)\nsquared error ([^,]+)", unbroken).groups())
    assert steps == best + 200 < 20_000 and error < 0.05
    with subprocess.Popen([BUILD / "bin/own_model", tmp_path / "killed"], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (tmp_path / "killed/best.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    resumed = run(BUILD / "bin/own_model", tmp_path / "killed").stdout
    assert resumed.startswith("resuming at step") and resumed.endswith(unbroken)
