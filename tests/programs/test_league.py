import csv
import json
import re
import shutil

import numpy as np
import pytest
from conftest import BUILD, ROOT, results, run, smoke
from scipy import stats

FLAGS = ["--no-report", "--tasks", "copy,flip-flop", "--encoding", "none,alibi", "--seeds", "4,5,6"]


def rows(printed, number=0):
    """The cells of one of the printed tables, by its first column."""
    tables = [block for block in printed.split("\n\n") if block.startswith(("encoding  ", "against  "))]
    head, *lines = (re.split(r"\s{2,}", line) for line in tables[number].splitlines())
    return {line[0]: dict(zip(head, line, strict=True)) for line in lines}


def numbers(cell):
    return [float(number) for number in re.findall(r"[-+]?[\d.]+", cell)]


def reported_runs(out, encoding, task):
    return [r for r in results(out) if (r["encoding"], r["settings"]["task"]) == (encoding, task) and r["seed"] < 100]


def students_interval(by_seed, least, most):
    """The mean, and the interval's ends."""
    reach = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
    return np.clip(by_seed.mean() + np.array([0, -reach, reach]), least, most).tolist()


def errors_by_seed(league_file):
    def of_task(record):
        scores = 100 * np.array(record["scores"])
        return (scores[:, 0] + scores[:, 1:].mean(1)) / 2

    by_label = json.loads(league_file.read_text())["results"]
    return {label: np.mean([of_task(record) for record in tasks.values()], 0) for label, tasks in by_label.items()}


def test_seeds_that_are_never_tested_pick_the_rate(tmp_path):
    run(
        *smoke("league", tmp_path, *FLAGS, "--rate", "1e-5,1e-4,1e-3", "--more-rates", "1", "--tuning-seeds", "101,102")
    )
    runs = [r for r in results(tmp_path) if r["label"].startswith("copy alibi")]
    tuning = [r for r in runs if r["seed"] > 100]
    assert all(list(r["metrics"]) == ["validation"] for r in tuning)
    assert [r["settings"]["rate"] for r in tuning if r["seed"] == 101] == [1e-5, 1e-4, 1e-3, 1e-2]
    finalists = {r["settings"]["rate"] for r in tuning if r["seed"] == 102}
    total = {
        rate: sum(r["metrics"]["validation"] for r in tuning if r["settings"]["rate"] == rate) for rate in finalists
    }
    reported = [(r["seed"], r["settings"]["rate"]) for r in runs if r["seed"] < 100]
    assert 1e-5 not in finalists and reported == [(seed, min(total, key=total.get)) for seed in (4, 5, 6)]
    assert "never reported" in run(*smoke("league", tmp_path / "other", "--seeds", "101"), ok=False).stderr


def test_the_means_and_intervals_are_scipys(tmp_path):
    tasks = ["copy", "flip-flop", "indirect-indexing"]
    flags = ["--no-report", "--tasks", ",".join(tasks), "--encoding", "none,alibi", "--rate", "0.02", "--steps", "100"]
    table = rows(run(*smoke("league", tmp_path, *flags, "--seeds", "1,2,3,4,5,6,7,8")).stdout)
    details = list(csv.DictReader((tmp_path / "results.csv").open()))

    def require_interval(printed, *samples):
        assert printed == pytest.approx(students_interval(np.mean(samples, 0), 0, 100), abs=0.051)

    for encoding, row in table.items():
        for column, metric in (("exact", "exact"), ("error", "scores")):
            by_task = [
                100 * np.array([r["metrics"][metric] for r in reported_runs(tmp_path, encoding, t)]) for t in tasks
            ]
            require_interval(numbers(row[column]), *((x[:, 0] + x[:, 1:].mean(1)) / 2 for x in by_task))
        assert [x.shape for x in by_task] == [(8, 4), (8, 4), (8, 2)]
        for task, x in zip(tasks, by_task, strict=True):
            assert numbers(row[task]) == pytest.approx([x[:, 0].mean(), x[:, 1:].mean(), sum(x[:, 0] <= 5)], abs=0.051)
        (line,) = (d for d in details if (d["encoding"], d["task"], d["test"]) == (encoding, "copy", "4x"))
        require_interval([float(line[name]) for name in ("score", "score low", "score high")], by_task[0][:, 2])


def test_a_newcomer_gets_its_difference_from_each_stored_row(tmp_path):
    printed = run(*smoke("league", tmp_path, "--no-report", "--encoding", "t5,stored")).stdout
    table, differences = rows(printed), rows(printed, 1)
    assert set(differences) == set(table) - {"t5 per-head"} and len(differences) == 4
    for name, row in differences.items():
        wanted = numbers(table["t5 per-head"]["error"])[0] - numbers(table[name]["error"])[0]
        assert numbers(row["difference in error"])[0] == pytest.approx(wanted, abs=0.151)
        assert row["verdict"] == "too few seeds"
    assert all(row["rank"].endswith("(1 to 5)") for row in table.values())


