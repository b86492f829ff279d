"""`attention` among PyTorch's own tools."""

import attnpos
import pytest
import torch
from conftest import error, noise
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


def cope(q, k, v, table, **options):
    return attnpos.attention(q, k, v, attnpos.nn.cope(attnpos.query_curve(q, table)), causal=True, **options)


def inputs(**options):
    return [noise(*shape, **options) for shape in ((2, 2, 9, 4), (2, 1, 9, 4), (2, 1, 9, 4), (3, 4))]


def with_gradients(function, leaves):
    y = function(*leaves)
    return torch.cat([x.flatten() for x in (y, *torch.autograd.grad(y.float().sin().sum(), leaves))])


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2), (torch.float16, 3e-3)])
def test_it_is_a_drop_in_for_pytorchs(dtype, limit, device):
    leaves = [noise(2, heads, 70, 16, dtype=dtype, device=device) for heads in (4, 2, 2)]
    ours = with_gradients(lambda *x: attnpos.attention(*x, causal=True), leaves)
    theirs = with_gradients(
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True), [x.double() for x in leaves]
    )
    assert ours.dtype == dtype and error(ours, theirs) < limit


def test_gradcheck_and_opcheck_pass(device):
    if device == "cpu":
        assert torch.autograd.gradcheck(cope, inputs())
        assert torch.autograd.gradcheck(lambda q, k, v, t: cope(q, k[:1].expand(2, 2, 9, 4), v, t), inputs())
    tensors = inputs(dtype=torch.float32, device=device)
    tensors[3] = noise(1, 1, 3, 4, dtype=torch.float32, device=device)
    form = [1, 0, 1, 0, 1, 2, -1, attnpos.nn.cope.number, 1, 4, 0, 3]
    torch.library.opcheck(torch.ops.attnpos.forward, (tensors, form, [0.5, 0.0, 1.0], None, None, None))


def test_compiling_checkpointing_and_autocast_give_the_same():
    leaves = inputs(dtype=torch.float32)
    wanted = with_gradients(cope, leaves)
    assert error(with_gradients(torch.compile(cope, fullgraph=True), leaves), wanted) < 1e-6
    assert (
        error(with_gradients(torch.compile(cope, fullgraph=True, dynamic=True, backend="aot_eager"), leaves), wanted)
        < 1e-6
    )
    for reentrant in (False, True):
        checkpoint(cope, *leaves, use_reentrant=reentrant).sin().sum().backward()
    assert error(leaves[3].grad.flatten(), 2 * wanted[-12:]) < 1e-6
    with torch.autocast("cpu"):
        assert cope(*leaves).dtype == torch.bfloat16 and error(with_gradients(cope, leaves), wanted) < 5e-2
    with torch.no_grad():
        assert torch.equal(cope(*leaves).flatten(), wanted[:144])


def test_ddp_reduces_a_table(tmp_path):
    class Layer(attnpos.nn.CoPE):
        def forward(self, q):
            return attnpos.attention(q, q, q, super().forward(q), causal=True)

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(Layer(4, 5))
    for _ in range(2):
        model(torch.randn(2, 2, 9, 4)).square().sum().backward()
    torch.distributed.destroy_process_group()
    assert model.module.table.grad.norm() > 0


def test_dropout_follows_the_seed_and_keeps_the_mean(device):
    q = torch.zeros(4, 4, 200, 8, device=device)

    def drawn(seed):
        torch.manual_seed(seed)
        return attnpos.attention(q, q, q + 1, causal=False, dropout_p=0.3)

    assert torch.equal(drawn(1), drawn(1)) and not torch.equal(drawn(1), drawn(2)) and abs(drawn(3).mean() - 1) < 0.01


def test_padding_counts_for_nothing_even_if_it_is_nan():
    leaves, mask = inputs(), torch.tensor([[False] * 3 + [True] * 6, [True] * 9])
    alone = cope(*(x[:1, :, 3:] for x in leaves[:3]), leaves[3])
    y = cope(*(x.masked_fill(~mask[:, None, :, None], torch.nan) for x in leaves[:3]), leaves[3], key_mask=mask)
    assert error(y[:1, :, 3:], alone) < 1e-12 and (y[0, :, :3] == 0).all()
    assert all(x.isfinite().all() for x in torch.autograd.grad(y.sum(), leaves))


def test_a_second_derivative_is_refused():
    leaves = inputs()
    (gradient,) = torch.autograd.grad(cope(*leaves).sum(), leaves[0], create_graph=True)
    with pytest.raises(RuntimeError, match="second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (2, 2, 0, 4)])
def test_nothing_gives_nothing(shape):
    assert with_gradients(cope, [noise(*shape), noise(*shape), noise(*shape), noise(3, 4)]).tolist() == [0] * 12


@pytest.mark.parametrize(
    ("place", "wrong", "options", "named"),
    [
        (1, torch.ones(2, 1, 9, 5), {}, r"keys.*\[2, 1, 9, 5\]"),
        (1, torch.ones(2, 3, 9, 4), {}, "divisor"),
        (2, torch.ones(2, 1, 8, 4), {}, r"\[2, 1, 8, 4\]"),
        (0, torch.ones(2, 9, 4), {}, r"\[2, 9, 4\]"),
        (1, torch.ones(2, 1, 9, 4).half(), {}, "float16"),
        (3, torch.ones(3, 5), {}, r"query_curve.*5\]"),
        (3, torch.ones(0, 4), {}, "query_curve"),
        (3, torch.ones(3, 4, device="meta"), {}, "meta"),
        (3, torch.ones(3, 4).long(), {}, "int64"),
        (3, torch.ones(3, 4), {"key_mask": torch.ones(2, 9)}, "bool"),
        (3, torch.ones(3, 4), {"window": 0}, "window"),
        (3, torch.ones(3, 4), {"dropout_p": 1}, "dropout_p"),
        (3, torch.ones(3, 4), {"cu_seqlens": torch.tensor([0, 9])}, "batch of one"),
        (3, torch.ones(3, 4), {"backend": "fast"}, "fast"),
    ],
)
def test_bad_input_is_named(place, wrong, options, named):
    leaves = inputs(dtype=torch.float32)
    leaves[place] = wrong
    with pytest.raises((TypeError, ValueError), match=named):
        cope(*leaves, **options)
