"""Rules, and the terms that they make with their arguments."""

import functools
import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from attnpos.inputs import Input

Function = Callable[..., Any]
MOST_INPUTS = 8

# An operator's arguments are plain values, so it finds its rules by number.
by_number: "weakref.WeakValueDictionary[int, Rule]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass
class Term:
    rule: "Rule"
    arguments: tuple[Input | float, ...]


class Rule:
    """A function of a pair. Calling it with its arguments gives a term for `attention`."""

    def __init__(self, function: Function, softmax: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.softmax = function, softmax
        self.name = getattr(function, "__name__", "a rule")
        self.number = next(_numbers)
        by_number[self.number] = self

    def __call__(self, *arguments: Input | float) -> Term:
        inputs = 0
        for place, argument in enumerate(arguments):
            inputs += isinstance(argument, Input)
            if not isinstance(argument, (Input, int, float)):
                raise TypeError(
                    f"{self.name}: argument {place + 1} is a {type(argument).__name__}; give a Python number, or a "
                    "tensor through per_head, per_query, per_key, pair_product, query_curve or head_curve"
                )
        if inputs > MOST_INPUTS:
            raise ValueError(f"{self.name}: a rule takes at most {MOST_INPUTS} inputs besides numbers, got {inputs}")
        return Term(self, arguments)


@overload
def rule(function: Function) -> Rule: ...
@overload
def rule(*, softmax: bool) -> Callable[[Function], Rule]: ...
def rule(function: Function | None = None, *, softmax: bool = True) -> Rule | Callable[[Function], Rule]:
    """Makes a rule of `function(pair, *arguments)`. With `softmax=False`, its score is the weight's logarithm."""
    if function is None:
        return functools.partial(Rule, softmax=softmax)
    return Rule(function, softmax)
