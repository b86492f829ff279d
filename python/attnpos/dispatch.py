"""The way from `attention` to the kernel: straight there if nothing else has to see the call, and else by operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from attnpos import operators
from attnpos.kernel import Call
from attnpos.problem import Problem

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_unobserved(tensors: Sequence[Tensor]) -> bool:
    """No compiler, tracer, mode, transform, tangent, subclass or lazy negation is at work."""
    if (
        is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._is_tracing()
        or _C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return False
    for x in tensors:
        if type(x) not in PLAIN_TYPES or x.is_neg():
            return False
    return not tensors[0].is_meta  # they are all on one device


def as_tensor(numbers: Sequence[float]) -> Tensor:
    """As an operator's argument, a new float would compile a new graph."""
    if torch.compiler.is_dynamo_compiling():  # it keeps a float symbolic only in arithmetic
        one = torch.ones((), dtype=torch.float64, device="cpu")
        return torch.stack([one * x for x in numbers])
    return torch.tensor(numbers, dtype=torch.float64, device="cpu")


class Direct(torch.autograd.Function):
    """It costs less than the dispatcher, and can save the weights of short sequences."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, numbers: list[float], *tensors: Tensor) -> Tensor:
        ctx.numbers, ctx.call = numbers, Call(problem, tensors, numbers)
        output, saved = ctx.call.forward(tensors, saves=True)
        ctx.save_for_backward(output, saved, *tensors)
        return output

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        output, saved, *tensors = kept = ctx.saved_tensors
        wanted, batched = ctx.needs_input_grad[2:], _C._functorch.is_legacy_batchedtensor(output_gradient)
        if is_grad_enabled() or batched or not is_unobserved([output_gradient]):
            numbers = as_tensor(ctx.numbers)
            return None, None, *operators.gradients_of(kept, numbers, output_gradient, wanted, ctx.call.problem)
        return None, None, *ctx.call.backward(tensors, output, saved, output_gradient, wanted)


def attend(problem: Problem, tensors: list[Tensor], numbers: list[float]) -> Tensor:
    output: Tensor
    if is_unobserved(tensors):
        if is_grad_enabled() and _C._any_requires_grad(*tensors):
            output = Direct.apply(problem, numbers, *tensors)
        else:
            output = Call(problem, tensors, numbers).forward(tensors, saves=False)[0]
    else:
        output = operators.forward(tensors, as_tensor(numbers), *problem)[0]
    return output
