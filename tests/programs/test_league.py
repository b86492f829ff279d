import json
import re
import statistics

import pytest
from conftest import BUILD, ROOT, results, run, smoke

FLAGS = ["--no-report", "--tasks", "copy,flip-flop", "--encoding", "none,alibi", "--seeds", "4,5,6"]


def rows(printed):
    """The table's cells, by encoding and test."""
    head, *lines = (re.split(r"\s{2,}", line) for line in printed.splitlines() if re.search(r"  (test|in|out)  ", line))
    return {(line[0], line[1]): dict(zip(head, line, strict=True)) for line in lines}


def test_validation_picks_the_rate_and_the_table_gives_that_rates_seeds(tmp_path):
    table = rows(run(*smoke("league", tmp_path, *FLAGS, "--rate", "1e-6,0.02,1e-5")).stdout)
    assert len(table) == 4
    for task in ("copy", "flip-flop"):
        scores = {}
        for encoding in ("none", "alibi"):
            runs = [r for r in results(tmp_path) if (r["encoding"], r["settings"]["task"]) == (encoding, task)]
            assert [r["seed"] for r in runs] == [4, 4, 4, 5, 6]
            best = min(runs[:3], key=lambda r: (r["metrics"]["validation"], r["metrics"]["validation_loss"]))
            assert {r["settings"]["rate"] for r in runs[3:]} == {best["settings"]["rate"]}
            errors = [100 * r["metrics"]["out"] for r in (best, *runs[3:])]
            scores[encoding] = statistics.mean(errors), statistics.stdev(errors)
        least, its_spread = min(scores.values())
        for encoding, (mean, spread) in scores.items():
            mark = "*" if mean - least <= spread + its_spread else ""
            assert table[encoding, "out"][task] == f"{mean:.1f} ± {spread:.1f}{mark}"


def test_a_resumed_league_trains_only_what_is_missing(tmp_path):
    run(*smoke("league", tmp_path, *FLAGS))
    first = results(tmp_path)
    done = run(BUILD / "bin/league", "--out", tmp_path, "--resume", "--no-report", "--seeds", "7", "--language-model")
    added = results(tmp_path)[len(first) :]
    assert results(tmp_path)[: len(first)] == first and "perplexity" in done.stdout
    assert {r["seed"] for r in added if r["settings"]["task"] != "language-model"} == {7}
    assert float(rows(done.stdout)["alibi", "in"]["language-model"].split()[0]) > 1


def test_a_diverged_rate_is_passed_over(tmp_path):
    done = run(*smoke("league", tmp_path, *FLAGS, "--rate", "1e30,0.01"), ok=False)
    assert {r["settings"]["rate"] for r in results(tmp_path) if r["seed"] != 4} == {0.01}
    assert "diverged" in done.stderr and "diverged" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "words"), [(["--steps", "5"], "refused: their recipe has --steps"), (["--rate", "0.3"], "--rate")]
)
def test_stored_rows_of_another_recipe_are_refused(tmp_path, flags, words):
    done = run(*smoke("league", tmp_path, "--no-report", "--tasks", "copy", "--encoding", "none,stored", *flags))
    assert words in done.stderr and "(stored)" not in done.stdout


def test_the_stored_results_fit_the_default_recipe_and_are_the_table_in_the_docs(tmp_path):
    done = run(BUILD / "bin/league", "--out", tmp_path, "--no-report", "--encoding", "stored")
    assert len(rows(done.stdout)) >= 24 and "stored rows" not in done.stderr
    assert (tmp_path / "results.md").read_text().replace(" (stored)", "") in (ROOT / "docs/league.md").read_text()
    stored = json.loads((ROOT / "examples/league/stored/quick.json").read_text())["results"]
    assert all(record["seeds"] == [1, 2, 3] for tasks in stored.values() for record in tasks.values())
