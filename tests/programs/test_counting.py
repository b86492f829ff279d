import re

import pytest
from conftest import BUILD, ROOT, metrics_lines, results, run, smoke


def counting(out, *flags, **options):
    return run(*smoke("counting", out, "--no-report", *flags), **options)


def test_the_default_comparison(tmp_path):
    done = counting(tmp_path, "--seeds", "1,2")
    runs = results(tmp_path)
    assert [(r["encoding"], r["seed"]) for r in runs] == [
        (e, s) for e in ("learned", "relative", "cope") for s in (1, 2)
    ]
    for r in runs:
        assert all(0 <= r["metrics"][name] <= 1 for name in ("test_error", "longer_error", "shorter_error"))
        assert r["seconds"] > 0 and r["settings"]["statements"] == 24
    assert "commonest answer" in done.stdout and "step 100/100" in done.stderr and "step 100" not in done.stdout


def test_cope_learns_to_count(tmp_path):
    counting(tmp_path, "--encoding", "cope", "--steps", "1200", "--width", "32", "--programs", "3000")
    assert results(tmp_path)[0]["metrics"]["test_error"] <= 0.03


def test_a_run_repeats_bit_for_bit_on_any_threads(tmp_path):
    for threads in "123":
        counting(tmp_path / threads, "--threads", threads, "--dropout", "0.1", "--batch", "64", "--steps", "20")
    assert len({(tmp_path / threads / "metrics.jsonl").read_bytes() for threads in "123"}) == 1


def listed_encodings():
    return re.search(r"Known: ([^\[]+)\[", run(BUILD / "bin/counting", "--help").stdout).group(1).split()


def test_every_listed_encoding_lowers_the_loss(tmp_path):
    names = listed_encodings()
    counting(tmp_path, "--encoding", ",".join(names))
    for name in names:
        losses = [line["loss"] for line in metrics_lines(tmp_path) if line["encoding"] == name and "loss" in line]
        assert sum(losses[-5:]) < sum(losses[:5]), name


def test_every_listed_encoding_trains(tmp_path):
    names = listed_encodings()
    assert {"none", "cope", "fire", "rope-yarn", "forgetting"} <= set(names)
    names += ["cope+relative", "cope+rope"]
    counting(
        tmp_path,
        "--encoding",
        ",".join(names),
        "--sharing",
        "shared,per-head",
        "--form",
        "vector,scalar",
        "--steps",
        "3",
    )
    assert {r["encoding"] for r in results(tmp_path)} == set(names)
    last_losses = {line["label"]: line["loss"] for line in metrics_lines(tmp_path) if "loss" in line}
    del last_losses["rope-yarn-unrounded"]  # on programs this short, no pair lies on the ramp
    assert len(set(last_losses.values())) == len(last_losses)  # no two names build the same model


def test_the_authors_files_are_read(tmp_path):
    done = counting(tmp_path, "--data", ROOT / "tests/data/reference/counting-3var", "--encoding", "cope")
    assert "64 programs from files" in done.stdout
    assert set(results(tmp_path)[0]["metrics"]) == {"validation_error", "test_error", "mixed_error"}


def test_a_custom_encoding_trains_beside_cope(tmp_path):
    done = run(*smoke("custom_encoding", tmp_path, "--no-report"))
    assert "gradients agree" in done.stderr
    assert [r["encoding"] for r in results(tmp_path)] == ["ripple", "cope"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bogus"], ["--bogus"]),
        (["--encoding", "cope,nope"], ['"nope"', "relative"]),
        (["--width", "10", "--heads", "3"], ["10", "3 heads"]),
        (["--steps", "0"], ["--steps", "got 0"]),
        (["--rate", "nan"], ["--rate", "nan"]),
        (["--seeds", "1,x"], ["--seeds", "x"]),
        (["--variables", "27"], ["26", "27"]),
        (["--data", "absent"], ["absent/train.jsonl"]),
    ],
)
def test_wrong_input_is_named_and_leaves_no_folder(tmp_path, flags, words):
    done = counting(tmp_path / "out", *flags, ok=False)
    assert all(word in done.stderr for word in words), done.stderr
    assert not (tmp_path / "out").exists()


def test_the_cuda_program_trains_or_says_that_there_is_no_device(tmp_path):
    if not (BUILD / "bin/counting-cuda").exists():
        pytest.skip("built without nvcc")
    has_device = "skipped" not in run("sh", "-c", f"'{BUILD}/bin/cuda_tests' --list_content; true").stdout
    done = run(*smoke("counting-cuda", tmp_path, "--backend", "cuda", "--no-report"), ok=has_device)
    assert "commonest answer" in done.stdout if has_device else "no CUDA device" in done.stderr


def test_a_launcher_with_one_task_needs_no_mpi(tmp_path):
    counting(tmp_path, "--encoding", "none", env={"PMI_SIZE": "1", "PMIX_RANK": "0"})
    assert len(results(tmp_path)) == 1
