"""The kernel as operators, for torch.compile, and as a plain autograd function, which costs less in eager mode."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from attnpos.kernel import Call, new_gradient, new_output

# Sizes.saved on a GPU, with two running sums. An operator must know its shapes without planning.
MOST_SAVED_PER_QUERY = 72


def new_saved(output: Tensor) -> Tensor:
    count = output.shape[0] * output.shape[1] * output.shape[2] * MOST_SAVED_PER_QUERY if output.is_cuda else 0
    return output.new_zeros(count, dtype=torch.uint8)


def results(tensors: list[Tensor], form: list[int], *_: Any) -> tuple[Tensor, Tensor]:
    output = new_output(tensors[form[3]], tensors[form[5]])
    return output, new_saved(output)


@torch.library.custom_op("attnpos::forward", mutates_args=())
def forward(
    tensors: list[Tensor],
    form: list[int],
    numbers: list[float],
    key_mask: Tensor | None,
    offsets: Tensor | None,
    dropout_keys: Tensor | None,
) -> tuple[Tensor, Tensor]:
    output, saved = results(tensors, form)
    Call(tensors, form, numbers).run(tensors, (key_mask, offsets, dropout_keys), output, saved)
    return output, saved


@torch.library.custom_op("attnpos::backward", mutates_args=())
def backward(
    tensors: list[Tensor],
    form: list[int],
    numbers: list[float],
    key_mask: Tensor | None,
    offsets: Tensor | None,
    dropout_keys: Tensor | None,
    output: Tensor,
    saved: Tensor | None,
    output_gradient: Tensor,
    wanted: list[bool],
) -> list[Tensor]:
    found = Call(tensors, form, numbers).backward(
        tensors, (key_mask, offsets, dropout_keys), output, saved, output_gradient, wanted
    )
    return [gradient for gradient in found if gradient is not None]


def gradients_of(
    ctx: Any, output_gradient: Tensor, wanted: list[bool], call: Call | None = None
) -> list[Tensor | None]:
    output, saved, *rest = ctx.saved_tensors
    lists, tensors = rest[:3], rest[3:]
    if call is not None and not torch.is_grad_enabled():
        return call.backward(tensors, lists, output, saved, output_gradient, wanted)
    found = iter(backward(tensors, ctx.form, ctx.numbers, *lists, output, saved, output_gradient, wanted))
    return [next(found) if want else None for want in wanted]


def keep_for_backward(ctx: Any, inputs: Any, output: Any) -> None:
    tensors, ctx.form, ctx.numbers, *lists = inputs
    ctx.save_for_backward(*output, *lists, *tensors)


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError('attnpos.attention has no second derivative; backend="dense" has one')


forward.register_fake(results)
forward.register_autograd(
    lambda ctx, gradient, _: (gradients_of(ctx, gradient, ctx.needs_input_grad[0]), *[None] * 5),
    setup_context=keep_for_backward,
)
backward.register_fake(
    lambda tensors, *rest: [new_gradient(x) for x, want in zip(tensors, rest[-1], strict=True) if want]
)
backward.register_autograd(refuse_second_derivative)


class Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: list[int], numbers: list[float], lists: Any, *tensors: Tensor) -> Tensor:
        ctx.call = Call(tensors, form, numbers)
        output = new_output(tensors[form[3]], tensors[form[5]])
        saved = ctx.call.run(tensors, lists, output, True)
        keep_for_backward(ctx, (tensors, form, numbers, *lists), (output, saved))
        return output

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        return None, None, None, *gradients_of(ctx, output_gradient, list(ctx.needs_input_grad[3:]), ctx.call)


def attend(tensors: list[Tensor], form: list[int], numbers: list[float], lists: tuple[Tensor | None, ...]) -> Tensor:
    output: Tensor
    if torch.compiler.is_compiling() or any(type(x) not in (Tensor, torch.nn.Parameter) or x.is_meta for x in tensors):
        output = forward(tensors, form, numbers, *lists)[0]
    elif torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        output = Eager.apply(form, numbers, lists, *tensors)
    else:
        output = new_output(tensors[form[3]], tensors[form[5]])
        Call(tensors, form, numbers).run(tensors, lists, output, False)
    return output
