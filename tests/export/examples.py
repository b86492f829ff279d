"""Modules that the tests export. Between them they use each kind of input, and most of the operations."""

import math

import attnpos
import torch
from torch import nn
from torch.nn import functional as F


@attnpos.rule
def gated(pair, step, strength, product, curve):
    return pair.score - strength * pair.running_sum(step * torch.sigmoid(product)) + curve(pair.offset / 3 + 0.1)


class Gated(nn.Module):
    """It reads x, q and k, through layers with their own first values."""

    def __init__(self, width, heads, head_size, trained_length, hidden=6, temperature=0.5):
        super().__init__()
        self.temperature = temperature
        self.gate = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, 2 * heads)
        )
        self.mix = nn.Parameter(torch.randn(heads, head_size, 3) / math.sqrt(head_size))
        self.narrow = nn.Linear(head_size, 3, bias=False)
        self.table = nn.Parameter(
            nn.init.trunc_normal_(torch.empty(heads, trained_length // 2, head_size), 0, 1, -1, 1)
        )
        self.rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())

    def forward(self, q, k, x):
        step, strength = self.gate(x).mT.chunk(2, 1)
        step = F.softplus(step / self.temperature) + k.square().mean(3).sqrt()
        strength = torch.sigmoid(strength + (q * k).sum(3)) * self.rate.exp()[:, None] / 16
        product = attnpos.pair_product(torch.einsum("bhtd,hdn->bhtn", q, self.mix), self.narrow(k), 0.7)
        curve = attnpos.query_curve(F.normalize(q, dim=3), self.table, 2)
        return gated(attnpos.per_key(step), attnpos.per_query(strength), product, curve)


@attnpos.rule
def clocked(pair, now, then, curve):
    return pair.score + curve((now - then).abs() + 0.05)


class Several(nn.Module):
    """A clock that x drives, a curve that only falls, a table by buckets, and a mask."""

    name = 'several"terms"'

    def __init__(self, width, heads, reach=9):
        super().__init__()
        self.reach = reach
        self.tick = nn.Parameter(0.1 * torch.randn(width))
        self.drops = nn.Parameter(torch.linspace(-1, 1, 5).repeat(heads, 1) + 0.1 * torch.rand(heads, 5))
        self.table = nn.Parameter(torch.zeros(heads, 2, 4))
        self.register_buffer("noise", torch.randn(heads))
        self.register_buffer("buckets", torch.tensor([0, 1, 2, 2, 3, 3, 3]))

    def forward(self, x):
        clock = torch.sigmoid(x @ self.tick).cumsum(1)[:, None]
        drops = self.drops.softmax(1).cumsum(1) * (1 + self.noise.tanh() / 2)[:, None]
        falling = torch.cat([torch.zeros(len(drops), 1), -drops.expm1()], 1)

        def bias(score, b, h, i, j):
            return score + self.table[h, j % 2 - 1, self.buckets[(i - j).abs().clamp(max=6)]]

        return [
            clocked(attnpos.per_query(clock), attnpos.per_key(clock), attnpos.head_curve(falling)),
            attnpos.score_mod(bias),
            attnpos.mask_mod(lambda b, h, i, j: (i - j != self.reach) | (j == 0)),
        ]


class Detached(nn.Module):
    """Finite differences do not agree with its gradient, by design."""

    def __init__(self, heads):
        super().__init__()
        self.rate = nn.Parameter(torch.zeros(heads, 1))

    def forward(self, k):
        steps = k.sum(3).detach() * self.rate + k[..., 0]
        return attnpos.nn.forgetting(attnpos.per_key(steps.sigmoid_().neg()))
