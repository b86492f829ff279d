"""A rule's whole numbers against torch's integers, bit for bit."""

import attnpos
import pytest
import torch

GROUPS = {
    "arithmetic": lambda a, b: (a + b, a - b, a * b, -a, abs(a), a**2, a**3, 3 ** (b % 70), a.sign(), a.relu(), 5 - a),
    "division": lambda a, b: (a // b, a % b, torch.fmod(a, b), torch.div(a, b, rounding_mode="trunc"), a // -7, 9 % b),
    "bits": lambda a, b: (a & b, a | b, a ^ b, ~a, a << b, a >> b, 1 << b, a & (b > 0), a ^ 0x5851F42D4C957F2D, +a),
    "narrow": lambda a, b: (
        *(~a.to(torch.uint8), a.to(torch.uint8) - 200, a.int() * b.int(), a.int() + b, a.int().long() * 2**20),
        *(a.to(torch.int8) * b.to(torch.uint8), (a.to(torch.int16) >> 1) ** 3, a.int().clamp(min=3) << 9),
    ),
    "choices": lambda a, b: (
        *(torch.minimum(a, b), a.clamp(-9, 2**60), torch.where(a < b, a, 7), a.masked_fill(a >= b, 2.5), a.floor()),
        *((a == b) * 3 + (a != b), (a <= b).long() - (a > b).int(), a.int(), a.to(torch.uint8), a.bool().type_as(b)),
        *((a % 99 / 4 - 9).long(), a.new_full((), 4) + torch.ones_like(a), torch.tensor(3) - a, torch.tensor(6) & a),
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", GROUPS)
def test_whole_numbers_are_torchs(name, dtype):
    """A mask hides each pair at which a result is wrong, so lse counts those that are right."""
    a, b = torch.randint(-(2**63), 2**63 - 1, (2, 96)) >> torch.randint(0, 64, (2, 96))
    b[:40], a[:4] = torch.randint(-70, 70, (40,)), torch.tensor([0, 2**63 - 1, 1 - 2**63, -1])
    b[b == 0] = 1
    wanted = torch.stack([x.long().expand(96, 96) for x in GROUPS[name](a[:, None], b[None])])

    def is_right(_, h, i, j):
        found = GROUPS[name](a[i], b[j])
        return sum((h == n) * x for n, x in enumerate(found)) == wanted[h, i, j]

    for queries in (96, 4):
        q, k = torch.zeros(1, len(wanted), queries, 4, dtype=dtype), torch.zeros(1, 1, 96, 4, dtype=dtype)
        _, lse = attnpos.attention(q, k, k, attnpos.mask_mod(is_right), causal=False, return_lse=True)
        assert (lse.exp().round() == 96).all(), (lse.exp().round() != 96).any(2).nonzero()[:, 1]
