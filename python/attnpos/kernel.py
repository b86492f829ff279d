"""One forward or backward call of kernel.hpp, on PyTorch's memory and threads."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from attnpos import compiler, cuda
from attnpos.errors import RuleError
from attnpos.expression import Expression, parse
from attnpos.inputs import CURVES, PRODUCTS
from attnpos.problem import Problem
from attnpos.saturation import saturation
from attnpos.source import Source, source_of

NOTHING = contextlib.nullcontext()


class RuleInput(NamedTuple):
    """kernel::Input, with places for its tensors."""

    kind: str
    first: int
    second: int | None = None
    scale: float = 1.0


class CompiledRule(NamedTuple):
    source: Source
    sweep: int  # the address of its code for the CPU
    members: list[float]
    sums: bool
    softmax: bool
    inputs: list[RuleInput]


def new_output(q: Tensor, v: Tensor) -> Tensor:
    """With the heads side by side if the queries' are, so that joining them copies nothing."""
    batch, heads, queries, _ = q.shape
    size = v.shape[3]
    strides = (
        heads * queries * size,
        *((size, heads * size) if q.stride(1) < q.stride(2) else (queries * size, size)),
        1,
    )
    return q.new_empty_strided((batch, heads, queries, size), strides)


def new_gradient(x: Tensor) -> Tensor:
    """Laid out like `x` where that leaves its channels contiguous."""
    gradient = torch.empty_like(x)
    return gradient if gradient.stride(3) == 1 else x.new_empty(x.shape)


def compiled_rule(
    expression: Expression,
    numbers: Sequence[float],
    places: Iterator[int],
    tensors: Sequence[Tensor],
    scalar: str | None,
) -> CompiledRule:
    """With no `scalar`, it is not compiled for the CPU."""
    inputs, rows = [], {}
    for n in expression.inputs:
        kind = expression.lines[n].name
        if kind in PRODUCTS:
            inputs.append(RuleInput(kind, next(places), last := next(places), numbers[expression.numbers[n]]))
        else:
            inputs.append(RuleInput(kind, last := next(places)))
        if kind in CURVES:
            rows[n] = tensors[last].shape[2 if kind in PRODUCTS else 3]
    constants = {n: float(numbers[expression.numbers[n]]) for n in expression.constants}
    bound = saturation(expression, constants, rows)
    source = source_of(expression, bound is not None)
    members = [*(constants.values() or [0.0]), *([] if bound is None else [bound])]
    sweep = 0 if scalar is None else compiler.sweep_address(source, scalar)
    return CompiledRule(source, sweep, members, expression.sum is not None, expression.softmax, inputs)


class Call:
    """A problem with its rules compiled. It holds no tensor, so autograd alone decides what stays in memory."""

    def __init__(self, problem: Problem, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
        q = tensors[problem.queries]
        self.problem, self.scale, self.threads = problem, numbers[0], torch.get_num_threads()
        self.in_double = torch.float64 in [x.dtype for x in tensors]
        self.rules = self.compile(tensors, numbers, q.is_cuda) if problem.rules else []
        self.launcher = cuda.Launcher(q.device.index, [rule.source for rule in self.rules]) if q.is_cuda else None

    def compile(self, tensors: Sequence[Tensor], numbers: Sequence[float], on_gpu: bool) -> list[CompiledRule]:
        expressions = [parse(text) for text in self.problem.rules.split("\n")]
        wanted_numbers, wanted_tensors = 1, 0
        for expression in expressions:
            wanted_numbers += len(expression.numbers)
            wanted_tensors += expression.tensors
            self.in_double |= expression.asks_for_double
        if (wanted_numbers, wanted_tensors) != (len(numbers), len(self.problem.inputs)):
            raise RuleError(
                f"stored rules need {wanted_numbers} numbers and {wanted_tensors} tensors, but have {len(numbers)} "
                f"and {len(self.problem.inputs)}"
            )
        scalar = None if on_gpu else "double" if self.in_double else "float"
        rules, places, first = [], iter(self.problem.inputs), 1
        for expression in expressions:
            rules.append(compiled_rule(expression, numbers[first:], places, tensors, scalar))
            first += len(expression.numbers)
        return rules

    def forward(self, tensors: Sequence[Tensor], saves: bool) -> tuple[Tensor, Tensor | None]:
        """The output, and what is saved for the backward pass."""
        output = new_output(tensors[self.problem.queries], tensors[self.problem.values])
        return output, self.run(tensors, output, saves=saves)

    def backward(
        self,
        tensors: Sequence[Tensor],
        output: Tensor,
        saved: Tensor | None,
        output_gradient: Tensor,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        gradients = [new_gradient(x) if want else None for x, want in zip(tensors, wanted, strict=True)]
        # The kernel would sum a gradient along an axis that repeats.
        tensors = [
            x.clone(memory_format=torch.contiguous_format) if want and 0 in x.stride() else x
            for x, want in zip(tensors, wanted, strict=True)
        ]
        if output_gradient.stride(3) != 1:
            output_gradient = output_gradient.contiguous()
        self.run(tensors, output, saved, output_gradient=output_gradient, gradients=gradients)
        return gradients

    def run(
        self,
        tensors: Sequence[Tensor],
        output: Tensor,
        saved: Tensor | None = None,
        saves: bool = False,
        output_gradient: Tensor | None = None,
        gradients: Sequence[Tensor | None] = (),
    ) -> Tensor | None:
        """With `saves`, it gives new room for what the forward pass saves, if it saves anything."""
        native = compiler.native if self.launcher is None else cuda.module("attnpos._cuda")
        with self.launcher or NOTHING:
            room: Tensor | None = native.run(
                call=self,
                tensors=tensors,
                output=output,
                saved=saved,
                saves=saves,
                output_gradient=output_gradient,
                gradients=gradients,
                allocate=lambda count: output.new_empty(count, dtype=torch.uint8),
            )
        return room
