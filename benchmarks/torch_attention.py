"""Attention in PyTorch, on [batch, heads, tokens, size], with its fused kernel where the encoding allows."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, softplus
from torch.nn.functional import scaled_dot_product_attention as fused


def cope(q: Tensor, k: Tensor, v: Tensor, table: Tensor, hidden: Tensor, rate: float = 0) -> Tensor:
    """CoPE from its definition. `hidden` marks the masked pairs, and `rate` is that of dropout."""
    q = q * q.shape[-1] ** -0.5
    scores = (q @ k.mT).masked_fill(hidden, -torch.inf)
    positions = scores.sigmoid().flip(-1).cumsum(-1).flip(-1).clamp(max=len(table) - 1)
    whole = positions.floor()
    by_position = (q @ table[: k.shape[-2] + 1].T).to(positions.dtype)  # they differ under autocast
    below = by_position.gather(-1, whole.long())
    above = by_position.gather(-1, positions.ceil().long())
    return dropout((scores + torch.lerp(below, above, positions - whole)).softmax(-1), rate) @ v


def stick_breaking(q: Tensor, k: Tensor, v: Tensor, hidden: Tensor) -> Tensor:
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    logarithms = scores - softplus(scores).masked_fill(hidden, 0).flip(-1).cumsum(-1).flip(-1)
    # Weights that would be subnormal are dropped, as in attnpos; they would slow the product down.
    return logarithms.clamp(min=-40).exp().masked_fill(hidden | (logarithms < -40), 0) @ v


def t5_buckets(offsets: Tensor, causal: bool) -> Tensor:
    count = 32 if causal else 16
    exact = count // 2
    distances = offsets.abs()
    far = exact + (torch.log(distances.clamp(min=exact).double() / exact) / math.log(128 / exact) * exact + 1e-9).long()
    return torch.where(distances < exact, distances, far.clamp(max=count - 1)) + (offsets < 0) * (32 - count)


def formula(encoding: str, shape: list[int], causal: bool, device: str) -> Callable[..., Tensor]:
    """A function of q, k, v and the table. What depends on the shape alone is made once, here."""
    _, heads, tokens, size = shape
    if encoding == "none":
        return lambda q, k, v, _: fused(q, k, v, is_causal=causal)
    places = torch.arange(tokens, device=device)
    offsets = places[:, None] - places
    hidden = (offsets < 0) & causal
    if encoding == "cope":
        return lambda q, k, v, table: cope(q, k, v, table, hidden)
    if encoding == "soft-cap":
        return lambda q, k, v, _: (
            (5 * (q * size**-0.5 @ k.mT / 5).tanh()).masked_fill(hidden, -torch.inf).softmax(-1) @ v
        )
    if encoding == "stick-breaking":
        return lambda q, k, v, _: stick_breaking(q, k, v, offsets <= 0)
    if encoding == "alibi":
        slopes = 2 ** (-8 * torch.arange(1, heads + 1, device=device) / heads)
        bias = (-slopes[:, None, None] * offsets.abs()).masked_fill(hidden, -torch.inf)[None]
        return lambda q, k, v, _: fused(q, k, v, bias)
    if encoding == "t5":
        buckets = t5_buckets(offsets, causal)
        return lambda q, k, v, table: fused(q, k, v, table.T[:, buckets].masked_fill(hidden, -torch.inf)[None])
    angles = places[:, None] * 1e4 ** (-torch.arange(0, size, 2, device=device).double() / size)
    cos, sin = angles.cos().float(), angles.sin().float()

    def turn(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    return lambda q, k, v, _: fused(turn(q), turn(k), v, is_causal=causal)


class Attention:
    def __init__(self, case: dict[str, Any], folder: Path, form: str, device: str) -> None:
        batch, heads, tokens, size = case["shape"]
        self.precision = torch.autocast(device, torch.bfloat16, enabled=form.endswith("_autocast"))
        form = form.removesuffix("_autocast")
        attend = formula("none" if form == "torch_sdpa" else case["encoding"], case["shape"], case["causal"], device)
        self.attend = torch.compile(attend) if form == "torch_compiled" else attend
        numbers = torch.from_numpy(np.fromfile(folder / "inputs", np.float32)).to(device)
        per_token, table = numbers.tensor_split([4 * batch * heads * tokens * size])
        *inputs, self.output_gradient = (
            x.transpose(1, 2).clone(memory_format=torch.contiguous_format)
            for x in per_token.view(4, batch, tokens, heads, size)
        )
        self.inputs = [x.requires_grad_() for x in (*inputs, table.view(case["table"]).clone())]

    def run(self) -> list[Tensor]:
        with self.precision:
            output = self.attend(*self.inputs).float()
        gradients = torch.autograd.grad(output, self.inputs, self.output_gradient, materialize_grads=True)
        if output.is_cuda:
            torch.cuda.synchronize()
        return [output, *gradients]

    def check(self) -> dict[str, Tensor]:
        results = (x.transpose(1, 2) if x.dim() == 4 else x for x in self.run())
        return dict(zip(["output", "dq", "dk", "dv", "dtable"], results, strict=True))
