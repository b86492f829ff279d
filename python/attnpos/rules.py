"""Rules, and the terms that they make with their arguments."""

import functools
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import torch

from attnpos.inputs import MOST_INPUTS, Input
from attnpos.values import NUMBERS, plain

Function = Callable[..., Any]


@dataclass
class Term:
    rule: "Rule"
    arguments: tuple[Input | float, ...]
    keywords: tuple[str, ...] = ()  # the names of the last arguments
    causal_only: str = ""  # the name of its encoding, if that is defined for causal attention only

    def evaluate(self, pair: Any, arguments: list[Any]) -> Any:
        """Calls the function with what a backend has made of the arguments."""
        if not self.keywords:
            return self.rule.evaluate(pair, *arguments)
        first = len(arguments) - len(self.keywords)
        return self.rule.evaluate(pair, *arguments[:first], **dict(zip(self.keywords, arguments[first:], strict=True)))


class Rule:
    """A function of a pair. Calling it with its arguments gives a term for `attention`."""

    is_pure = False  # its function reads nothing but its arguments, so it need not be traced again for the same ones
    comes_first = False  # among the terms, wherever it is listed

    def __init__(self, function: Function, softmax: bool) -> None:
        if not torch.compiler.is_dynamo_compiling():
            functools.update_wrapper(self, function, updated=())
        self.function, self.softmax = function, softmax

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "a rule")

    def evaluate(self, pair: Any, /, *arguments: Any, **named: Any) -> Any:
        return self.function(pair, *arguments, **named)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has given its name to the rule, so pickle can find only the rule."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), (self.function, self.softmax))

    def __get__(self, instance: object, owner: type | None = None) -> "Rule":
        """A decorated method gets its `self`."""
        is_function = isinstance(self.function, types.FunctionType)
        if instance is None or not is_function or self.function.__code__.co_varnames[:1] != ("self",):
            return self
        return Rule(functools.partial(self.function, instance), self.softmax)

    def __call__(self, *arguments: Input | float, **named: Input | float) -> Term:
        given, inputs = [*arguments, *named.values()] if named else list(arguments), 0
        for place, argument in enumerate(given):
            if isinstance(argument, Input):
                inputs += 1
            elif isinstance(number := plain(argument), NUMBERS):
                given[place] = number
            else:
                raise TypeError(
                    f"{self.name}: argument {place + 1} is a {type(number).__name__}; give a Python number, or a "
                    "tensor through per_head, per_query, per_key, pair_product, query_curve or head_curve"
                )
        if inputs > MOST_INPUTS:
            raise ValueError(f"{self.name}: a rule takes at most {MOST_INPUTS} inputs besides numbers, got {inputs}")
        return Term(self, tuple(given), tuple(named))


@overload
def rule(function: Function, *, softmax: bool = True) -> Rule: ...
@overload
def rule(*, softmax: bool) -> Callable[[Function], Rule]: ...
def rule(function: Function | None = None, *, softmax: bool = True) -> Rule | Callable[[Function], Rule]:
    """Makes a rule of `function(pair, *arguments)`. With `softmax=False`, its score is the weight's logarithm."""
    if function is None:
        return functools.partial(Rule, softmax=softmax)
    return Rule(function, softmax)
