import attnpos
import pytest
import torch
from conftest import error, noise

REAL = torch.arange(40).expand(2, 40) % torch.tensor([[7], [100]]) > 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "options", [{}, {"window": 9}, {"key_mask": REAL}, {"cu_seqlens": torch.tensor([0, 3, 3, 40])}]
)
def test_it_gives_the_weights_and_each_terms_steps_and_sums_by_the_rows_as_given(options, dtype):
    batch = 1 if "cu_seqlens" in options else 2
    q, k = (noise(batch, 2, 40, 8, dtype=dtype) for _ in range(2))
    identity = torch.eye(40, dtype=dtype).expand(batch, 2, 40, 40)
    cope = attnpos.nn.cope(attnpos.query_curve(q, noise(4, 8, dtype=dtype)))
    terms = cope, attnpos.mask_mod(lambda b, h, i, j: i - j != 5)
    found = attnpos.inspect(q, k, identity, *terms, causal=True, **options)
    weights = attnpos.attention(q, k, identity, *terms, causal=True, backend="dense", **options)
    seen = attnpos.attention(0 * q, k, identity, terms[1], causal=True, backend="dense", **options) > 0
    gates = torch.sigmoid(q.double() @ k.double().mT / 8**0.5) * seen
    assert error(found.weights, weights) < (1e-12 if dtype == torch.float64 else 2e-2)
    assert error(found.steps[0], gates) < 1e-6 and found.steps[1] is found.sums[1] is None
    assert error(found.sums[0] * seen, gates.flip(3).cumsum(3).flip(3) * seen) < 1e-6
