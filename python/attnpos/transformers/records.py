"""The record of a model's encodings in its saved config.

    {"version": 2, "encodings": [...], "layers": [...], "ties": [...]}

Each encoding is a recipe, with the type and shape of its `tensors`. Layers name theirs by number, so shared ones stay
shared. A layer is found by its path `within` the nearest transformers `model` around it, which another head leaves as
it is. A tie is [encoding, tensor, earlier encoding, tensor], for a parameter that two encodings share.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import Module, ModuleList

from attnpos.transformers import recipes
from attnpos.transformers.classes import assigns, calls_interface
from attnpos.transformers.layers import ATTRIBUTE, RECORD, Function, encodings_of
from attnpos.transformers.recipes import Json

VERSION = 2


class Place(NamedTuple):
    path: str
    model: str  # the class of the nearest model around it
    within: str
    layer: Module


def unwrapped(module: Module) -> Module:
    """What an adapter has wrapped."""
    inner = module._modules.get("original_module", module._modules.get("base_layer"))
    return module if inner is None else unwrapped(inner)


def places(module: Module, path: str = "", model: str = "", within: str = "") -> Iterator[Place]:
    """Of the layers that can take an encoding. One whose class makes its own needs no record."""
    module = unwrapped(module)
    if isinstance(module, transformers.PreTrainedModel):
        model, within = type(module).__name__, ""
    if calls_interface(type(module)) and not assigns(type(module), ATTRIBUTE):
        yield Place(path, model, within, module)
    for name, child in module.named_children():
        yield from places(child, f"{path}.{name}".lstrip("."), model, f"{within}.{name}".lstrip("."))


def entry_for(place: Place, encodings: list[int], is_list: bool) -> Json:
    names = {"class": type(place.layer).__name__, "path": place.path, "model": place.model, "within": place.within}
    names["config"] = type(getattr(place.layer, "config", None)).__name__
    return names | {"encodings": encodings, "is_list": is_list}


def tensors_of(encoding: Module) -> Json:
    return {name: [str(x.dtype).removeprefix("torch."), list(x.shape)] for name, x in encoding.state_dict().items()}


def record_of(model: Module) -> Json | None:
    numbers: dict[Any, int] = {}
    distinct: list[Module] = []
    layers = []
    for place in places(model):
        own = []
        for given in encodings_of(place.layer):
            encoding = unwrapped(given)
            own.append(
                numbers.setdefault(id(encoding.function if isinstance(encoding, Function) else encoding), len(numbers))
            )
            distinct += [encoding] * (len(numbers) - len(distinct))
        if own:
            layers.append(entry_for(place, own, isinstance(getattr(place.layer, ATTRIBUTE), ModuleList)))
    if not layers:
        return None
    entries: list[Json] = [recipes.describe(x) | {"tensors": tensors_of(x)} for x in distinct]
    functions: Counter[str] = Counter()
    for entry in (x for x in entries if x["origin"] == "function"):  # lambdas all have one name
        functions[name := entry["type"]] += 1
        entry["type"] = name if functions[name] == 1 else f"{name} {functions[name]}"
    firsts: dict[int, list[Any]] = {}
    ties = [
        [n, name, *firsts[id(x)]]
        for n, encoding in enumerate(distinct)
        for name, x in encoding.named_parameters()
        if firsts.setdefault(id(x), [n, name])[0] != n
    ]
    return {"version": VERSION, "encodings": entries, "layers": layers, "ties": ties}


def names_layer(record: Json | None, layer: Module) -> bool:
    if not record:
        return False
    classes = [x["class"] for x in record["layers"]] if "version" in record else [key.split()[0] for key in record]
    return type(layer).__name__ in classes


def summary(record: Json | None) -> Json:
    """By layer, what two models must have in common to share their weights."""
    if record is None:
        return {}
    each = [[x.get(key) for key in ("type", "settings", "rotated")] for x in record["encodings"]]
    return {f"{x['model']}.{x['within']}": [each[n] for n in x["encodings"]] for x in record["layers"]}


def require_same(saved: Json, model: Module, what: str) -> None:
    """`saved` is a summary."""
    present = summary(record_of(model))
    for layer in sorted({*saved, *present}):
        if saved.get(layer) != present.get(layer):
            raise ValueError(
                f"{what} saved with {saved.get(layer)} in {layer}, but the model has {present.get(layer)} (each as its "
                "type, settings and `rotated`); give the model the same encodings first"
            )


def common_end(first: str, second: str) -> int:
    """In names."""
    pairs = zip(reversed(first.split(".")), reversed(second.split(".")), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def candidates(entry: Json, model: Module, known: list[Place]) -> list[Place] | None:
    """None for a part that the model does not have, such as an encoder or a head."""
    path = entry["path"]
    if found := [x for x in known if x.path == path]:
        return found
    if found := [x for x in known if (x.model, x.within) == (entry["model"], entry["within"])]:
        return [x for x in found if common_end(x.path, path) == max(common_end(y.path, path) for y in found)]
    is_absent = hasattr(sys.modules[type(model).__module__], entry["model"])
    is_absent &= all(type(x).__name__ != entry["model"] for x in model.modules())
    if is_absent and path != entry["within"]:
        return None
    # Another family's class may load the same weights.
    found = [x for x in known if f".{path}".endswith(f".{x.path}") or f".{x.path}".endswith(f".{path}")]
    return None if is_absent and not found else found


def layers_in(model: Module, record: Json) -> Iterator[tuple[Module, Json]]:
    known = list(places(model))
    taken: set[Module] = set()
    for entry in record["layers"]:
        if (found := candidates(entry, model, known)) is None:
            continue
        if len(found) != 1 or found[0].layer in taken:
            raise ValueError(
                f"{entry['path']} was saved with an encoding, but {type(model).__name__} has no one layer in its "
                "place; open the model by the class that saved it"
            )
        taken.add(found[0].layer)
        yield found[0].layer, entry


def migrated(model: Module, types: Mapping[str, Any]) -> Json:
    """From version 1, which maps "class layer_idx" to a class's name and settings, in each layer's own config.

    Its tables read the rotated queries. Layers with one key share an entry, so one that has no tensors in the file
    had no encoding.
    """
    keys = [(x, f"{type(x.layer).__name__} {getattr(x.layer, 'layer_idx', '')}") for x in places(model)]
    sharing, layers = Counter(key for _, key in keys), []
    entries: list[Json] = []
    for place, key in keys:
        if old := getattr(getattr(place.layer, "config", None), RECORD, {}).get(key):
            origin = "attnpos" if old["type"] in recipes.OURS else "class"
            entry = old | {"origin": origin, "rotated": True, "unknown_settings": [], "attributes": {}}
            encoding = recipes.make(entry, types).to(torch.promote_types(model.dtype, torch.float32))
            layers.append(entry_for(place, [len(entries)], False) | {"if_stored": sharing[key] > 1})
            entries.append(entry | {"tensors": tensors_of(encoding)})
    return {"version": VERSION, "encodings": entries, "layers": layers, "ties": []}
