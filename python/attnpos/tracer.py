"""Calls a rule's function once, and gives its expression and numbers.

From there on the rule is plain data. So a value from a closure is the one that it had in the call, and a new value
compiles nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from attnpos.errors import RuleError
from attnpos.inputs import CURVES, PRODUCTS, Input
from attnpos.rules import Term
from attnpos.values import Tape, Value


@dataclass
class Hidden:
    condition: Any
    score: Any

    def refuse(self, *_: Any) -> NoReturn:
        raise RuleError("what `hide` gives can only be returned, or hidden further")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = refuse


def hide(condition: Any, score: Any) -> Hidden:
    """Where the condition holds, the pair gets no weight, and later rules do not see it."""
    return Hidden(condition | score.condition, score.score) if isinstance(score, Hidden) else Hidden(condition, score)


class Pair:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.content, self.score, self.offset = tape.write("content"), tape.write("score"), tape.write("offset")

    def running_sum(self, x: Any, exclusive: bool = False) -> Value:
        return self._tape.write("exclusive_sum" if exclusive else "sum", (self._tape.number(x),))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuleError(f"a pair has content, score, offset and running_sum, but no `{name}`")


def declared(tape: Tape, given: Input) -> Value | Callable[[Any], Value]:
    value = tape.write(given.kind)
    if given.kind in PRODUCTS:
        tape.numbers.append(given.scale)
    return (lambda position: tape.write("read", (value, tape.number(position)))) if given.kind in CURVES else value


def trace(term: Term) -> tuple[str, list[float]]:
    tape = Tape()
    pair = Pair(tape)
    arguments = [declared(tape, x) if isinstance(x, Input) else x for x in term.arguments]
    try:
        returned = term.rule.function(pair, *arguments)
        if isinstance(returned, Hidden):
            result = tape.write("hide", (tape.condition(returned.condition), tape.number(returned.score)))
        else:
            result = tape.number(returned)
        tape.write("logit" if term.rule.softmax else "log_weight", (result,))
    except RuleError as error:
        raise RuleError(f"{term.rule.name}: {error}") from error
    return "; ".join(tape.lines), tape.numbers
