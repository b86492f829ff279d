"""Follows a module's `forward`, and keeps the `Array` of each tensor that depends on a parameter or an input."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from attnpos.export.arrays import Array, Matrix, constant, derived
from attnpos.export.operations import CONSTANTS, on_tape
from attnpos.export.text import ExportError


def memory_of(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def fills_its_memory(x: Tensor) -> bool:
    return bool(x.numel() * x.element_size() == x.untyped_storage().nbytes())


def name_of(operation: Any) -> tuple[str, bool]:
    """Also whether it works in place."""
    name: str = operation.overloadpacket.__name__
    return name.removesuffix("_"), operation._schema.is_mutable


class Recording(TorchDispatchMode):
    """It goes by memory, so that a view needs no step of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[str] = []  # those that compute
        self._arrays: dict[int, Array] = {}  # with an entry for each place in that memory
        self._kept: list[Tensor] = []  # so that no memory is used twice
        self._made: set[int] = set()  # in this call of `forward`
        self._forbidden: set[int] = set()
        self._stopped: dict[Matrix, Matrix] = {}

    def note(self, x: Tensor, array: Array) -> None:
        entries = array.entries.reshape(x.shape) if array.entries.numel() == x.numel() else array.entries
        places = torch.zeros(x.untyped_storage().nbytes() // x.element_size(), dtype=torch.int64)
        places.as_strided(x.shape, x.stride(), x.storage_offset()).copy_(entries)
        self._arrays[memory_of(x)] = array.at(places)
        self._kept.append(x)

    def forbid(self, x: Tensor) -> None:
        """A parameter's first memory, which only a view from the constructor can still reach."""
        self._forbidden.add(memory_of(x))
        self._kept.append(x)

    def _known(self, x: Tensor) -> Array | Tensor:
        if memory_of(x) not in self._arrays:
            if x.requires_grad or memory_of(x) in self._forbidden:
                raise ExportError(
                    f"a tensor of {list(x.shape)} would train, but is not among the module's parameters. Take a "
                    "parameter's views in `forward`, and keep layers in an nn.ModuleList"
                )
            return x
        matrix, places = self._arrays[memory_of(x)]
        if matrix.has_gradient and not x.requires_grad:  # it was detached, or made under no_grad
            matrix = self._stopped.setdefault(matrix, derived("stop_gradient($0)", matrix.rows, matrix.cols, matrix))
            matrix.has_gradient = False
        return Array(matrix, places.as_strided(x.shape, x.stride(), x.storage_offset()))

    def result(self, x: Tensor) -> Array:
        """Of a tensor that goes into a term."""
        nodes, seen = [x.grad_fn], set()
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            if isinstance(node, BackwardCFunction):
                raise ExportError(f"{node.name()} cannot be exported: the tape does not run a backward pass in Python")
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
        known = self._known(x)
        return known if isinstance(known, Array) else constant(known)

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, (name, in_place) = options or {}, name_of(operation)
        given = [x for x in tree_leaves((arguments, options)) if isinstance(x, Tensor)]
        follows = any(memory_of(x) in self._arrays for x in given) and name not in CONSTANTS
        is_view = operation.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in operation.tags
        try:
            if torch.Tag.nondeterministic_seeded in operation.tags:
                raise ExportError("`forward` may draw no random numbers")
            if in_place and not is_view:
                self._check_in_place(arguments[0], follows, options)
            before = tree_map_only(Tensor, self._known, (list(arguments), options))
            # The constant that it overwrites may be an operand.
            array = on_tape(operation, name, *before) if follows and in_place and not is_view else None
            found = operation(*arguments, **options)
            outputs = [x for x in tree_leaves(found) if isinstance(x, Tensor)]
            if not is_view or name == "lift_fresh":
                self._made.update(map(memory_of, outputs))
                self._kept += outputs
            if follows and not is_view:
                self.operations += [name] * (name != "clone")
                array = array or on_tape(operation, name, *before)
                if not outputs[0].is_floating_point() and array.matrix.code.startswith("$0 + "):
                    raise ExportError("the sum of two conditions is a condition; convert them with .float()")
                self.note(outputs[0], array)
        except ExportError as refusal:
            raise ExportError(f"`{operation.overloadpacket.__name__}` cannot be exported: {refusal}") from None
        return found

    def _check_in_place(self, x: Tensor, follows: bool, options: dict[str, Any]) -> None:
        if "out" in options or memory_of(x) not in self._made:
            raise ExportError("`forward` may not change a parameter, a buffer or an input")
        if follows and not fills_its_memory(x):
            raise ExportError("it changes a part of a tensor in place; write torch.cat or torch.where")
