"""PyTorch's side of attention.py, which describes the protocol."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def cope(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    """CoPE from its definition, on [batch, heads, tokens, size]."""
    tokens, size = q.shape[-2:]
    future = torch.ones(tokens, tokens, dtype=torch.bool, device=q.device).triu(1)
    q = q * size**-0.5
    scores = (q @ k.mT).masked_fill(future, -torch.inf)
    positions = scores.sigmoid().flip(-1).cumsum(-1).flip(-1).clamp(max=len(table) - 1)
    whole = positions.floor()
    by_position = q @ table.T
    below = by_position.gather(-1, whole.long())
    above = by_position.gather(-1, positions.ceil().long())
    return (scores + torch.lerp(below, above, positions - whole)).softmax(-1) @ v


def fused_without_encoding(q: Tensor, k: Tensor, v: Tensor, _table: Tensor) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def megabytes(device: str) -> float:
    if device == "cuda":
        return float(torch.cuda.max_memory_reserved() / 1e6)
    # getrusage would include the peak of the parent process.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    form, device, folder = sys.argv[1:4]
    batch, heads, tokens, size, positions = map(int, sys.argv[4:])
    attend: Callable[..., Tensor] = fused_without_encoding if form == "torch_sdpa" else cope
    if form == "torch_compiled":
        attend = torch.compile(cope)
    idle = megabytes(device)

    numbers = torch.from_numpy(np.fromfile(Path(folder) / "inputs", np.float32)).to(device)
    table = numbers[-positions * size :].view(positions, size).clone()
    per_token = numbers[: -positions * size].view(4, batch, tokens, heads, size)
    *inputs, output_gradient = (x.transpose(1, 2).clone(memory_format=torch.contiguous_format) for x in per_token)
    del numbers, per_token
    inputs = [x.requires_grad_() for x in (*inputs, table)]

    def run() -> list[Tensor]:
        output = attend(*inputs)
        gradients = torch.autograd.grad(output, inputs, output_gradient, allow_unused=True)
        if device == "cuda":
            torch.cuda.synchronize()
        return [output.detach(), *gradients]

    for command in sys.stdin:
        answer = 0.0
        if command == "time\n":
            start = time.perf_counter()
            run()
            answer = 1000 * (time.perf_counter() - start)
        elif command == "memory\n":
            answer = megabytes(device) - idle
        else:
            results = [x.transpose(1, 2) if x.dim() == 4 else x for x in run()]
            torch.cat([x.flatten() for x in results]).cpu().numpy().tofile(Path(folder) / "outputs")
        print(answer, flush=True)


if __name__ == "__main__":
    main()
