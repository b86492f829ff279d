"""Saving and opening a model with its encodings.

Their tensors lie among the model's own, under their usual names. One more holds the record's summary as text, so that
the weights are not taken for a plain model's if they part from their config.
"""

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import Module, ModuleList

from attnpos.transformers import adapters, recipes, records
from attnpos.transformers.layers import ATTRIBUTE, IMPLEMENTATION, RECORD, encodings_of, guard
from attnpos.transformers.recipes import Json
from attnpos.transformers.wrapping import wrap

OWN_TYPES: ContextVar[Mapping[str, Any] | None] = ContextVar("own_types", default=None)


def load(
    folder: str | Path,
    model_class: Any = transformers.AutoModelForCausalLM,
    types: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """`from_pretrained` on attnpos. `types` gives your own classes and functions by their saved names."""
    hub = {name: options[name] for name in adapters.HUB_OPTIONS if name in options}
    if "attn_implementation" not in transformers.PretrainedConfig.get_config_dict(folder, **hub)[0]:
        options.setdefault("attn_implementation", IMPLEMENTATION)
    before = OWN_TYPES.set(types)
    try:
        return model_class.from_pretrained(folder, **options)
    finally:
        OWN_TYPES.reset(before)


def sub_configs(config: Any) -> dict[str, Any]:
    return {name: x for name in config.sub_configs if (x := getattr(config, name, None)) is not None}


def all_configs(config: Any) -> list[Any]:
    return [config, *(x for part in sub_configs(config).values() for x in all_configs(part))]


def implementations(config: Any, ours: set[int]) -> Any:
    """One name, or as transformers takes it, one for each part. Those that are not ours are left to choose again."""
    own = IMPLEMENTATION if id(config) in ours or config._attn_implementation == IMPLEMENTATION else None
    parts = {name: implementations(part, ours) for name, part in sub_configs(config).items()}
    return own if all(x == own for x in parts.values()) else {"": own, **parts}


@contextlib.contextmanager
def recorded(model: Any, record: Json) -> Iterator[None]:
    """Only while it is saved, since other models may share the config. A part may be opened alone, so each has it."""
    ours = {id(getattr(x.layer, "config", None)) for x in records.places(model) if encodings_of(x.layer)}
    configs = all_configs(model.config)
    for config in configs:
        parts = {type(x).__name__ for x in all_configs(config)}
        others = {type(x).__name__ for x in configs} - parts
        own = record | {"layers": [x for x in record["layers"] if x["config"] not in others]}
        vars(config).update({RECORD: own, "attn_implementation": implementations(config, ours)})
    try:
        yield
    finally:
        for config in configs:
            for name in (RECORD, "attn_implementation"):
                vars(config).pop(name, None)


def save(original: Callable[..., Any], model: Any, save_directory: Any, *rest: Any, **options: Any) -> Any:
    if (record := records.record_of(model)) is None:
        return original(model, save_directory, *rest, **options)
    if getattr(model, "_hf_peft_config_loaded", False):
        return adapters.save(original, model, save_directory, *rest, **options)
    call = inspect.signature(original).bind(model, save_directory, *rest, **options)
    state = call.arguments.get("state_dict") or model.state_dict()
    # transformers refuses a tensor under two names, unless the model's class ties them.
    state = {name: x.clone() if f".{ATTRIBUTE}." in name else x for name, x in state.items()}
    state[RECORD] = torch.tensor(list(json.dumps(records.summary(record)).encode()), dtype=torch.uint8)
    call.arguments["state_dict"] = state
    with recorded(model, record):
        return original(*call.args, **call.kwargs)


def load_state(
    original: Callable[..., Any], model: Any, state_dict: Mapping[str, Any], *rest: Any, **options: Any
) -> Any:
    """As `Trainer` opens a checkpoint: by its weights alone."""
    if RECORD in state_dict:
        records.require_same(json.loads(bytes(state_dict[RECORD].tolist())), model, "the weights were")
        state_dict = {name: x for name, x in state_dict.items() if name != RECORD}
    return original(model, state_dict, *rest, **options)


class StandIn(Module):
    """Receives an encoding's tensors from transformers' loader, which knows the shards and the renamed keys.

    That loader would wipe the real encoding's other buffers, and initialise its parts.
    """

    def __init__(self, tensors: Json) -> None:
        super().__init__()
        for path, (dtype, shape) in tensors.items():
            *parents, name = path.split(".")
            part: Module = self
            for parent in parents:
                part = part._modules.setdefault(parent, Module())
            empty = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
            part.register_parameter(name, torch.nn.Parameter(empty, requires_grad=False))


@dataclass
class Opening:
    record: Json
    encodings: dict[int, Module]
    layers: list[tuple[Module, Json]]


def attach(layer: Module, entry: Json, encodings: list[Module]) -> None:
    setattr(layer, ATTRIBUTE, ModuleList(encodings) if entry["is_list"] else encodings[0])


def record_in(model: Any, types: Mapping[str, Any]) -> Json | None:
    configs = all_configs(model.config)
    record: Json | None = next((getattr(x, RECORD) for x in configs if getattr(x, RECORD, None)), None)
    if record is not None and "version" not in record:
        record = records.migrated(model, types)
    if record is not None and record["version"] != records.VERSION:
        raise ValueError(
            f"the model's encodings have format {record['version']}; a later attnpos is needed to open them"
        )
    for config in (*configs, *(getattr(x, "config", x) for x in model.modules())):  # a part may have a copy
        getattr(config, "__dict__", {}).pop(RECORD, None)
    return record


def load_weights(original: Callable[..., Any], model: Any, *rest: Any, **options: Any) -> Any:
    """Also runs for an adapter, whose model has no record left."""
    types = OWN_TYPES.get() or {}
    if (record := record_in(model, types)) is None:
        result = original(model, *rest, **options)
        if any(name.endswith(RECORD) or f".{ATTRIBUTE}." in name for name in result[0].unexpected_keys):
            raise ValueError(
                f"the weights were saved with encodings, but the config has no record of them ({RECORD}); open them "
                "with the config.json that the model's save_pretrained wrote"
            )
        return result

    layers = list(records.layers_in(model, record))
    used = sorted({n for _, entry in layers for n in entry["encodings"]})
    opening = Opening(record, {n: recipes.make(record["encodings"][n], types) for n in used}, [])
    for layer, entry in layers:
        guard(layer)
        attach(layer, entry, [StandIn(record["encodings"][n]["tensors"]) for n in entry["encodings"]])
    result = original(model, *rest, **options)
    result[0].unexpected_keys -= {name for name in result[0].unexpected_keys if name.endswith(RECORD)}
    for layer, entry in layers:
        missing = [name for name, x in getattr(layer, ATTRIBUTE).named_parameters() if x.is_meta]
        if missing and not entry.get("if_stored"):
            raise ValueError(f"the model's weights lack {entry['path']}.{ATTRIBUTE}.{missing[0]}, or it is on the disk")
        opening.layers.append((layer, entry | {"encodings": []} if missing else entry))
    model._attnpos_opening = opening
    return result


def finish_loading(original: Callable[..., Any], model: Any, *rest: Any, **options: Any) -> Any:
    result = original(model, *rest, **options)
    if (opening := vars(model).pop("_attnpos_opening", None)) is None:
        return result
    for layer, entry in opening.layers:
        encodings = [opening.encodings[n] for n in entry["encodings"]]
        device = next(layer.parameters(), torch.empty(0)).device
        for encoding, stand_in in zip(encodings, encodings_of(layer), strict=False):
            encoding.to(device).load_state_dict(stand_in.state_dict(), assign=True)
        attach(layer, entry, encodings) if encodings else delattr(layer, ATTRIBUTE)
    for n, path, first, name in opening.record["ties"]:
        if n in opening.encodings and first in opening.encodings:
            parent, _, own = path.rpartition(".")
            setattr(opening.encodings[n].get_submodule(parent), own, opening.encodings[first].get_parameter(name))
    return result


def install() -> None:
    wrap(transformers.PreTrainedModel, "save_pretrained", save)
    wrap(transformers.PreTrainedModel, "load_state_dict", load_state)
    wrap(transformers.PreTrainedModel, "_load_pretrained_model", load_weights)
    wrap(transformers.PreTrainedModel, "_finalize_model_loading", finish_loading)
