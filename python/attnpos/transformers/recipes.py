"""How one encoding is described in a saved config, and made again."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from torch.nn import Module

from attnpos import nn
from attnpos.transformers.layers import Function

Json = dict[str, Any]
OURS = {kind.__name__: kind for kind in vars(nn).values() if isinstance(kind, type) and issubclass(kind, nn.Encoding)}


def is_plain(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return all(map(is_plain, x))
    return isinstance(x, (bool, int, str, type(None))) or (isinstance(x, float) and x - x == 0)


def as_stored(x: Any) -> Any:
    return json.loads(json.dumps(x))


def attributes_of(encoding: Module) -> Json:
    """The plain ones, its parts' too. They show whether it was made again as it was."""
    return {
        f"{path}.{name}".lstrip("."): as_stored(value)
        for path, module in encoding.named_modules()
        for name, value in vars(module).items()
        if not name.startswith("_") and name not in ("training", "rotated") and is_plain(value)
    }


def arguments_of(encoding: Module) -> tuple[Json, list[str]]:
    """Those of its constructor that `settings` or an attribute of their name holds, and the names of the others."""
    settings = getattr(encoding, "settings", None)
    settings = settings if isinstance(settings, dict) else {}
    if type(encoding).__init__ is Module.__init__:
        return {}, []
    known: Json = {}
    unknown = []
    for name, parameter in inspect.signature(type(encoding)).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            known |= {key: value for key, value in settings.items() if is_plain(value)}
        elif is_plain(value := settings.get(name, vars(encoding).get(name, ...))):
            known[name] = value
        else:
            unknown.append(name)
    return as_stored(known), unknown


def describe(encoding: Module) -> Json:
    """`origin` is "attnpos" for a class of attnpos.nn, and else "class" or "function"."""
    entry: Json = {"rotated": bool(getattr(encoding, "rotated", False))}
    if isinstance(encoding, Function):
        name = getattr(encoding.function, "__name__", type(encoding.function).__name__)
        return entry | {"origin": "function", "type": name}
    name, (settings, unknown) = type(encoding).__name__, arguments_of(encoding)
    origin = "attnpos" if OURS.get(name) is type(encoding) else "class"
    entry |= {"origin": origin, "type": name, "settings": settings}
    return entry | {"unknown_settings": unknown, "attributes": attributes_of(encoding)}


def make(entry: Json, types: Mapping[str, Any]) -> Module:
    name = entry["type"]
    maker = types.get(name) or (OURS.get(name) if entry["origin"] == "attnpos" else None)
    if maker is None:
        raise ValueError(
            f"the model was saved with a {entry['origin']} of your own, {name}; open it with "
            f"attnpos.transformers.load(folder, types={{{name!r}: ...}})"
        )
    encoding = Function(maker) if entry["origin"] == "function" else construct(entry, maker)
    encoding.rotated = entry["rotated"]
    return encoding


def construct(entry: Json, maker: Any) -> Module:
    """A class must give what was saved. A function in its place is trusted to."""
    name, settings = entry["type"], entry["settings"]
    advice = f"give `types` a function that makes it, as in {{{name!r}: lambda **settings: {name}(...)}}"
    if isinstance(maker, type) and entry["unknown_settings"]:
        raise ValueError(f"{name} did not keep its arguments {', '.join(entry['unknown_settings'])}; {advice}")
    encoding: Module = maker(**settings)
    found = attributes_of(encoding)
    for key, saved in entry["attributes"].items() if isinstance(maker, type) else ():
        if found.get(key) != saved:
            raise ValueError(
                f"{name} was saved with {key} = {saved!r}, but comes back with {found.get(key)!r}; {advice}"
            )
    return encoding
