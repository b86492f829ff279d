"""The way from `attention` to the kernel: straight there if nothing else has to see the call, and else by operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from attnpos import operators
from attnpos.kernel import Call, new_lse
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
    def forward(ctx: Any, problem: Problem, numbers: list[float], with_lse: bool, *tensors: Tensor) -> Any:
        ctx.numbers, ctx.call = numbers, Call(problem, tensors, numbers)
        lse = new_lse(tensors[0]) if with_lse else None
        output, saved = ctx.call.run(tensors, True, lse)
        ctx.save_for_backward(output, saved, *tensors)
        return (output, lse) if with_lse else output

    @staticmethod
    def backward(ctx: Any, of_output: Tensor, of_lse: Tensor | None = None) -> Any:
        output, saved, *tensors = kept = ctx.saved_tensors
        wanted, given = ctx.needs_input_grad[3:], [of_output] if of_lse is None else [of_output, of_lse]
        if is_grad_enabled() or operators.is_batched(given) or not is_unobserved(given):
            found = operators.gradients_of(kept, as_tensor(ctx.numbers), of_output, of_lse, wanted, ctx.call.problem)
            return None, None, None, *found
        return None, None, None, *ctx.call.backward(tensors, output, saved, of_output, of_lse, wanted)


def attend(problem: Problem, tensors: list[Tensor], numbers: list[float], with_lse: bool) -> Any:
    """The output, or that and the lse."""
    if not is_unobserved(tensors):
        operator = operators.forward_with_lse if with_lse else operators.forward
        results = operator(tensors, as_tensor(numbers), *problem)
        return (results[0], results[2]) if with_lse else results[0]
    if is_grad_enabled() and _C._any_requires_grad(*tensors):
        return Direct.apply(problem, numbers, with_lse, *tensors)
    lse = new_lse(tensors[0]) if with_lse else None
    output = Call(problem, tensors, numbers).run(tensors, False, lse)[0]
    return (output, lse) if with_lse else output
