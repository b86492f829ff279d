"""Calls a rule's function once, and gives its expression and numbers.

From there on the rule is plain data. So a value from a closure is the one that it had in the call, and a new value
compiles nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

from torch.compiler import is_dynamo_compiling

from attnpos.dynamo import mend_compiler
from attnpos.errors import RuleError
from attnpos.inputs import CURVES, PRODUCTS, Input
from attnpos.rules import Rule, Term
from attnpos.values import Tape, Value


class NoNumber:
    """Refuses arithmetic with its `advice`."""

    advice: ClassVar[str]

    def refuse(self, *_: Any) -> NoReturn:
        raise RuleError(self.advice)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise RuleError(cls.advice)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse
    __neg__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = __float__ = refuse


class Hidden(NoNumber):
    advice = "what `hide` gives can only be returned, or hidden further"

    def __init__(self, condition: Any, score: Any) -> None:
        self.condition, self.score = condition, score


class Curve(NoNumber):
    advice = "a curve is a function; call it with a position, as in z(pair.offset)"

    def __init__(self, line: Value) -> None:
        self._line = line

    def __call__(self, position: Any) -> Value:
        tape = self._line.tape
        return tape.write("read", (self._line, tape.number(position)))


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


def declared(tape: Tape, given: Input) -> Value | Curve:
    value = tape.write(given.kind)
    if given.kind in PRODUCTS:
        tape.numbers.append(given.scale)
    return Curve(value) if given.kind in CURVES else value


def trace(term: Term) -> tuple[str, Sequence[float]]:
    if is_dynamo_compiling():
        mend_compiler()
        return trace_anew(term)
    if not term.rule.is_pure:
        return trace_anew(term)
    signature: list[Any] = []
    for x in term.arguments:
        kind, number = (x.kind, x.scale) if isinstance(x, Input) else (None, x)
        if type(number) not in (float, int):  # a symbolic one has no value to be remembered by
            return trace_anew(term)
        signature += (kind, number)
    return trace_once(term.rule, term.keywords, *signature)


@functools.lru_cache(maxsize=1024, typed=True)
def trace_once(rule: Rule, keywords: tuple[str, ...], *signature: Any) -> tuple[str, Sequence[float]]:
    """The signature has two entries for each argument: an input's kind and scale, or None and a number."""
    pairs = zip(signature[::2], signature[1::2], strict=True)
    arguments = tuple(number if kind is None else Input(kind, (), number) for kind, number in pairs)
    expression, numbers = trace_anew(Term(rule, arguments, keywords))
    return expression, tuple(numbers)


def trace_anew(term: Term) -> tuple[str, list[float]]:
    tape = Tape()
    pair = Pair(tape)
    arguments = [declared(tape, x) if isinstance(x, Input) else x for x in term.arguments]
    try:
        returned = term.evaluate(pair, arguments)
        if isinstance(returned, Hidden):
            result = tape.write("hide", (tape.condition(returned.condition), tape.number(returned.score)))
        else:
            result = tape.number(returned)
        tape.write("logit" if term.rule.softmax else "log_weight", (result,))
    except RuleError as error:
        raise RuleError(f"{term.rule.name}: {error}") from error
    return "; ".join(tape.lines), tape.numbers
