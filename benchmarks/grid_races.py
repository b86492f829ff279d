"""Races in one cell: against PyTorch, and against our own time with no padding. Each gives median milliseconds."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import attnpos
from grid_cells import Cell
from grid_contestants import pytorch_forms, with_cope, with_no_encoding
from grid_inputs import Call, Inputs, check_agreement, real_keys, real_queries
from timing import median_milliseconds, timer
from torch import Tensor

LEAST_TURN_MS = 20


def race(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    return median_milliseconds({name: timer(call) for name, call in calls.items()}, rounds, LEAST_TURN_MS)


def against_pytorch(cell: Cell, rounds: int) -> dict[str, float]:
    def on_real_queries(call: Call) -> Sequence[Tensor]:
        output, *gradients = call()
        return output.masked_fill(~real_queries(cell), 0), *gradients

    inputs = Inputs.random(cell)
    peers = {f"PyTorch with {form}": inputs.call(attend) for form, attend in pytorch_forms(cell).items()}
    ours = {"attnpos": with_no_encoding(inputs)}
    for name, peer in peers.items():
        check_agreement(cell, name, on_real_queries(ours["attnpos"]), on_real_queries(peer))

    variants = {"CoPE": with_cope(inputs)} if cell.causal else {}
    if cell.training and cell.dtype == "bfloat16":
        widened = Inputs.of(replace(cell, dtype="float32"), inputs.q, inputs.k, inputs.v, inputs.output_gradient)
        variants["float32"] = with_no_encoding(widened)
    for name, call in variants.items():
        if not all(result.isfinite().all() for result in call()):
            sys.exit(f"error: {cell.name}: a result with {name} is not finite")

    ms = race(ours | variants | peers, rounds)
    return ms | {"PyTorch": min(ms[name] for name in peers)}


def against_unpadded(cell: Cell, rounds: int) -> dict[str, float]:
    length = cell.lengths[0]
    real = slice(-length, None) if cell.side == "left" else slice(length)  # a single query lies in both

    def trimmed(*tensors: Tensor) -> list[Tensor]:
        return [x[:, :, real] for x in tensors]

    inputs = Inputs.random(cell)
    # A new token comes after the padding on the right, and must get its result.
    masks_queries = not (cell.decoding and cell.side == "right")
    padded = inputs.call(partial(attnpos.attention, causal=True, key_mask=real_keys(cell), masks_queries=masks_queries))
    short = replace(cell, mask="causal", side="", lengths=(), queries=min(cell.queries, length), keys=length)
    unpadded = with_no_encoding(Inputs.of(short, *trimmed(inputs.q, inputs.k, inputs.v, inputs.output_gradient)))
    check_agreement(cell, "the unpadded call", trimmed(*padded()), unpadded())
    return race({"attnpos": padded, "unpadded": unpadded}, rounds)
