"""What the exporter refuses, and a module on its way through an experiment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from attnpos.export.__main__ import main

BUILD = Path(os.environ["ATTNPOS_BUILD_DIR"])
MODULE = """import attnpos, random, torch
class Doubled(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x + 0), staticmethod(lambda _, dy: 2 * dy)
class Mine(torch.nn.Module):
    def __init__(self, heads, start=-2.0):
        super().__init__()
        self.rate = torch.nn.Parameter({start})
    def forward(self, q, k, x):
        return {term}
"""
START, TERM = "torch.full((heads,), start)", "attnpos.nn.alibi(attnpos.per_head(self.rate.exp()))"


def by_key(code):
    return f"attnpos.nn.forgetting(attnpos.per_key({code}))"


@pytest.mark.parametrize(
    ("start", "term", "words"),
    [
        (START, by_key("k.sort(3).values[..., 0]"), ["line 9", "`sort` cannot be exported"]),
        (START, by_key("k.sum(3) / undefined"), ["line 9", "NameError"]),
        (START, by_key("k.sum(3).roll(1, 2)"), ["mixes tokens"]),
        (START, by_key("k.sum(3) - k.sum(3).mean(2, keepdim=True)"), ["`mean`", "mixes tokens"]),
        (START, by_key("k.sum(3) * torch.arange(k.shape[2])"), ["`mul`", "their places"]),
        (START, by_key("k.sum(3) / k.shape[2]"), ["number of tokens"]),
        (START, by_key("k.sum(3) / max(1, k.shape[2] / 2048)"), ["number of tokens"]),
        (START, by_key("k.sum(3) / k.shape[0]"), ["number of sequences"]),
        (START, by_key("k.sum(3) * (1 if self.training else 2)"), ["`training`"]),
        (START, by_key("[self.rate.register_hook(abs), k.sum(3)][1]"), ["line 9", "`register_hook`"]),
        (START + "); self.calls = (0", by_key("setattr(self, 'calls', self.calls + 1) or k.sum(3)"), ["changes calls"]),
        (START + "); self.column = (self.rate[:, None]", by_key("k.sum(3) * self.column"), ["line 9", "would train"]),
        (START + "); self.later = (self.rate.data", by_key("k.sum(3) * self.later[:, None]"), ["would train"]),
        (START, TERM + "\nraise SystemExit(0)", ["line 10", "exits as it loads"]),
        (START, by_key("q.sum(3)"), ["made from q"]),
        (START, by_key("k.sum(3) * self.rate[0].item()"), ["Python number"]),
        (START, by_key("k.sum(3) * self.rate.tolist()[0]"), ["other numbers each time"]),
        (START, by_key("Doubled.apply(k.sum(3))"), ["DoubledBackward"]),
        (START, by_key("torch.nn.functional.dropout(k.sum(3))"), ["random numbers"]),
        (START, by_key("k.sum(3) + self.rate.data.mul_(0.9)[:, None]"), ["may not change a parameter"]),
        (START, "self.rate", ["must return a term"]),
        (START, "attnpos.rule(lambda pair: pair.score if pair.offset > 0 else 0)()", ["line 9", "torch.where"]),
        ("torch.randn(heads).sort().values", TERM, ["first values of rate", "`sort`"]),
        ("torch.randn(1).repeat(heads)", TERM, ["first values of rate", "`repeat`"]),
        ("torch.empty(heads)", TERM, ["torch.empty"]),
        ("torch.full((heads,), random.random())", TERM, ["must come from torch"]),
        ("torch.zeros(heads))", TERM, ["line 7", "SyntaxError"]),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(tmp_path, monkeypatch, start, term, words):
    (tmp_path / "mine.py").write_text(MODULE.format(start=start, term=term))
    monkeypatch.setattr(sys, "argv", ["export", f"{tmp_path}/mine.py:Mine"])
    with pytest.raises(SystemExit) as refusal:
        main()
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize(
    ("rate", "has_field", "takes_any_heads"),
    [
        ("self.rate * self.start", True, True),
        ("self.rate * self.start if self.start else self.rate.exp()", False, True),
        ("self.rate.exp() if q.shape[1] == 1 else self.rate", True, False),
        ("torch.where(torch.arange(q.shape[1]) % 2 == 0, self.rate, 0.0)", True, False),
    ],
)
def test_a_value_that_the_module_singles_out_is_fixed(tmp_path, monkeypatch, capsys, rate, has_field, takes_any_heads):
    term = f"attnpos.nn.alibi(attnpos.per_head({rate}))"
    (tmp_path / "mine.py").write_text(MODULE.format(start=START + "); self.start = (start", term=term))
    monkeypatch.setattr(sys, "argv", ["export", f"{tmp_path}/mine.py:Mine"])
    main()
    header = capsys.readouterr().out
    assert ("double start = -2.0;" in header, "exported with --heads" not in header) == (has_field, takes_any_heads)


def test_it_trains_with_options_beside_ours_and_a_change_is_noticed_on_resume(tmp_path):
    def flip_flop(*flags):
        command = [BUILD / "bin/flip-flop", "--out", "out", "--no-report", *flags]
        return subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)

    (tmp_path / "mine.py").write_text(
        "from neighbour import SHIFT\n" + MODULE.format(start=START + " + SHIFT", term=TERM)
    )
    (tmp_path / "neighbour.py").write_text("SHIFT = 0\n")
    start = ["--preset", "smoke", "--steps", "20", "--with", "mine.py:Mine", "--encoding"]
    assert 'has no option "begin"' in flip_flop(*start, "mine(begin=1)").stderr and not (tmp_path / "out").exists()
    done = flip_flop(*start, "mine(start=-1)+rope")
    assert done.returncode == 0 and "gradients agree" in done.stderr, done.stderr
    assert json.loads((tmp_path / "out/results.json").read_text())["runs"][0]["encoding"] == "mine(start=-1)+rope"
    (tmp_path / "neighbour.py").write_text("SHIFT = 1\n")
    done = flip_flop("--resume", "--seeds", "2")
    assert done.returncode != 0 and "other source code" in done.stderr, done.stderr