def test_differences_and_verdicts_are_those_of_scipys_paired_test(tmp_path):
    flags = ["--no-report", "--encoding", "t5,learned,stored", "--seeds", "1,2,3,4"]
    printed = run(*smoke("league", tmp_path, *flags)).stdout
    errors = errors_by_seed(tmp_path / "league.json")
    first, second = sorted(errors, key=lambda label: errors[label].mean())
    for table, own, rival in ((1, first, second), (2, second, first)):
        row = rows(printed, table)[rival]
        mean, low, high = students_interval(errors[own] - errors[rival], -100, 100)
        assert numbers(row["difference in error"]) == pytest.approx([mean, low, high], abs=0.051)
        assert row["verdict"] == ("better" if high < 0 else "worse" if low > 0 else "no clear difference")


def test_one_seed_gives_no_interval(tmp_path):
    printed = run(*smoke("league", tmp_path, "--no-report", "--encoding", "t5,stored", "--seeds", "1")).stdout
    assert len(numbers(rows(printed)["t5 per-head"]["error"])) == 1
    assert {(len(numbers(r["difference in error"])), r["verdict"]) for r in rows(printed, 1).values()} == {
        (1, "too few seeds")
    }
    lines = [line for line in csv.DictReader((tmp_path / "results.csv").open()) if line["encoding"] == "t5 per-head"]
    assert {(bool(line["score"]), line["score low"], line["exact high"]) for line in lines} == {(True, "", "")}


def test_a_resumed_league_trains_only_what_is_missing(tmp_path):
    run(*smoke("league", tmp_path, "--no-report", "--tasks", "copy"))
    first = results(tmp_path)
    assert {r["seed"] for r in first} == {101, 1, 2}
    done = run(BUILD / "bin/league", "--out", tmp_path, "--resume", "--no-report", "--seeds", "7", "--language-model")
    added = results(tmp_path)[len(first) :]
    assert results(tmp_path)[: len(first)] == first and rows(done.stdout)["alibi"]["seeds"] == "3"
    assert {r["seed"] for r in added if r["settings"]["task"] != "language-model"} == {7}
    assert numbers(rows(done.stdout, 1)["alibi"]["64 letters"])[0] > 1


def test_a_diverged_rate_is_passed_over_and_a_diverged_seed_is_all_wrong(tmp_path):
    done = run(*smoke("league", tmp_path / "a", *FLAGS, "--rate", "1e30,0.01", "--more-rates", "0"), ok=False)
    assert {r["settings"]["rate"] for r in results(tmp_path / "a") if r["seed"] != 101} == {0.01}
    assert "diverged" in done.stderr and "diverged" not in done.stdout
    done = run(*smoke("league", tmp_path / "b", *FLAGS, "--rate", "1e30"), ok=False)
    assert rows(done.stdout)["none"]["copy"] == "100.0 / 100.0 [0] (3 diverged)"


@pytest.mark.parametrize(
    ("flags", "words"), [(["--steps", "5"], "refused: their recipe has --steps"), (["--rate", "0.3"], "--rate")]
)
def test_stored_rows_of_another_recipe_are_refused(tmp_path, flags, words):
    done = run(*smoke("league", tmp_path, "--no-report", "--tasks", "copy", "--encoding", "none,stored", *flags))
    assert words in done.stderr and "(stored)" not in done.stdout


def test_a_league_of_the_first_method_opens_and_takes_no_new_rows(tmp_path):
    out = shutil.copytree(ROOT / "tests/data/run_v1_league", tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    command = [BUILD / "bin/league", "--out", out, "--resume"]
    done = run(*command)
    assert "earlier method" in done.stderr and "alibi" in rows(done.stdout) and (out / "report.html").exists()
    assert "earlier method" in run(*command, "--encoding", "rope", ok=False).stderr
    assert all(path.read_bytes() == content for path, content in before.items())
    (out / "findings.json").unlink()
    assert results(out)[0]["run"] in run(*command, "--no-report").stdout


def test_the_stored_rows_ranks_are_holms(tmp_path):
    table = rows(run(BUILD / "bin/league", "--out", tmp_path, "--no-report", "--encoding", "stored").stdout)
    errors = errors_by_seed(ROOT / "examples/league/stored/quick.json")
    for label, own in errors.items():
        tests = stats.ttest_1samp([own - other for other in errors.values() if other is not own], 0, axis=1)
        order = np.argsort(tests.pvalue)
        clear = np.maximum.accumulate(tests.pvalue[order] * np.arange(len(order), 0, -1)) < 0.05
        behind = tests.statistic[order] > 0
        wanted = [1 + sum(behind), 1 + sum(clear & behind), len(errors) - sum(clear & ~behind)]
        assert numbers(table[f"{label} (stored)"]["rank"]) == wanted


def test_the_stored_results_fit_the_default_recipe_and_are_the_table_in_the_docs(tmp_path):
    done = run(BUILD / "bin/league", "--out", tmp_path, "--no-report", "--encoding", "stored")
    assert len(rows(done.stdout)) >= 14 and "stored rows" not in done.stderr
    assert (tmp_path / "results.md").read_text().replace(" (stored)", "") in (ROOT / "docs/results.md").read_text()
    stored = json.loads((ROOT / "examples/league/stored/quick.json").read_text())["results"]
    assert all(record["seeds"] == [1, 2, 3, 4, 5] for tasks in stored.values() for record in tasks.values())
