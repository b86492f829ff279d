"""`attention` among PyTorch's own tools."""

import importlib.metadata
import math

import attnpos
import pytest
import torch
from conftest import Recorder, error, noise
from packaging.requirements import Requirement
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
    leaves = inputs(dtype=torch.float32, device=device)
    with Recorder() as recorder:
        cope(*leaves)
    tensors, *rest = recorder.arguments
    torch.library.opcheck(torch.ops.attnpos.attention, ([x.detach().requires_grad_() for x in tensors], *rest))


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
        (3, torch.ones(3, 4), {"key_lengths": torch.tensor([9, 10])}, "10"),
        (3, torch.ones(3, 4), {"key_lengths": torch.tensor([9, 10]), "backend": "dense"}, "10"),
        (3, torch.ones(3, 4), {"key_lengths": torch.ones(2)}, "key_lengths.*float32"),
        (3, torch.ones(3, 4), {"masks_queries": 1}, "masks_queries"),
        (3, torch.ones(3, 4), {"scale": torch.ones(2)}, r"scale.*\[2\]"),
        (3, torch.ones(3, 4), {"backend": "fast"}, "fast"),
    ],
)
def test_bad_input_is_named(place, wrong, options, named):
    leaves = inputs(dtype=torch.float32)
    leaves[place] = wrong
    with pytest.raises((TypeError, ValueError), match=named):
        cope(*leaves, **options)


@pytest.mark.parametrize("backend", [None, "dense"])
def test_a_lone_offset_and_one_gate_for_many_keys_are_refused(backend):
    q = torch.ones(1, 1, 8, 4)
    for offsets in ([8], [0], [3, 8]):
        with pytest.raises(ValueError, match="from 0 to 8"):
            attnpos.attention(q, q, q, causal=True, cu_seqlens=torch.tensor(offsets), backend=backend)
    with pytest.raises(ValueError, match=r"each of the 8 keys, got \[1, 1, 1\]"):
        attnpos.attention(q, q, q, attnpos.nn.Forgetting(4, 1)(q[0, :, :1]), causal=True, backend=backend)


@pytest.mark.parametrize("backend", [None, "dense"])
def test_a_tensor_as_a_scale_gets_its_gradient(backend):
    def ours(q, k, v, table, scale):
        product = attnpos.rule(lambda pair, more: pair.score + more)(attnpos.pair_product(q, v, scale * scale))
        return attnpos.attention(q, k, v, product, causal=False, scale=scale, backend=backend) + table.sum()

    def plain(q, k, v, table, scale):
        return (scale * q @ k.mT + scale * scale * q @ v.mT).softmax(3) @ v + table.sum()

    leaves = [*inputs(), noise(1)]
    assert error(with_gradients(ours, leaves), with_gradients(plain, leaves)) < 1e-12


@pytest.mark.parametrize("size", [4, 8])
def test_overlapping_windows_get_their_gradients(size):
    def on_windows(attend):
        return with_gradients(lambda x: attend(*[x.unfold(2, size, 1)] * 3), [signal])

    signal = noise(1, 2, 11)
    wanted = on_windows(lambda q, k, v: (q @ k.mT / size**0.5).softmax(3) @ v)
    assert error(on_windows(lambda *x: attnpos.attention(*x, causal=False)), wanted) < 1e-12


@pytest.mark.parametrize("queries", [1, 4])
def test_weak_keys_count_beside_a_strong_one(queries):
    q, k, v = torch.zeros(1, 1, queries, 8), torch.zeros(1, 1, 2**16, 8), torch.ones(1, 1, 2**16, 8)
    q[..., 0], k[0, 0, 0, 0], v[..., 0, 0] = 1, 17, 0
    strong = 1 / (1 + (2**16 - 1) * math.exp(-17))
    y = attnpos.attention(q, k, v, causal=False, scale=1)
    assert abs(y[0, 0, 0, 0] / (1 - strong) - 1) < 1e-4 and abs(y[0, 0, 0, 1] - 1) < 1e-4


def test_the_declared_versions_can_be_had_on_python_3_10():
    declared = {x.name: x.specifier for x in map(Requirement, importlib.metadata.requires("attnpos"))}
    assert "5.20.2" in declared["transformers"] and "2.14.1" in declared["torch"]
