"""`key_mask`, `masks_queries` and `key_lengths`, against a loop over the queries."""

import random

import attnpos
import pytest
import torch
from conftest import error, noise


def one_query_at_a_time(q, k, v, gates, table, real, lengths, causal, masks_queries, window):
    rows = []
    for b in range(len(q)):
        slots = [j for j in range(lengths[b]) if real[b, j]]
        for n in range(q.shape[2]):
            slot = lengths[b] - q.shape[2] + n
            place = slot if slot < 0 else sum(j <= slot for j in slots) - 1
            seen = [(place - at, j) for at, j in enumerate(slots) if abs(place - at) < (window or 999)]
            seen = [(offset, j) for offset, j in seen if offset >= 0 or not causal]
            if not seen or (masks_queries and slot >= 0 and not real[b, slot]):
                rows.append(v.new_zeros(v.shape[3]))
                continue
            offsets, keys = map(list, zip(*seen, strict=True))
            bias = table[0, torch.tensor(offsets).add(6).clamp(0, 12)] + gates[b, 0, keys]
            rows.append((k[b, 0, keys] @ q[b, 0, n] / 2 + bias).softmax(0) @ v[b, 0, keys])
    return torch.stack(rows).view(q.shape)


@attnpos.rule
def biased(pair, gate, bias):
    return pair.score + gate + bias(pair.offset + 6)


@pytest.mark.parametrize("backend", [None, "dense"])
@pytest.mark.parametrize("seed", range(24))
def test_padding_is_no_place_and_is_never_read(seed, backend, device):
    draw, dtype = random.Random(seed), torch.float64 if device == "cpu" else torch.float32
    keys = draw.choice([7, 70])
    queries, causal, window = draw.choice([1, 5, keys, keys + 2]), seed % 2 == 0, draw.choice([None, 4])
    masks_queries = [None, True, False][seed % 3]
    lengths = [keys] * 3 if seed % 4 < 2 else [draw.randrange(keys + 1), keys, draw.randrange(3)]
    real = torch.rand(3, keys) > (0 if seed % 8 == 7 else 0.3)
    shapes = (3, 1, queries, 4), (3, 1, keys, 4), (3, 1, keys, 4), (3, 1, keys), (1, 13)
    q, k, v, gates, table = leaves = [noise(*shape, dtype=dtype, device=device) for shape in shapes]
    padding = ~(real & (torch.arange(keys) < torch.tensor(lengths)[:, None]))[:, None].to(device)

    y = attnpos.attention(
        q,
        *(x.masked_fill(padding[..., None], torch.nan) for x in (k, v)),
        biased(attnpos.per_key(gates.masked_fill(padding, torch.nan)), attnpos.head_curve(table)),
        causal=causal,
        window=window,
        key_mask=None if real.all() else real,
        masks_queries=masks_queries,
        key_lengths=None if seed % 4 < 2 else torch.tensor(lengths, dtype=draw.choice([torch.int32, torch.int64])),
        backend=backend,
    )
    wanted = one_query_at_a_time(
        *leaves, real, lengths, causal, causal if masks_queries is None else masks_queries, window
    )
    for ours, theirs in zip(*([x, *torch.autograd.grad(x.sin().sum(), leaves)] for x in (y, wanted)), strict=True):
        assert error(ours, theirs) < (1e-10 if device == "cpu" else 1e-3)


def test_the_real_tokens_of_a_padded_encoder_keep_their_offsets():
    x, term = torch.randn(1, 2, 9, 4), attnpos.nn.ALiBi(2)
    real = torch.tensor([[False] + [True] * 5 + [False] * 3])
    padded = attnpos.attention(x, x, x, term(x), causal=False, key_mask=real)
    assert error(padded[:, :, 1:6], attnpos.attention(*[x[:, :, 1:6]] * 3, term(x), causal=False)) < 1e-6
    assert padded.abs().sum(3).min() > 0


def test_a_query_that_is_padding_may_be_nan():
    x, real = noise(1, 2, 9, 4), torch.tensor([[False] * 3 + [True] * 6])
    y = attnpos.attention(*[x.masked_fill(~real[..., None], torch.nan)] * 3, causal=True, key_mask=real)
    assert (y[:, :, :3] == 0).all() and torch.autograd.grad(y.sum(), x)[0].isfinite().all()
