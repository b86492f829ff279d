"""The kernel as PyTorch's operators, which compilers, tracers, modes and transforms can see.

They have their own kernels for autograd. `torch.library.custom_op`'s would drop a tangent, and fail under torch.func.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from attnpos.kernel import Call, new_gradient, new_lse, output_layout
from attnpos.problem import SCHEMA, Problem

# Sizes.saved on a GPU, with two running sums. An operator must know its shapes without planning.
MOST_SAVED_PER_QUERY = 80

LIBRARY = torch.library.Library("attnpos", "DEF")
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
LIBRARY.define(f"attention(Tensor[] tensors, Tensor numbers, {SCHEMA}) -> (Tensor, Tensor)", tags=TAGS)
LIBRARY.define(f"attention_with_lse(Tensor[] tensors, Tensor numbers, {SCHEMA}) -> (Tensor, Tensor, Tensor)", tags=TAGS)
LIBRARY.define(
    "attention_backward(Tensor[] tensors, Tensor numbers, Tensor output, Tensor? saved, Tensor output_gradient, "
    f"Tensor? lse_gradient, bool[] wanted, {SCHEMA}) -> Tensor[]",
    tags=TAGS,
)
forward = torch.ops.attnpos.attention.default  # gives the output, and what is saved
forward_with_lse = torch.ops.attnpos.attention_with_lse.default  # and then the lse
backward = torch.ops.attnpos.attention_backward.default  # gives the gradients that are wanted


def new_results(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*fields)
    q, v = tensors[problem.queries], tensors[problem.values]
    output = q.new_empty_strided(*output_layout(q.shape, q.stride(), v.shape[3]))
    count = output.shape[0] * output.shape[1] * output.shape[2] * MOST_SAVED_PER_QUERY if output.is_cuda else 0
    return output, output.new_zeros(count, dtype=torch.uint8)


def new_results_with_lse(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor, Tensor]:
    return *new_results(tensors, numbers, *fields), new_lse(tensors[Problem(*fields).queries])


def new_gradients(tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    _numbers, _output, _saved, _output_gradient, _lse_gradient, wanted, *_fields = rest
    return [new_gradient(x) for x, want in zip(tensors, wanted, strict=True) if want]


def filling(make_results: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    def run_forward(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, ...]:
        output, saved, *lse = results = make_results(tensors, numbers, *fields)
        Call(Problem(*fields), tensors, numbers.tolist()).run(tensors, False, lse[0] if lse else None, output, saved)
        return results

    return run_forward


def run_backward(tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    numbers, output, saved, of_output, of_lse, wanted, *fields = rest
    call = Call(Problem(*fields), tensors, numbers.tolist())
    return [x for x in call.backward(tensors, output, saved, of_output, of_lse, wanted) if x is not None]


def is_batched(gradients: Sequence[Tensor | None]) -> bool:
    return any(x is not None and torch._C._functorch.is_legacy_batchedtensor(x) for x in gradients)


def gradients_of(
    kept: Sequence[Tensor],
    numbers: Tensor,
    of_output: Tensor,
    of_lse: Tensor | None,
    wanted: Sequence[bool],
    fields: Sequence[Any],
) -> list[Tensor | None]:
    """One for each tensor. `kept` has the output, what is saved, and the tensors."""
    if is_batched((of_output, of_lse)):
        raise RuntimeError(
            'attnpos.attention takes no `is_grads_batched` or `vectorize`; torch.func.jacrev and backend="dense" do'
        )
    output, saved, *tensors = kept
    found = iter(backward(tensors, numbers, output, saved, of_output, of_lse, list(wanted), *fields))
    return [next(found) if want else None for want in wanted]


class Recorded(_SingleLevelFunction):
    """An operator's call, at one level of autograd. Its `rest` are the arguments after the list of tensors."""

    @staticmethod
    def forward(ctx: Any, go_on: Callable[[], Any], rest: Sequence[Any], *tensors: Tensor) -> Any:
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # for the levels of torch.func below
            return tuple(go_on())

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError('attnpos.attention has no second derivative; backend="dense" has one')


class Differentiable(Recorded):
    @staticmethod
    def forward(ctx: Any, go_on: Callable[[], Any], rest: Sequence[Any], *tensors: Tensor) -> Any:
        results = Recorded.forward(ctx, go_on, rest)
        numbers, *ctx.fields = rest
        ctx.save_for_backward(numbers, *results[:2], *tensors)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        numbers, *kept = ctx.saved_tensors
        of_lse = gradients[2] if len(gradients) > 2 else None
        return None, None, *gradients_of(kept, numbers, gradients[0], of_lse, ctx.needs_input_grad[2:], ctx.fields)


def for_autograd(operator: Any) -> Callable[..., Any]:
    def kernel(keys: Any, tensors: list[Tensor], *rest: Any) -> Any:
        def go_on() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, tensors, *rest)

        inputs = [*tensors, *(x for x in rest[3:5] if x is not None)] if operator is backward else tensors
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
            raise RuntimeError('attnpos.attention has no forward-mode derivative; backend="dense" has one')
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
            return go_on()
        with enable_single_level_autograd_function():
            results = (Recorded if operator is backward else Differentiable).apply(go_on, rest, *inputs)
        return list(results) if operator is backward else results

    return kernel


def one_by_one(operator: Any) -> Callable[..., Any]:
    """A rule for vmap. Each example may have tables of its own, and gets its own gradients of those it shares."""

    def example(x: Any, axis: Any, n: int) -> Any:
        if isinstance(x, list):
            return [example(*each, n) for each in zip(x, axis or [None] * len(x), strict=True)]
        if axis is None:
            return x
        return x.select(axis, n).contiguous() if x.shape[axis] else x.sum(axis, dtype=x.dtype)

    def mapped(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        # With no example, one of zeros gives the shapes.
        each = [operator(*example(list(arguments), axes, n)) for n in range(info.batch_size or 1)]
        return type(each[0])(torch.stack(x)[: info.batch_size] for x in zip(*each, strict=True)), 0

    return mapped


for _operator, _run, _fake in (
    (forward, filling(new_results), new_results),
    (forward_with_lse, filling(new_results_with_lse), new_results_with_lse),
    (backward, run_backward, new_gradients),
):
    # After a graph break, the compiler would go on tracing inside the kernel.
    LIBRARY.impl(_operator, torch._disable_dynamo(_run), "CompositeExplicitAutograd")
    LIBRARY.impl(_operator, torch._disable_dynamo(for_autograd(_operator)), "Autograd", with_keyset=True)
    torch.library.register_fake(_operator, _fake, lib=LIBRARY)
    torch.library.register_vmap(_operator, one_by_one(_operator), lib=LIBRARY)
