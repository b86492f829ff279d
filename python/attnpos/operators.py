"""The kernel as PyTorch's operators, which compilers, tracers, modes and vmap can see."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnpos.kernel import Call, new_gradient, new_output
from attnpos.problem import SCHEMA, Problem

# Sizes.saved on a GPU, with two running sums. An operator must know its shapes without planning.
MOST_SAVED_PER_QUERY = 72


def refuse_tangents(*_: Any) -> NoReturn:
    raise RuntimeError('attnpos.attention has no forward-mode derivative; backend="dense" has one')


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError('attnpos.attention has no second derivative; backend="dense" has one')


def check_no_tangents(tensors: Sequence[Tensor]) -> None:
    """PyTorch would drop them at an operator."""
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        refuse_tangents()


def results(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*fields)
    output = new_output(tensors[problem.queries], tensors[problem.values])
    count = output.shape[0] * output.shape[1] * output.shape[2] * MOST_SAVED_PER_QUERY if output.is_cuda else 0
    return output, output.new_zeros(count, dtype=torch.uint8)


@torch.library.custom_op(
    "attnpos::attention", mutates_args=(), schema=f"(Tensor[] tensors, Tensor numbers, {SCHEMA}) -> (Tensor, Tensor)"
)
def forward(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    check_no_tangents(tensors)
    output, saved = results(tensors, numbers, *fields)
    Call(Problem(*fields), tensors, numbers.tolist()).run(tensors, output, saved)
    return output, saved


@torch.library.custom_op(
    "attnpos::attention_backward",
    mutates_args=(),
    schema="(Tensor[] tensors, Tensor numbers, Tensor output, Tensor? saved, Tensor output_gradient, bool[] wanted, "
    f"{SCHEMA}) -> Tensor[]",
)
def backward(
    tensors: list[Tensor],
    numbers: Tensor,
    output: Tensor,
    saved: Tensor | None,
    output_gradient: Tensor,
    wanted: list[bool],
    *fields: Any,
) -> list[Tensor]:
    """The gradients that are wanted."""
    check_no_tangents([output_gradient])
    call = Call(Problem(*fields), tensors, numbers.tolist())
    return [x for x in call.backward(tensors, output, saved, output_gradient, wanted) if x is not None]


def with_gaps(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    found = iter(gradients)
    return [next(found) if want else None for want in wanted]


def keep_for_backward(ctx: Any, inputs: Any, output: Any) -> None:
    tensors, numbers, *ctx.fields = inputs
    ctx.save_for_backward(numbers, *output, *tensors)


def gradients_of(ctx: Any, output_gradient: Tensor, _: Any) -> tuple[Any, ...]:
    numbers, output, saved, *tensors = ctx.saved_tensors
    wanted = ctx.needs_input_grad[0]
    found = backward(tensors, numbers, output, saved, output_gradient, wanted, *ctx.fields)
    # An empty list counts as one of tensors.
    return with_gaps(found, wanted), None, *[[] if x == [] else None for x in ctx.fields]


def one_by_one(operator: Callable[..., Sequence[Tensor]]) -> Callable[..., Any]:
    """A rule for vmap. Each example may have tables of its own, and gets its own gradients of those it shares."""

    def example(x: Any, axis: Any, n: int) -> Any:
        if isinstance(x, list):
            return [example(*each, n) for each in zip(x, axis or [None] * len(x), strict=True)]
        return x if axis is None else x.select(axis, n).contiguous()

    def mapped(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        each = [operator(*example(list(arguments), axes, n)) for n in range(info.batch_size)]
        stacked = type(each[0])(map(torch.stack, zip(*each, strict=True)))  # type: ignore[call-arg]
        return stacked, 0

    return mapped


forward.register_fake(results)
forward.register_autograd(gradients_of, setup_context=keep_for_backward)
forward.register_vmap(one_by_one(forward))
backward.register_fake(
    lambda tensors, numbers, output, saved, output_gradient, wanted, *_: [
        new_gradient(x) for x, want in zip(tensors, wanted, strict=True) if want
    ]
)
backward.register_autograd(refuse_second_derivative)
backward.register_vmap(one_by_one(backward))
