"""One forward or backward call of kernel.hpp, on PyTorch's memory and threads."""

import array
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, get_num_threads
from torch._prims_common import alert_not_deterministic

from attnpos import compiler, cuda, tiles
from attnpos.errors import RuleError
from attnpos.expression import Expression, parse
from attnpos.inputs import AXES, PRODUCTS
from attnpos.problem import Problem
from attnpos.source import Source, source_of

Run = Callable[..., tuple[Tensor, Tensor | None]]


class RuleInput(NamedTuple):
    """kernel::Input, but for its tensors, which are the next of the problem's inputs."""

    kind: str
    axes: tuple[int, ...]  # of its last tensor
    is_product: bool
    scale: float


class CompiledRule(NamedTuple):
    source: Source
    sweep_address: Callable[[str], int]  # of its code for the CPU, by the name of the scalar
    wholes: list[int]
    members: list[float]
    sums: bool
    softmax: bool
    asks_for_double: bool
    inputs: list[RuleInput]


class Inspection(NamedTuple):
    """Each tensor is `[batch, heads, queries, keys]`, with 0 for the pairs that are masked."""

    weights: Tensor
    steps: list[Tensor | None]  # for each term: what each key adds to its running sum, or None if it has none
    sums: list[Tensor | None]


class StoredRules(NamedTuple):
    """What a problem's rules need, whatever their numbers."""

    expressions: list[Expression]
    numbers: int  # with the call's scale
    tensors: int


def output_layout(q_shape: Sequence[int], q_strides: Sequence[int], size: int) -> tuple[Sequence[int], Sequence[int]]:
    """Its shape and strides. The heads lie side by side if the queries' do, so that joining them copies nothing."""
    batch, heads, queries, _ = q_shape
    head_step, token_step = (size, heads * size) if q_strides[1] < q_strides[2] else (queries * size, size)
    return (batch, heads, queries, size), (heads * queries * size, head_step, token_step, 1)


def new_gradient(x: Tensor) -> Tensor:
    """Laid out like `x` where that leaves its last axis contiguous."""
    gradient = torch.empty_like(x)
    return gradient if x.ndim == 0 or gradient.stride()[-1] == 1 else x.new_empty(x.shape)


def lse_type(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def new_lse(q: Tensor) -> Tensor:
    return q.new_empty(q.shape[:3], dtype=lse_type(q))


@functools.lru_cache(maxsize=1024)
def stored_rules(text: str) -> StoredRules:
    expressions = [parse(line) for line in text.split("\n")]
    kinds = [expression.lines[n].name for expression in expressions for n in expression.inputs]
    tensors = sum(2 if kind in PRODUCTS else 1 for kind in kinds)
    numbers = 1 + sum(len(x.numbers) for x in expressions)
    return StoredRules(expressions, numbers, tensors)


def compiled_rule(expression: Expression, numbers: Iterator[float]) -> CompiledRule:
    """It takes its own of the numbers."""
    number_of = {n: next(numbers) for n in expression.numbers}
    kinds = {n: expression.lines[n].name for n in expression.inputs}
    inputs = [RuleInput(kind, AXES[kind], kind in PRODUCTS, number_of.get(n, 1.0)) for n, kind in kinds.items()]
    source, members = source_of(expression), [number_of[n] for n in expression.constants] or [0.0]
    sweep_address = functools.partial(compiler.sweep_address, source)
    sums = expression.sum is not None
    wholes = [int(number_of[n]) for n in expression.wholes]
    return CompiledRule(
        source, sweep_address, wholes, members, sums, expression.softmax, expression.asks_for_double, inputs
    )


@functools.lru_cache(maxsize=1024)
def compiled_rules(text: str, doubles: bytes) -> tuple[CompiledRule, ...]:
    """The numbers come as bytes, which tell -0.0 from 0.0."""
    numbers = iter(array.array("d", doubles))
    return tuple(compiled_rule(x, numbers) for x in stored_rules(text).expressions)


def rules_of(problem: Problem, numbers: Sequence[float]) -> tuple[CompiledRule, ...]:
    stored, inputs = stored_rules(problem.rules), problem.inputs
    if stored.numbers != len(numbers) or stored.tensors != len(inputs):
        raise RuleError(
            f"stored rules need {stored.numbers} numbers and {stored.tensors} tensors, but have {len(numbers)} "
            f"and {len(inputs)}"
        )
    return compiled_rules(problem.rules, array.array("d", numbers[1:]).tobytes())


class Call:
    """A problem with its rules compiled. It holds no tensor, so autograd alone decides what stays in memory."""

    __slots__ = ("launcher", "problem", "revealed", "rules", "scale", "threads", "tiles")

    def __init__(self, problem: Problem, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
        q = tensors[problem.queries]
        self.problem, self.scale, self.threads = problem, numbers[0], get_num_threads()
        self.rules = rules_of(problem, numbers) if problem.rules else ()
        self.revealed: Inspection | None = None  # if present, the forward pass fills it
        self.tiles = None if (count := tiles.current.get()) is None else count.on(q.device)
        self.launcher = cuda.Launcher(q.device.index, [rule.source for rule in self.rules]) if q.is_cuda else None

    def backward(
        self,
        tensors: Sequence[Tensor],
        output: Tensor,
        saved: Tensor | None,
        output_gradient: Tensor,
        lse_gradient: Tensor | None,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        if self.launcher is not None:  # its blocks add to the keys' gradients in any order
            alert_not_deterministic("attnpos.attention's backward pass on CUDA")
        tensors = list(tensors)
        gradients: list[Tensor | None] = [None] * len(tensors)
        for place, x in enumerate(tensors):
            if wanted[place]:
                gradients[place] = new_gradient(x)
                if 0 in x.stride():  # the kernel would sum a gradient along an axis that repeats
                    tensors[place] = x.clone(memory_format=torch.contiguous_format)
        if output_gradient.stride()[3] != 1:
            output_gradient = output_gradient.contiguous()
        self.run(tensors, False, lse_gradient, output, saved, output_gradient, gradients)
        return gradients

    def run(
        self,
        tensors: Sequence[Tensor],
        saves: bool,
        lse: Tensor | None,
        output: Tensor | None = None,
        saved: Tensor | None = None,
        output_gradient: Tensor | None = None,
        gradients: Sequence[Tensor | None] = (),
    ) -> tuple[Tensor, Tensor | None]:
        """Gives the output and what is saved. It makes an output if there is none, and with `saves` the room too.

        In the backward pass, `lse` is its gradient.
        """
        if self.launcher is None:
            run_on_cpu: Run = compiler.native().run
            return run_on_cpu(self, tensors, saves, lse, output, saved, output_gradient, gradients)
        run_on_gpu: Run = cuda.module("attnpos._cuda").run
        with self.launcher:
            return run_on_gpu(self, tensors, saves, lse, output, saved, output_gradient, gradients)
