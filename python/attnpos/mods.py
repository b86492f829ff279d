"""FlexAttention's two forms of functions, as terms."""

from typing import Any

import torch

from attnpos.errors import RuleError
from attnpos.refusals import hide
from attnpos.rules import Function, Rule, Term
from attnpos.values import CONDITION, kind_of


class ScoreMod(Rule):
    def evaluate(self, pair: Any, /, *_: Any, **__: Any) -> Any:
        return self.function(pair.score, pair.batch, pair.head, pair.query_row, pair.key_row)


class MaskMod(Rule):
    comes_first = True

    def evaluate(self, pair: Any, /, *_: Any, **__: Any) -> Any:
        sees = self.function(pair.batch, pair.head, pair.query_row, pair.key_row)
        if kind_of(sees) != CONDITION:
            raise RuleError("a mask_mod must give a condition, such as `i >= j`; write `x != 0` for a number")
        return hide(not sees if isinstance(sees, bool) else torch.logical_not(sees), pair.score)


def checked(name: str, function: Function) -> Function:
    if not callable(function) or isinstance(function, Rule):
        raise TypeError(f"{name} takes a plain function, such as a BlockMask's mask_mod; got {type(function).__name__}")
    return function


def score_mod(function: Function) -> Term:
    """The term that gives each pair `function(score, b, h, i, j)`, where i and j are its rows in q and k."""
    return Term(ScoreMod(checked("score_mod", function), True), ())


def mask_mod(function: Function) -> Term:
    """The term that hides a pair unless `function(b, h, i, j)` holds. It runs before all other terms."""
    return Term(MaskMod(checked("mask_mod", function), True), ())
