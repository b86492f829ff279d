"""Traces a model's mask function, and finds the conditions in it that the kernel has options or rules for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from attnpos.dense_tables import can_look_into_tensors
from attnpos.dynamo import call_with_values
from attnpos.values import WHOLE, Tape, Value

TRUE = ("ne", ("1",), ("0",))


@dataclass
class Parts:
    """A pair is seen if all of these hold."""

    causal: bool = False
    reach_back: int | None = None  # i - j lies below it
    reach: int | None = None  # and abs(i - j) below this
    documents: Tensor | None = None  # [batch, tokens]
    has_others: bool = False


class Tree:
    """A tape's lines as nested tuples, each a name and its operands. A whole constant stands for itself."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.nodes: list[Any] = []
        numbers = 0
        for line in tape.lines:
            name, *operands = line.split(" ")
            node = (
                (name, len(self.nodes))
                if name.startswith("indexed")
                else (name, *[self.nodes[int(x)] for x in operands])
            )
            self.nodes.append(tape.numbers[numbers] if name == "whole" else node)
            numbers += 1 if name in ("whole", "number") else 0

    def conditions(self, node: Any) -> list[Any]:
        return self.conditions(node[1]) + self.conditions(node[2]) if node[0] == "logical_and" else [node]

    def by_token(self) -> list[tuple[Tensor, Any, Any]]:
        """Each table, with the nodes for table[b, i] and table[b, j]."""
        return [
            (table, *[("entry_2", ("indexed_wholes", line), ("b",), (x,)) for x in ("i", "j")])
            for table, line in zip(self.tape.tables, self.tape.table_lines, strict=True)
        ]


def take(parts: Parts, node: Any, i: Any, j: Any) -> bool:
    """False if the condition is none that it knows."""
    last = node[-1]
    back = last[-1] if isinstance(last, tuple) else None
    if node == ("le", j, i):
        parts.causal = True
    elif isinstance(back, int) and back > 0 and parts.reach_back is None and node == ("gt", j, ("sub", i, back)):
        parts.reach_back = back
    elif isinstance(last, int) and last >= 0 and parts.reach is None and node == ("le", ("abs", ("sub", i, j)), last):
        parts.reach = last + 1
    else:
        return False
    return True


def counts_tokens(positions: Tensor, documents: Tensor) -> bool:
    """Whether the positions rise by one within each document, so that they differ as i and j do."""
    steps = documents.diff()
    holds = ((steps > 0) | ((steps == 0) & (positions.diff() == 1))).all()
    if can_look_into_tensors():
        return bool(holds)
    torch._assert_async(holds, "a compiled mask needs positions that rise by one within each packed sequence")
    return True


def parts_of(function: Callable[..., Any]) -> Parts:
    tape = Tape()
    result = call_with_values(function, *[tape.write(name, (), WHOLE) for name in ("b", "h", "i", "j")])
    if not isinstance(result, Value):
        return Parts(has_others=True)
    tree, parts = Tree(tape), Parts()
    left = [x for x in tree.conditions(tree.nodes[result.line]) if x not in (TRUE, ("ge", ("i",), 0))]
    left = [x for x in left if not take(parts, x, ("i",), ("j",))]
    for table, i, j in tree.by_token():
        if parts.documents is None and ("eq", i, j) in left:
            parts.documents, left = table, [x for x in left if x != ("eq", i, j)]
    for table, i, j in tree.by_token():  # in packed rows, a model compares positions in place of i and j
        documents = parts.documents
        if documents is not None and table.shape == documents.shape and table is not documents:
            trial = Parts()
            if any([take(trial, x, i, j) for x in left]) and counts_tokens(table, documents):
                left = [x for x in left if not take(parts, x, i, j)]
    parts.has_others = len(left) > 0
    return parts
