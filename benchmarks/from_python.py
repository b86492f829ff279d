"""Races the Python package against PyTorch's attention, causal, forward + backward, after checking the results."""

import argparse
import importlib.util
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import attnpos
import torch
from timing import Timer, median_milliseconds, timer
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # of q, k, v and a table
MOST_DENSE_PAIRS = 2**29
LAUNCHES_PER_WAIT = 10
DROPOUT = "dropout"  # whose results are random


@attnpos.rule
def users_cope(pair: Any, z: Any) -> Any:
    return (
        z(pair.running_sum(torch.sigmoid(pair.content))) + pair.score
    )  # unlike the shipped one, so it is compiled here


@attnpos.rule
def shut_cope(pair: Any, z: Any) -> Any:
    """Its sum takes some thousand keys to saturate."""
    return pair.score + z(pair.running_sum(torch.sigmoid(pair.content - 4)))


def dense_cope(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    scale, hidden = q.shape[3] ** -0.5, torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=q.device).triu(1)
    scores = (scale * q @ k.mT).masked_fill(hidden, -torch.inf)
    positions = scores.float().sigmoid().flip(3).cumsum(3).flip(3).clamp(max=len(table) - 1)
    z, low = (scale * q @ table.to(q.dtype).T).float(), positions.floor()  # 16-bit atomic sums would be slow
    term = torch.lerp(z.gather(3, low.long()), z.gather(3, positions.ceil().long()), positions - low)
    return (scores + term).softmax(3).to(v.dtype) @ v


def ours(terms: Callable[[Tensor, Tensor], list[attnpos.Term]], **options: Any) -> Attend:
    return lambda q, k, v, table: attnpos.attention(q, k, v, *terms(q, table), causal=True, **options)


def installed(name: str) -> bool:
    return importlib.util.find_spec(name.partition(".")[0]) is not None and importlib.util.find_spec(name) is not None


def flex_back_ends(change: Callable[..., Tensor] | None, blocks: Any, device: str) -> dict[str, Attend]:
    """Its default, and on FlashAttention 4 where that is installed."""
    flex = torch.compile(flex_attention, dynamic=False)
    found: dict[str, Attend] = {"FlexAttention": lambda q, k, v, _: flex(q, k, v, change, blocks)}
    if device == "cuda" and installed("flash_attn.cute"):
        found["FlexAttention's flash"] = lambda q, k, v, _: flex(
            q, k, v, change, blocks, kernel_options={"BACKEND": "FLASH"}
        )
    return found


def linear_attentions_forgetting(log_gates: Tensor) -> dict[str, Attend]:
    """It takes the tokens before the heads."""
    if not log_gates.is_cuda or not installed("fla"):
        return {}
    attend = importlib.import_module("fla.ops.forgetting_attn").parallel_forgetting_attn
    return {"fla": lambda q, k, v, _: attend(*(x.transpose(1, 2) for x in (q, k, v, log_gates))).transpose(1, 2)}


