"""Lists of numbers, encodings' options, exported tables, and runs side by side."""

import csv
import json
import signal
import statistics
import subprocess

import pytest
from conftest import BUILD, results, run, saved_steps, smoke, striped_images, wait_until


def counting(out, *flags, **options):
    return run(*smoke("counting", out, "--no-report", "--steps", "10", *flags), **options)


def test_every_combination_is_a_run_and_equals_that_run_alone(tmp_path):
    counting(tmp_path / "swept", "--encoding", "rope", "--rate", "1e-3,5e-3,0.001", "--statements", "12,30")
    runs = results(tmp_path / "swept")
    points = [(r["settings"]["statements"], r["settings"]["rate"]) for r in runs]
    assert points == [(12, 1e-3), (12, 5e-3), (30, 1e-3), (30, 5e-3)]
    assert runs[3]["label"] == "rope statements 30 rate 0.005"
    counting(tmp_path / "alone", "--encoding", "rope", "--rate", "5e-3", "--statements", "30")
    checkpoints = [tmp_path / "swept" / runs[3]["run"], tmp_path / "alone/rope_seed1"]
    assert len({run(BUILD / "bin/counting", "--model", path).stdout for path in checkpoints}) == 1
    assert results(tmp_path / "alone")[0]["metrics"] == runs[3]["metrics"]


def test_a_sweep_resumes_and_grows_but_a_single_value_stays(tmp_path):
    counting(tmp_path, "--encoding", "none", "--rate", "1e-3,5e-3")
    first = results(tmp_path)
    assert ": step" not in counting(tmp_path, "--resume").stderr
    counting(tmp_path, "--resume", "--rate", "0.01")
    assert results(tmp_path)[:2] == first and results(tmp_path)[2]["label"] == "none rate 0.01"
    assert "--width 16, not 16,32" in counting(tmp_path, "--resume", "--width", "16,32", ok=False).stderr
    message = run(BUILD / "bin/counting", "--model", tmp_path / first[0]["run"], "--statements", "9,12", ok=False)
    assert "--statements takes one value" in message.stderr


def test_a_default_follows_a_swept_flag_also_when_resumed(tmp_path):
    command = smoke("selective-copy", tmp_path, "--no-report", "--steps", "2", "--encoding", "cope")
    run(*command, "--tokens", "4,6")
    run(*command, "--resume", "--seeds", "2")
    assert [r["settings"]["positions"] for r in results(tmp_path)] == [8, 12, 8, 12]


@pytest.mark.parametrize(
    ("name", "flags", "count"),
    [
        ("language-model", ["--context", "4,8", "--steps", "2", "--encoding", "relative"], 2),
        ("vit", ["--patch", "2,4", "--dataset", "folder", "--encoding", "general(hidden=4)"], 2),
        ("causal-embeddings", ["--rate", "1e-3,2e-3", "--steps", "4", "--arms", "pretrained,causal"], 6),
    ],
)
def test_the_other_experiments_sweep(tmp_path, name, flags, count):
    data = ["--data", striped_images(tmp_path / "images")] if name == "vit" else []
    run(*smoke(name, tmp_path / "out", "--no-report", *flags, *data))
    runs = results(tmp_path / "out")
    assert len(runs) == count and runs[-1]["metrics"] and runs[-1]["sweep"] != runs[0].get("sweep")


def test_options_reach_the_encoding_and_its_checkpoint(tmp_path):
    counting(tmp_path, "--encoding", "cope(scale_position_term=false, positions=5)+rope(base=500),rope")
    both, plain = results(tmp_path)
    assert (both["encoding"], plain["encoding"]) == (
        "cope(positions=5,scale_position_term=false)+rope(base=500)",
        "rope",
    )
    data = (tmp_path / both["run"] / "checkpoint.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert header["block.0.cope.table"]["shape"] == [5, 8] and header["__metadata__"]["setting.rope.base"] == "500"
    printed = run(BUILD / "bin/counting", "--model", tmp_path / both["run"]).stdout
    assert f"{100 * both['metrics']['longer_error']:.2f}" in printed


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cope(rows=3)", ['"rows"', "positions"]),
        ("rope(factor=2)", ['"factor"', "base"]),
        ("cope(positions=2.5)", ["whole number", "2.5"]),
        ("rope(base=nan)", ["base", "nan"]),
        ("rope(base=2,base=3)", ["twice"]),
        ("rope(base=2", ["bracket"]),
        ("rope(500)", ["option=value"]),
        ("rope+", ["not one of"]),
    ],
)
def test_a_wrong_option_is_named_and_leaves_no_folder(tmp_path, encoding, words):
    message = counting(tmp_path / "out", "--encoding", encoding, ok=False).stderr
    assert all(word in message for word in words) and not (tmp_path / "out").exists(), message


def test_all_is_what_the_list_names(tmp_path):
    lines = run(BUILD / "bin/counting", "--list-encodings").stdout.splitlines()
    listed = {name: options for name, *options in map(str.split, lines)}
    assert "positions" in listed["cope"] and listed["alibi"] == []
    run(
        *smoke(
            "counting",
            tmp_path,
            "--no-report",
            "--steps",
            "1",
            "--programs",
            "16",
            "--test-programs",
            "4",
            "--encoding",
            "all",
        )
    )
    assert [r["encoding"] for r in results(tmp_path)] == list(listed)


def test_the_tables_give_mean_and_deviation(tmp_path):
    printed = run(BUILD / "bin/task", "copy", *smoke("", tmp_path, "--no-report", "--seeds", "1,2,3")[1:]).stdout
    errors = [100 * r["metrics"]["longer_token_error"] for r in results(tmp_path) if r["encoding"] == "rope"]
    mean, deviation = f"{statistics.mean(errors):.2f}", f"{statistics.stdev(errors):.2f}"
    assert f"{mean} ± {deviation}" in printed and f"| {mean} ± {deviation} |" in (tmp_path / "results.md").read_text()
    assert f"& {mean} $\\pm$ {deviation} &" in (tmp_path / "results.tex").read_text()
    row = next(row for row in csv.DictReader((tmp_path / "results.csv").open()) if row["encoding"] == "rope")
    assert (row["longer_token_error %"], row["longer_token_error % sd"]) == (mean, deviation)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_runs_side_by_side_stop_with_their_parent_and_end_as_one_after_the_other(tmp_path, stop):
    flags = ["--no-report", "--steps", "400", "--resume"]
    run(*smoke("counting", tmp_path / "one", *flags, "--threads", "1"))
    out = tmp_path / "two"
    command = [str(word) for word in smoke("counting", out, *flags, "--threads", "2", "--checkpoint-seconds", "0.01")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_until(process, lambda: len(list(out.glob("*/checkpoint.safetensors"))) == 2 and saved_steps(out) > 50)
        process.send_signal(stop)
        process.communicate()  # it ends when every worker has
    assert saved_steps(out) < 1200
    run(*command)
    assert (out / "metrics.jsonl").read_bytes() == (tmp_path / "one/metrics.jsonl").read_bytes()
    assert [r["metrics"] for r in results(out)] == [r["metrics"] for r in results(tmp_path / "one")]
