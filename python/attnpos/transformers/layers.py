"""A layer's `position_encoding`: what it may be, and the checks that it takes effect."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import Module, ModuleList

from attnpos import nn
from attnpos.transformers import rotation, visits
from attnpos.transformers.classes import assigns, calls_interface, lists_its_attentions
from attnpos.transformers.wrapping import wrap

IMPLEMENTATION = "attnpos"
ATTRIBUTE = "position_encoding"
RECORD = "attnpos_encodings"  # in a saved config: see records.py
NEVER_ATTEND = (ModuleList, torch.nn.Linear, torch.nn.Embedding, torch.nn.LayerNorm, torch.nn.Dropout)


class Function(Module):
    """A plain function of the queries, as an encoding."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function, self.rotated = function, getattr(function, "rotated", False)

    def forward(self, q: Tensor) -> Any:
        return self.function(q)


def as_list(given: Module) -> list[Any]:
    return list(given) if isinstance(given, ModuleList) else [given]


def encodings_of(layer: Module) -> list[Any]:
    given = getattr(layer, ATTRIBUTE, None) if calls_interface(type(layer)) else None
    return [] if given is None else as_list(given)


def as_module(given: Any) -> Module:
    """So that the tables in a list are among the model's parameters."""
    if isinstance(given, Module):
        return given
    if isinstance(given, (list, tuple)):
        return ModuleList(x for part in map(as_module, given) for x in as_list(part))
    if not callable(given):
        raise TypeError(
            f"a {ATTRIBUTE} is a module or a function that gives a term for the queries, or a list of those; got "
            f"{type(given).__name__}"
        )
    return Function(given)


def refuse_wrong_layer(layer: Module) -> None:
    """Other programs, and a few of transformers' models, have a `position_encoding` of their own."""
    kind = type(layer)
    of_transformers = any(base.__module__.startswith(("transformers", "peft.")) for base in kind.__mro__)
    if not (kind in NEVER_ATTEND or of_transformers) or assigns(kind, ATTRIBUTE):
        return
    inner = next((path for path, module in layer.named_modules() if calls_interface(type(module))), None)
    raise ValueError(
        f"{kind.__name__} does not call transformers' attention interface, so it would ignore its {ATTRIBUTE}; "
        + (f"set that of its {inner}" if inner else "only a layer that does can take one")
    )


def before_layer(layer: Module, _: Any) -> None:
    rotation.watch(type(layer))
    visits.begin()


def after_layer(layer: Module, _: Any, output: Any) -> None:
    visit = visits.end()
    if output is not None and visit is not None and not visit.used_encoding and encodings_of(layer):
        implementation = getattr(getattr(layer, "config", None), "_attn_implementation", None)
        advice = f'it runs on "{implementation}"; call model.set_attn_implementation("{IMPLEMENTATION}")'
        raise ValueError(
            f"{type(layer).__name__} did not use its {ATTRIBUTE}, since "
            + (advice if implementation != IMPLEMENTATION else "these settings take it past the attention interface")
        )


def guard(layer: Module) -> bool:
    """False if the layer has our hooks already."""
    if before_layer in layer._forward_pre_hooks.values():
        return False
    layer.register_forward_pre_hook(before_layer)
    layer.register_forward_hook(after_layer, always_call=True)
    return True


def on_new_child(layer: Module, child: Module | None) -> None:
    """torch calls it, through the package's hook, before a layer gets a module as its encoding."""
    if not calls_interface(type(layer)):
        return None if child is None else refuse_wrong_layer(layer)
    if child is not None and any(isinstance(x, nn.Forgetting) for x in child.modules()):
        raise ValueError("Forgetting reads the layer's input, which transformers' attention interface does not pass")
    # From here on the layers say which encodings there are, and not a saved config that they were built from.
    vars(getattr(layer, "config", layer)).pop(RECORD, None)
    if child is not None and guard(layer):
        torch.compiler.reset()  # what is compiled does not notice new hooks


def assign(original: Callable[..., None], layer: Module, name: str, value: Any) -> None:
    """A list or a function would pass torch's hook for new children."""
    if name == ATTRIBUTE and not isinstance(value, Module):
        if value is not None and calls_interface(type(layer)):
            value = as_module(value)
        elif value is not None:
            refuse_wrong_layer(layer)
        else:
            on_new_child(layer, None)
    original(layer, name, value)


def checked_implementation(original: Callable[..., str], model: Any, requested: str | None, *rest: Any) -> str:
    if requested == IMPLEMENTATION and (not model._can_set_attn_implementation() or lists_its_attentions(type(model))):
        raise ValueError(
            f"{type(model).__name__} cannot run on attnpos, since it does not call transformers' attention interface"
        )
    return original(model, requested, *rest)


def install() -> None:
    wrap(Module, "__setattr__", assign)
    wrap(transformers.PreTrainedModel, "get_correct_attn_implementation", checked_implementation)
