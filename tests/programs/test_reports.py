import json
import re
import shutil
import sys

import pytest
from conftest import ROOT, metrics_lines, results, run, smoke
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    run(*smoke("counting", folder, "--encoding", "cope", "--wandb", "tests", "--tensorboard"), env=OFFLINE)
    return folder


def logged_losses(out):
    return {line["step"]: line["loss"] for line in metrics_lines(out) if "loss" in line}


def test_the_report_is_one_page_with_the_results_and_the_command(out):
    page = (out / "report.html").read_text()
    assert f"{100 * results(out)[0]['metrics']['test_error']:.2f}" in page and "Golovneva" in page
    assert "examples/run counting --preset smoke --encoding cope" in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3


def test_users_text_stays_text(tmp_path):
    data = tmp_path / "<script>$\\x$"
    data.mkdir()
    for split in ("train", "valid", "test"):
        (data / f"{split}.jsonl").write_text(
            json.dumps({"context": "<b> $\\frac$", "question": "é", "answer": "$\\x$"})
        )
    run(*smoke("counting", tmp_path / "out", "--data", data, "--encoding", "none", "--steps", "2"))
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_without_python_the_run_succeeds_and_the_report_can_follow(tmp_path):
    done = run(*smoke("counting", tmp_path, "--encoding", "none"), env={"ATTNPOS_PYTHON": tmp_path / "absent"})
    assert f"examples/run report {tmp_path}" in done.stderr and not (tmp_path / "report.html").exists()
    run(ROOT / "examples/run", "report", tmp_path)
    assert "commonest answer" in (tmp_path / "report.html").read_text()


def test_tensorboard_holds_the_metrics(out):
    events = EventAccumulator(str(out / "tensorboard/cope_shared_seed1")).Reload()
    assert {event.step: event.value for event in events.Scalars("loss")} == pytest.approx(logged_losses(out))
    assert events.Scalars("test_error")[0].value == pytest.approx(results(out)[0]["metrics"]["test_error"])
    assert len(events.Tags()["images"]) == 2


def test_an_offline_wandb_run_holds_the_metrics(out, tmp_path):
    (path,) = out.glob("wandb/offline-run-*/*.wandb")
    printed = run(sys.executable, "-m", "wandb", "leet", "inspect", "--json", path, env=OFFLINE).stdout
    records = [json.loads(line) for line in printed.splitlines()]
    history = [record["history"]["item"] for record in records if record["type"] == "history"]
    assert {row["_step"]: row["loss"] for row in history} == logged_losses(out)
    assert history[-1]["test_error"] == results(out)[0]["metrics"]["test_error"]
    config = next(record["run"]["config"]["update"] for record in records if record["type"] == "run")
    assert (config["encoding"], config["width"]) == ("cope", 16)
    assert len(list(path.parent.glob("files/media/images/*.png"))) == 2

    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("wandb"))
    run(ROOT / "examples/run", "wandb", copy, "--project", "tests", env=OFFLINE)
    assert not list(copy.glob("wandb/offline-run-*"))  # it is logged only once


def test_a_run_that_was_not_uploaded_is_not_marked_so(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("wandb"))
    done = run(ROOT / "examples/run", "wandb", copy, "--project", "other", env=OFFLINE | {"WANDB_MODE": "disabled"})
    assert "disabled" in done.stderr
    assert {path.name: path.read_text() for path in copy.glob("*/wandb-*")} == {"wandb-offline-projects.txt": "tests\n"}


def test_long_and_foreign_tokens_are_drawn_without_a_complaint(tmp_path):
    panel = {"title": "attention", "heat": [[1, 2, 3]], "xticks": ["東京", "x" * 500, "\x07"], "yticks": ["head"]}
    (tmp_path / "picture").write_text(json.dumps({"title": "🦙" * 300, "columns": 1, "panels": [panel]}))
    done = run(ROOT / "examples/tools/run", "draw", tmp_path / "picture", tmp_path / "a.png")
    assert "Warning" not in done.stderr and (tmp_path / "a.png").stat().st_size > 5000
