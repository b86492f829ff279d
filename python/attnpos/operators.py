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

from attnpos.kernel import Call, new_gradient, output_layout
from attnpos.problem import SCHEMA, Problem

# Sizes.saved on a GPU, with two running sums. An operator must know its shapes without planning.
MOST_SAVED_PER_QUERY = 80

LIBRARY = torch.library.Library("attnpos", "DEF")
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
LIBRARY.define(f"attention(Tensor[] tensors, Tensor numbers, {SCHEMA}) -> (Tensor, Tensor)", tags=TAGS)
LIBRARY.define(
    "attention_backward(Tensor[] tensors, Tensor numbers, Tensor output, Tensor? saved, Tensor output_gradient, "
    f"bool[] wanted, {SCHEMA}) -> Tensor[]",
    tags=TAGS,
)
forward = torch.ops.attnpos.attention.default  # gives the output, and what is saved
backward = torch.ops.attnpos.attention_backward.default  # gives the gradients that are wanted


def new_results(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*fields)
    q, v = tensors[problem.queries], tensors[problem.values]
    output = q.new_empty_strided(*output_layout(q.shape, q.stride(), v.shape[3]))
    count = output.shape[0] * output.shape[1] * output.shape[2] * MOST_SAVED_PER_QUERY if output.is_cuda else 0
    return output, output.new_zeros(count, dtype=torch.uint8)


def new_gradients(tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    _numbers, _output, _saved, _output_gradient, wanted, *_fields = rest
    return [new_gradient(x) for x, want in zip(tensors, wanted, strict=True) if want]


def run_forward(tensors: list[Tensor], numbers: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    output, saved = new_results(tensors, numbers, *fields)
    Call(Problem(*fields), tensors, numbers.tolist()).run(tensors, False, output, saved)
    return output, saved


def run_backward(tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    numbers, output, saved, output_gradient, wanted, *fields = rest
    call = Call(Problem(*fields), tensors, numbers.tolist())
    return [x for x in call.backward(tensors, output, saved, output_gradient, wanted) if x is not None]


def gradients_of(
    kept: Sequence[Tensor], numbers: Tensor, output_gradient: Tensor, wanted: Sequence[bool], fields: Sequence[Any]
) -> list[Tensor | None]:
    """One for each tensor. `kept` has the output, what is saved, and the tensors."""
    if torch._C._functorch.is_legacy_batchedtensor(output_gradient):
        raise RuntimeError(
            'attnpos.attention takes no `is_grads_batched` or `vectorize`; torch.func.jacrev and backend="dense" do'
        )
    output, saved, *tensors = kept
    found = iter(backward(tensors, numbers, output, saved, output_gradient, list(wanted), *fields))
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
        ctx.save_for_backward(numbers, *results, *tensors)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        numbers, *kept = ctx.saved_tensors
        return None, None, *gradients_of(kept, numbers, gradients[0], ctx.needs_input_grad[2:], ctx.fields)


def for_autograd(operator: Any) -> Callable[..., Any]:
    def kernel(keys: Any, tensors: list[Tensor], *rest: Any) -> Any:
        def go_on() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, tensors, *rest)

        inputs = tensors if operator is forward else [*tensors, rest[3]]
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
            raise RuntimeError('attnpos.attention has no forward-mode derivative; backend="dense" has one')
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
            return go_on()
        with enable_single_level_autograd_function():
            results = (Differentiable if operator is forward else Recorded).apply(go_on, rest, *inputs)
        return results if operator is forward else list(results)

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


for _operator, _run, _fake in ((forward, run_forward, new_results), (backward, run_backward, new_gradients)):
    # After a graph break, the compiler would go on tracing inside the kernel.
    LIBRARY.impl(_operator, torch._disable_dynamo(_run), "CompositeExplicitAutograd")
    LIBRARY.impl(_operator, torch._disable_dynamo(for_autograd(_operator)), "Autograd", with_keyset=True)
    torch.library.register_fake(_operator, _fake, lib=LIBRARY)
    torch.library.register_vmap(_operator, one_by_one(_operator), lib=LIBRARY)