def off_the_plain_path(shape: tuple[int, ...], device: str) -> dict[str, dict[str, Attend]]:
    """Rules that skip keys, tables, dropout and packing, beside FlexAttention where it has them."""
    batch, heads, tokens, size = shape
    side = int(tokens**0.5)
    log_gates = F.logsigmoid(torch.linspace(1, 5, heads)[:, None] + torch.randn(batch, heads, tokens) / 2).to(device)
    totals, documents = log_gates.cumsum(2), torch.arange(tokens, device=device) * 8 // tokens
    grid = torch.randn(heads, 2 * side + 1, 2 * side - 1, device=device)
    offsets = torch.arange(0, batch * tokens + 1, 128, device=device)

    def flexed(change: Callable[..., Tensor] | None, sees: Callable[..., Tensor]) -> dict[str, Attend]:
        blocks = create_block_mask(lambda b, h, i, j: (i >= j) & sees(b, h, i, j), None, None, tokens, tokens, device)
        return flex_back_ends(change, blocks, device)

    def everywhere(b: Any, h: Any, i: Any, j: Any) -> Any:
        return j >= 0

    def same_document(b: Any, h: Any, i: Any, j: Any) -> Any:
        return documents[i] == documents[j]

    def by_grid_offset(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return score + grid[h, i // side - j // side + side, i % side - j % side + side - 1]

    def packed(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        row = (x.view(1, heads, -1, size) for x in (q, k, v))
        y: Tensor = attnpos.attention(*row, causal=True, cu_seqlens=offsets)
        return y.view(shape)

    def unpacked(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        apart = (x.view(1, -1, 128, size) for x in (q, k, v))
        return F.scaled_dot_product_attention(*apart, is_causal=True).reshape(shape)

    return {
        "CoPE, gates mostly shut": {"attnpos": ours(lambda q, t: [shut_cope(attnpos.query_curve(q, t, size**-0.5))])},
        "Forgetting": {
            "attnpos": ours(lambda q, t: [attnpos.nn.forgetting(attnpos.per_key(log_gates))]),
            **flexed(lambda s, b, h, i, j: s + (totals[b, h, i] - totals[b, h, j]), everywhere),
            **linear_attentions_forgetting(log_gates),
        },
        "stick-breaking": {"attnpos": ours(lambda q, t: [attnpos.nn.stick_breaking()])},
        "8 documents": {
            "attnpos": ours(lambda q, t: [attnpos.mask_mod(same_document)]),
            **flexed(None, same_document),
        },
        "a 2-D table": {
            "attnpos": ours(lambda q, t: [attnpos.score_mod(by_grid_offset)]),
            **flexed(by_grid_offset, everywhere),
        },
        DROPOUT: {
            "attnpos": ours(lambda q, t: [], dropout_p=0.1),
            "PyTorch": lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1),
        },
        "packed by 128": {"attnpos": packed, "PyTorch, as a batch": unpacked},
    }


def contestants(shape: tuple[int, ...], device: str) -> dict[str, dict[str, Attend]]:
    """By encoding. Ours comes first, and the others are checked against it."""
    alibi = attnpos.nn.ALiBi(shape[1])
    slopes = torch.tensor(alibi.slopes, device=device)
    blocks = create_block_mask(lambda b, h, i, j: i >= j, None, None, shape[2], shape[2], device=device)

    def fused(backend: SDPBackend) -> Attend:
        def attend(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, is_causal=True)

        return (
            attend if device == "cuda" else lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v, is_causal=True)
        )

    def flexed(change: Callable[..., Tensor]) -> dict[str, Attend]:
        return flex_back_ends(change, blocks, device)

    all_of_them = {
        "none": {"attnpos": ours(lambda q, t: []), "PyTorch's flash": fused(SDPBackend.FLASH_ATTENTION)},
        "CoPE": {"attnpos": ours(lambda q, t: [users_cope(attnpos.query_curve(q, t, shape[3] ** -0.5))])},
        "ALiBi": {
            "attnpos": ours(lambda q, t: [attnpos.nn.alibi(attnpos.per_head(slopes))]),
            **flexed(lambda s, b, h, i, j: s - slopes[h] * (i - j)),
        },
        "soft cap": {
            "attnpos": ours(lambda q, t: [attnpos.nn.soft_cap(5)]),
            **flexed(lambda s, *_: 5 * torch.tanh(s / 5)),
        },
    }
    if device == "cuda":
        all_of_them["none"]["cuDNN"] = fused(SDPBackend.CUDNN_ATTENTION)
        all_of_them["none"]["attnpos in float"] = lambda q, k, v, _: attnpos.attention(
            q.float(), k.float(), v.float(), causal=True
        )
    if 64 <= shape[2] <= (MOST_DENSE_PAIRS / shape[0] / shape[1]) ** 0.5:
        all_of_them["CoPE"]["dense, compiled"] = torch.compile(dense_cope, dynamic=False)
    return all_of_them


def inputs(shape: tuple[int, ...], device: str) -> list[Tensor]:
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    made = [torch.randn(shape, dtype=dtype, device=device) for _ in range(3)]
    return [x.requires_grad_() for x in (*made, 0.3 * torch.randn(64, shape[3], device=device))]


def step(attend: Attend, leaves: list[Tensor], direction: Tensor) -> tuple[Tensor, ...]:
    y = attend(*leaves)
    return y.detach(), torch.autograd.grad(y, leaves, direction.to(y.dtype), allow_unused=True)[2]


def gpu_timer(launch: Callable[[], object]) -> Timer:
    """Several launches share one wait, so that the host runs ahead of the device as it does in a model."""

    def launch_all_and_wait() -> None:
        for _ in range(LAUNCHES_PER_WAIT):
            launch()
        torch.cuda.synchronize()

    torch.cuda.synchronize()
    milliseconds = timer(launch_all_and_wait)
    return lambda: milliseconds() / LAUNCHES_PER_WAIT


def race(shape: tuple[int, ...], device: str, rounds: int, widely: bool) -> None:
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = 32  # each mod and back end compiles FlexAttention again
    leaves = inputs(shape, device)
    direction = torch.randn_like(leaves[0])
    runners: dict[str, Attend] = {}
    print(" x ".join(map(str, shape)))
    for encoding, peers in (contestants(shape, device) | (off_the_plain_path(shape, device) if widely else {})).items():
        wanted = step(peers["attnpos"], leaves, direction)
        for name, attend in peers.items():
            try:
                found = step(attend, leaves, direction)
            except RuntimeError as refusal:
                print(f"  {encoding}, {name}: does not run: {str(refusal).splitlines()[0][:70]}")
                continue
            worst = max(
                float((a - b).float().norm().nan_to_num(torch.inf) / b.float().norm())
                for a, b in zip(found, wanted, strict=True)
            )
            if encoding != DROPOUT and not worst < (5e-2 if device == "cuda" else 1e-4):
                sys.exit(f"error: with {encoding}, {name} differs from ours by {worst}")
            runners[f"{encoding}, {name}"] = attend

    def step_timer(attend: Attend) -> Timer:
        one_step = partial(step, attend, leaves, direction)
        return gpu_timer(one_step) if device == "cuda" else timer(one_step)

    times = median_milliseconds({name: step_timer(attend) for name, attend in runners.items()}, rounds, least_ms=20)
    flash = times["none, PyTorch's flash"]
    for name, ms in times.items():
        print(f"  {name:36}{ms:10.3f} ms{ms / flash:8.2f} of flash", flush=True)


def race_decoding(batch: int, keys: int, device: str, rounds: int) -> None:
    """One token, with 32 heads of 128 on 8."""
    q, _, _, table = (x.detach() for x in inputs((batch, 32, 1, 128), device))
    k, v = (x.detach() for x in inputs((batch, 8, keys, 128), device)[:2])
    alibi = attnpos.nn.ALiBi(32)
    runners = {
        "none, PyTorch": partial(F.scaled_dot_product_attention, q, k, v, enable_gqa=True),
        "none, attnpos": partial(ours(lambda q, t: []), q, k, v, table),
        "CoPE, attnpos": partial(ours(lambda q, t: [users_cope(attnpos.query_curve(q, t, 128**-0.5))]), q, k, v, table),
        "ALiBi, attnpos": partial(ours(lambda q, t: [alibi(q)]), q, k, v, table),
    }
    wanted, found, *_ = (run().float() for run in runners.values())
    if not (found - wanted).norm() < 5e-2 * wanted.norm():
        sys.exit("error: in decoding, PyTorch differs from us")
    timers = {name: gpu_timer(run) if device == "cuda" else timer(run) for name, run in runners.items()}
    times = median_milliseconds(timers, rounds, least_ms=20)
    print(f"Decoding {batch} x 32 x 1:{keys} x 128")
    for name, ms in times.items():
        print(f"  {name:36}{ms:10.3f} ms{ms / times['none, PyTorch']:8.2f} of PyTorch", flush=True)


def long_head() -> None:
    def cope(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        return attnpos.attention(q, k, v, users_cope(attnpos.query_curve(q, table)), causal=True)

    step(cope, inputs((1, 1, 16, 64), "cpu"), torch.ones(1, 1, 16, 64))
    leaves, direction = inputs((1, 1, 16384, 64), "cpu"), torch.ones(1, 1, 16384, 64)
    with open("/proc/self/statm") as pages:
        before = int(pages.read().split()[1]) * resource.getpagesize()
    step(cope, leaves, direction)
    with open("/proc/self/status") as status:
        peak = int(status.read().split("VmHWM:")[1].split()[0]) * 1024
    print(f"CoPE at 1 x 1 x 16,384 x 64 adds {(peak - before) / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", choices=["cpu", "gpu", "dry", "memory"], help="dry is gpu's race, small and on the CPU"
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=9)
    arguments = parser.parse_args()
    if arguments.suite == "memory":
        return long_head()
    if arguments.suite == "gpu" and not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no GPU; `benchmarks/run gpu --dry` needs none")
    device = "cuda" if arguments.suite == "gpu" else "cpu"
    on_gpu = [(16384 // tokens, 1024 // size, tokens, size) for size in (64, 128) for tokens in (1024, 4096, 16384)]
    for shape in {"cpu": [(8, 4, 512, 64), (1, 1, 16, 16)], "gpu": on_gpu, "dry": [(1, 2, 128, 64)]}[arguments.suite]:
        race(shape, device, arguments.rounds, widely=arguments.suite == "dry" or shape[2] >= 4096)
    for batch, keys in {"cpu": [], "gpu": [(1, 32768), (16, 4096)], "dry": [(1, 512)]}[arguments.suite]:
        race_decoding(batch, keys, device, arguments.rounds)
    if arguments.suite == "cpu":
        subprocess.run([sys.executable, __file__, "memory"], check=True)


if __name__ == "__main__":
    main()
