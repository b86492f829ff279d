"""Calls a rule's function once, and gives its expression, numbers and tables.

From there on the rule is plain data. So a value from a closure is the one that it had in the call, and a new value
compiles nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from attnpos.dynamo import call_with_values
from attnpos.errors import RuleError
from attnpos.expression import PAIR_FIELDS, PAIR_WHOLES
from attnpos.inputs import CURVES, MOST_INPUTS, PRODUCTS, Input
from attnpos.refusals import Hidden, NoNumber
from attnpos.rules import Rule, Term
from attnpos.values import WHOLE, Tape, Value


class Traced(NamedTuple):
    expression: str
    numbers: Sequence[float]
    tables: Sequence[Tensor]  # they follow its other inputs


class Curve(NoNumber):
    advice = "a curve is a function; call it with a position, as in z(pair.offset)"

    def __init__(self, line: Value) -> None:
        self._line = line

    def __call__(self, position: Any) -> Value:
        tape = self._line.tape
        return tape.write("read", (self._line, tape.number(position)))


class Pair:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._lines: dict[str, int] = {}  # of the whole numbers that were asked for
        self.content, self.score, self.offset = tape.write("content"), tape.write("score"), tape.write("offset")

    def running_sum(self, x: Any, exclusive: bool = False) -> Value:
        return self._tape.write("exclusive_sum" if exclusive else "sum", (self._tape.number(x),))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in PAIR_WHOLES:
            raise RuleError(f"a pair has {', '.join(PAIR_FIELDS)} and running_sum, but no `{name}`")
        if name not in self._lines:
            self._lines[name] = self._tape.write(name).line
        return Value(self._tape, self._lines[name], WHOLE)


def declared(tape: Tape, given: Input) -> Value | Curve:
    value = tape.write(given.kind)
    if given.kind in PRODUCTS:
        tape.numbers.append(given.scale)
    return Curve(value) if given.kind in CURVES else value


def trace(term: Term) -> Traced:
    if is_dynamo_compiling() or not term.rule.is_pure:
        return trace_anew(term)
    signature: list[Any] = []
    for x in term.arguments:
        kind, number = (x.kind, x.scale) if isinstance(x, Input) else (None, x)
        if type(number) not in (float, int):  # a symbolic one has no value to be remembered by
            return trace_anew(term)
        signature += (kind, number)
    return trace_once(term.rule, term.keywords, *signature)


@functools.lru_cache(maxsize=1024, typed=True)
def trace_once(rule: Rule, keywords: tuple[str, ...], *signature: Any) -> Traced:
    """The signature has two entries for each argument: an input's kind and scale, or None and a number."""
    pairs = zip(signature[::2], signature[1::2], strict=True)
    arguments = tuple(number if kind is None else Input(kind, (), number) for kind, number in pairs)
    return trace_anew(Term(rule, arguments, keywords))


def trace_anew(term: Term) -> Traced:
    tape = Tape()
    pair = Pair(tape)
    arguments = [declared(tape, x) if isinstance(x, Input) else x for x in term.arguments]
    try:
        returned = call_with_values(term.evaluate, pair, arguments)
        if isinstance(returned, Hidden):
            result = tape.write("hide", (tape.condition(returned.condition), tape.number(returned.score)))
        else:
            result = tape.number(returned)
        tape.write("logit" if term.rule.softmax else "log_weight", (result,))
        if (
            tape.tables
            and (count := len(tape.tables) + sum([isinstance(x, Input) for x in term.arguments])) > MOST_INPUTS
        ):
            raise RuleError(
                f"a rule takes at most {MOST_INPUTS} inputs and tables, where each reading of real numbers counts; "
                f"got {count}. Split it into two terms, or stack tables of whole numbers into one"
            )
    except RuleError as error:
        raise RuleError(f"{term.rule.name}: {error}") from error
    return Traced("; ".join(tape.lines), tuple(tape.numbers), tuple(tape.tables))
