"""The experiments under mpirun."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, metrics_lines, results, run, saved_steps, smoke, striped_images, wait_until

TWO = ["mpirun", "-n", "2"]
LONG = ["--no-report", "--encoding", "cope", "--steps", "1500", "--resume"]


def losses(out):
    return [line["loss"] for line in metrics_lines(out) if "loss" in line]


@pytest.mark.parametrize("name", ["counting", "flip-flop", "language-model", "vit"])
def test_two_ranks_train_like_one_process(tmp_path, name):
    flags = ["--no-report", "--encoding", "learned,rope", "--batch", "7", "--dropout", "0.1", "--rate", "1e-3"]
    if name == "vit":
        flags += ["--dataset", "folder", "--data", striped_images(tmp_path / "images"), "--crop", "1", "--flip"]
    else:
        flags += ["--steps", "12"]
    alone = run(*smoke(name, tmp_path / "one", *flags))
    together = run(*TWO, *smoke(name, tmp_path / "two", *flags))
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=1e-4)
    assert len(losses(tmp_path / "two")) > 20 and len(results(tmp_path / "two")) == 2
    assert len(together.stdout.splitlines()) == len(alone.stdout.splitlines())


def test_a_killed_rank_ends_the_job_and_resuming_changes_nothing(tmp_path):
    run(*TWO, *smoke("counting", tmp_path / "unbroken", *LONG))
    out = tmp_path / "killed"
    command = [str(word) for word in (*TWO, *smoke("counting", out, *LONG, "--checkpoint-seconds", "0.01"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        wait_until(job, lambda: saved_steps(out) >= 100)
        children = [
            pid for task in Path(f"/proc/{job.pid}/task").iterdir() for pid in (task / "children").read_text().split()
        ]
        os.kill(int(children[-1]), signal.SIGKILL)
        assert "signal 9" in "".join(job.communicate(timeout=60)) and job.returncode != 0
    assert "resuming at step" in run(*TWO, *smoke("counting", out, *LONG)).stderr
    assert (out / "metrics.jsonl").read_bytes() == (tmp_path / "unbroken/metrics.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "error: rank 1: "),
        (["--data", ROOT / "tests/data/reference/counting-3var"], "other settings or data than rank 0"),
    ],
)
def test_a_rank_that_fails_alone_ends_the_job_with_its_message(tmp_path, flags, message):
    one = ["-n", "1", *smoke("counting", tmp_path, *LONG)]
    assert message in run("mpirun", *one, ":", *one, *flags, ok=False, timeout=60).stderr


def test_a_diverged_run_is_recorded_and_the_next_goes_on(tmp_path):
    run(*TWO, *smoke("counting", tmp_path, "--no-report", "--rate", "1e30"), ok=False, timeout=60)
    assert ["diverged" in r["error"] for r in results(tmp_path)] == [True] * 3


def test_what_cannot_be_shared_is_refused(tmp_path):
    for command in (smoke("causal-embeddings", tmp_path), [BUILD / "bin/counting", "--write-data", tmp_path]):
        assert "without mpirun" in run(*TWO, *command, ok=False, timeout=60).stderr
    assert not list(tmp_path.iterdir())


def test_a_pmix_launcher_gives_one_job(tmp_path):
    as_under_slurm = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2"]
    done = run(*TWO, *as_under_slurm, *smoke("counting", tmp_path, "--no-report", "--encoding", "none"), timeout=60)
    assert done.stderr.count("Writing to") == 1 and len(results(tmp_path)) == 1
