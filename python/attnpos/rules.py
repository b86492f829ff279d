"""Rules, and the terms that they make with their arguments."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import torch

from attnpos.inputs import MOST_INPUTS, Input
from attnpos.values import NUMBERS

Function = Callable[..., Any]


@dataclass
class Term:
    rule: "Rule"
    arguments: tuple[Input | float, ...]
    causal_only: str = ""  # the name of its encoding, if that is defined for causal attention only


class Rule:
    """A function of a pair. Calling it with its arguments gives a term for `attention`."""

    def __init__(self, function: Function, softmax: bool) -> None:
        if not torch.compiler.is_dynamo_compiling():
            functools.update_wrapper(self, function, updated=())
        self.function, self.softmax = function, softmax

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "a rule")

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has given its name to the rule, so pickle can find only the rule."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Rule, (self.function, self.softmax))

    def __call__(self, *arguments: Input | float) -> Term:
        inputs = 0
        for place, argument in enumerate(arguments):
            inputs += isinstance(argument, Input)
            if not isinstance(argument, (Input, *NUMBERS)):
                raise TypeError(
                    f"{self.name}: argument {place + 1} is a {type(argument).__name__}; give a Python number, or a "
                    "tensor through per_head, per_query, per_key, pair_product, query_curve or head_curve"
                )
        if inputs > MOST_INPUTS:
            raise ValueError(f"{self.name}: a rule takes at most {MOST_INPUTS} inputs besides numbers, got {inputs}")
        return Term(self, arguments)


@overload
def rule(function: Function, *, softmax: bool = True) -> Rule: ...
@overload
def rule(*, softmax: bool) -> Callable[[Function], Rule]: ...
def rule(function: Function | None = None, *, softmax: bool = True) -> Rule | Callable[[Function], Rule]:
    """Makes a rule of `function(pair, *arguments)`. With `softmax=False`, its score is the weight's logarithm."""
    if function is None:
        return functools.partial(Rule, softmax=softmax)
    return Rule(function, softmax)
