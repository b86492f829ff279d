"""Rules whose far keys are void, against no encoding, from Python. skipping.cpp has the same cases."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attnpos
import torch
from attnpos import nn, per_key, per_query
from timing import median_milliseconds, timer

HEADS, SIZE = 8, 64


@attnpos.rule
def same_document(pair: Any, of_query: Any, of_key: Any) -> Any:
    return attnpos.hide(of_query != of_key, pair.score)


@attnpos.rule
def window_with_sinks(pair: Any, key: Any) -> Any:
    return attnpos.hide((pair.offset >= 256) & (key >= 4), pair.score)


def race(queries: int, keys: int, names: Sequence[str], rounds: int) -> None:
    """With as many queries as keys, it runs both passes."""
    trains = queries == keys
    q, k, v = (torch.randn(1, HEADS, tokens, SIZE, requires_grad=trains) for tokens in (queries, keys, keys))
    (forgetting,) = nn.Forgetting(HEADS * SIZE, HEADS)(torch.randn(1, keys, HEADS * SIZE)).arguments
    assert isinstance(forgetting, attnpos.inputs.Input)
    gates, alibi = forgetting.tensors[0].detach().contiguous(), nn.ALiBi(HEADS)
    slots = torch.arange(float(keys))[None, None]
    documents = slots // (keys / 32)
    terms: dict[str, Callable[[], list[attnpos.Term]]] = {
        "no encoding": list,
        "ALiBi": lambda: [alibi(q)],
        "Forgetting": lambda: [nn.forgetting(per_key(gates))],
        "stick-breaking": lambda: [nn.stick_breaking()],
        "32 documents": lambda: [same_document(per_query(documents[..., -queries:]), per_key(documents))],
        "a window with sinks": lambda: [window_with_sinks(per_key(slots))],
    }

    def run(name: str) -> None:
        y = attnpos.attention(q, k, v, *terms[name](), causal=True)
        if trains:
            torch.autograd.grad(y, (q, k, v), q.detach())

    shares = {}
    for name in names:
        with attnpos.count_tiles() as tiles:
            run(name)
        shares[name] = tiles.share
    times = median_milliseconds({name: timer(partial(run, name)) for name in names}, rounds, least_ms=20)
    print(f"{f'1 x 8 x {queries}:{keys} x 64':34}{'ms':>10}{'of first':>10}{'of tiles':>10}")
    for name, ms in times.items():
        print(f"  {name:32}{ms:10.3f}{ms / times[names[0]]:10.3f}{shares[name]:10.3f}", flush=True)


def main() -> None:
    torch.manual_seed(1)
    names = ["no encoding", "ALiBi", "Forgetting", "stick-breaking", "32 documents", "a window with sinks"]
    race(16384, 16384, names, 3)
    race(163840, 163840, ["stick-breaking", "a window with sinks"], 3)
    race(1, 32768, names, 9)


if __name__ == "__main__":
    main()
