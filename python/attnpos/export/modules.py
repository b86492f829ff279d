"""Loads a user's class, and reads what it asks for from its signatures."""

import ast
import hashlib
import importlib
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from attnpos.export.text import ExportError, identifier

SIZES = ("width", "heads", "head_size", "trained_length")
INPUTS = ("q", "k", "x")
LIBRARIES = [Path(__file__).parents[1], Path(torch.__file__).parents[1]]
LIBRARIES += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def is_users(file: str) -> bool:
    return Path(file).is_absolute() and not any(Path(file).is_relative_to(folder) for folder in LIBRARIES)


def load(source: str) -> types.ModuleType:
    """A file runs as a module that can import its neighbours. Anything else is the name of a module."""
    if not source.endswith(".py"):
        return importlib.import_module(source)
    file = Path(source).absolute()
    if not file.is_file():
        raise ExportError(f"there is no file {source}")
    # Cached bytecode goes by dates in seconds, and could hide an edit.
    sys.dont_write_bytecode, sys.pycache_prefix = True, str(file / "no cache")
    sys.path.insert(0, str(file.parent))
    module = sys.modules["attnpos_user_module"] = types.ModuleType("attnpos_user_module")
    module.__file__ = str(file)
    sys.argv = [source]
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except SystemExit as leaving:
        raise ExportError(f'{source} exits as it loads; put its script under if __name__ == "__main__"') from leaving
    finally:
        sys.pycache_prefix = None
    return module


def named_parameters(function: Any) -> dict[str, inspect.Parameter]:
    """Without `self`, `*args` and `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {x.name: x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


class UserModule:
    def __init__(self, file_and_class: str) -> None:
        source, _, name = file_and_class.rpartition(":")
        if not source or not name:
            raise ExportError(f"expected FILE:CLASS, as in fading.py:Fading, got {file_and_class}")
        module = load(source)
        classes = {key: x for key, x in vars(module).items() if isinstance(x, type) and issubclass(x, torch.nn.Module)}
        if name not in classes:
            raise ExportError(f"{source} has no torch.nn.Module named {name}; it has {', '.join(classes) or 'none'}")
        self.kind: Any = vars(module)[name]
        self.origin = f"{Path(source).name}:{name}"
        self.type_name = identifier(name)
        own_name = getattr(self.kind, "name", None)
        self.name = own_name if isinstance(own_name, str) else re.sub("(?<=[a-z0-9])(?=[A-Z][a-z])", "_", name).lower()
        self.arguments = named_parameters(self.kind.__init__)
        forward = named_parameters(self.kind.forward)
        self.inputs = [name for name in forward if name in INPUTS]
        for x in forward.values():
            if x.name not in INPUTS and x.default is x.empty:
                raise ExportError(f"{name}.forward is given only q, k and x, but asks for `{x.name}`")

    def fingerprint(self) -> str:
        """Of the user's files that are loaded."""
        files = {getattr(x, "__dict__", {}).get("__file__") or "" for x in list(sys.modules.values())}
        texts = sorted(Path(x).read_bytes().replace(b"\r", b"") for x in files if is_users(x) and Path(x).is_file())
        return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]

    def options(self, given: Mapping[str, str]) -> dict[str, Any]:
        """All the constructor's other arguments: their defaults, or what the texts that were given say."""
        defaults = {name: x.default for name, x in self.arguments.items() if name not in SIZES}
        for name in given.keys() - defaults.keys():
            raise ExportError(f'{self.name} has no option "{name}"; it has {", ".join(defaults) or "none"}')
        found = defaults | {name: self.parsed(name, text, defaults[name]) for name, text in given.items()}
        for name, value in found.items():
            if value is inspect.Parameter.empty:
                raise ExportError(
                    f"{self.origin} is given only {', '.join(SIZES)}, so `{name}` needs a default, or {name}=VALUE"
                )
        return found

    def parsed(self, name: str, text: str, default: Any) -> Any:
        if isinstance(default, str):
            return text
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        if isinstance(default, bool) and value not in (True, False):
            raise ExportError(f"{self.name}'s {name} takes true or false, got {text}")
        if isinstance(default, (int, float)) and not isinstance(value, (int, float)):
            raise ExportError(f"{self.name}'s {name} takes a number, got {text}")
        return type(default)(value) if isinstance(default, (bool, float)) else value
