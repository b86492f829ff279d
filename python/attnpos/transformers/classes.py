"""What the code of a layer's class tells of it, before it runs."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import transformers

from attnpos.dynamo import not_traced

Fact = TypeVar("Fact")


def once_per_class(function: Callable[[type], Fact]) -> Callable[[type], Fact]:
    """The compiler runs it too, and does not trace it."""
    cached: Callable[[type], Fact] = torch._disable_dynamo(functools.cache(function))

    def fact(kind: type) -> Fact:
        return cached(kind)

    return not_traced(fact)


@once_per_class
def methods(kind: type) -> tuple[types.FunctionType, ...]:
    own = [base for base in kind.__mro__ if base not in transformers.PreTrainedModel.__mro__]
    found = (inspect.unwrap(x) for base in own for x in vars(base).values() if inspect.isfunction(x))
    return tuple(x for x in found if inspect.isfunction(x))


@once_per_class
def calls_interface(kind: type) -> bool:
    """Whether it takes its attention from transformers' registry, and so can call ours."""
    return any("ALL_ATTENTION_FUNCTIONS" in method.__code__.co_names for method in methods(kind))


def assigns(kind: type, attribute: str) -> bool:
    return any(method.__name__ == "__init__" and attribute in method.__code__.co_names for method in methods(kind))


def lists_its_attentions(model: type) -> bool:
    """Whether its file has a class of layers for each implementation that it knows, and so none for ours."""
    return any(name.endswith("ATTENTION_CLASSES") for name in vars(sys.modules[model.__module__]))


@once_per_class
def runs_only_eagerly(kind: type) -> bool:
    """Whether it belongs to a model that has no fused attention. Nothing else then reads its `is_causal`."""
    defined = [x for x in vars(sys.modules[kind.__module__]).values() if getattr(x, "__module__", 0) == kind.__module__]
    models: list[Any] = [x for x in defined if isinstance(x, type) and issubclass(x, transformers.PreTrainedModel)]
    return (
        kind.__module__.startswith("transformers.")
        and bool(models)
        and not any(x._supports_sdpa or x._supports_flash_attn for x in models)
    )
