"""FlexAttention's mods, tables from closures, lse and sinks, against the same functions on plain tensors."""

import math
import pickle

import attnpos
import pytest
import torch
from conftest import error, noise
from torch.nn.attention.flex_attention import and_masks, or_masks

B, H, W = 2, 2, 20
N = W * W
BACKENDS = [None, "dense"]


def on_all_pairs(function, q, k):
    """As FlexAttention calls it: on single numbers, which vmap spreads over the pairs."""
    for axis in (3, 2, 1, 0):
        function = torch.vmap(function, in_dims=tuple(0 if n == axis else None for n in range(4)))
    return function(*(torch.arange(n) for n in (*q.shape[:3], k.shape[2])))


def plain_attention(q, k, v, score_mod=None, mask_mod=None, sink=None):
    scores = content = q @ k.mT / math.sqrt(q.shape[3])
    if score_mod is not None:
        scores = on_all_pairs(lambda b, h, i, j: score_mod(content[b, h, i, j], b, h, i, j), q, k)
    if mask_mod is not None:
        scores = scores.masked_fill(~on_all_pairs(mask_mod, q, k), -math.inf)
    totals = scores.exp().sum(3) + (0 if sink is None else sink.exp()[:, None])
    return scores.exp() / totals[..., None] @ v, totals.log()


def agree(found, wanted, leaves, tolerance=1e-10):
    directions = [torch.randn_like(x) for x in wanted]
    gradients = [torch.autograd.grad(x, leaves, [d.to(x[0].dtype) for d in directions]) for x in (found, wanted)]
    for ours, theirs in zip((*found, *gradients[0]), (*wanted, *gradients[1]), strict=True):
        assert ours.shape == theirs.shape and error(ours, theirs) < tolerance


def masks():
    prefix, documents = torch.tensor([7, 150]), torch.randint(0, 90, (B, N)).eq(0).cumsum(1).int() + 2**30
    bits, blocks = torch.randint(-(2**63), 2**63 - 1, (N,)), torch.rand(7, 7) < 0.4
    starts, shuffled = torch.tensor([0, 130, 131]), torch.randperm(N).short()

    codes, sizes, places = (
        torch.randint(0, 256, (N,)).byte(),
        (torch.arange(N) % 3 / 10).bfloat16(),
        torch.randint(0, 9, (N, 2)),
    )

    def on_a_map(b, h, i, j):
        x, y = places[i]
        return abs(x + y - sum(places[j])) < 2

    def neighbours(b, h, i, j):
        centre = (i // W).clamp(3, W - 4), (i % W).clamp(3, W - 4)
        return ((centre[0] - j // W).abs() <= 3) & ((centre[1] - j % W).abs() <= 3)

    def causal(b, h, i, j):
        return i >= j

    def within_document(b, h, i, j):
        own = (i >= 130).long() + (i >= 131)
        return (j >= starts[own]) & (j - starts[own] <= i - starts[own])

    return {
        "prefix": or_masks(lambda b, h, i, j: j < prefix[b], causal),
        "documents": and_masks(lambda b, h, i, j: documents[b, i] == documents[b][j], causal),
        "chunks": lambda b, h, i, j: (i - 37) // 50 == torch.div(j - 37, 50, rounding_mode="floor"),
        "dilated": lambda b, h, i, j: (abs(i - j) <= 70) & ((i - j) % (h + 2) == 0),
        "neighbours": neighbours,
        "bits": lambda b, h, i, j: ((i ^ j) < 64) & (((bits[i] >> (j & 63)) & 1 == 1) | (i == j)),
        "hash": lambda b, h, i, j: ((i * 6364136223846793005 + j * 1442695040888963407 >> 33) % 3 == 0) | (i == j),
        "blocks": lambda b, h, i, j: blocks[i // 64, j // 64] | (i == j),
        "narrow": lambda b, h, i, j: ((~codes[j] > 100) & (sizes[j] <= 0.1)) | (i == j),
        "unpacked": on_a_map,
        "nested": within_document,
        "shuffled": lambda b, h, i, j: shuffled[i] <= shuffled[j - N],
    }


@pytest.mark.parametrize("name", masks())
def test_a_mask_hides_what_it_does_on_plain_tensors(name, device):
    q, k, v = (noise(B, H, N, 8, dtype=torch.float32) for _ in range(3))
    mask = masks()[name]
    if device != "cpu" and name not in ("chunks", "dilated", "neighbours", "hash"):
        pytest.skip("its tables are on the CPU")
    for backend in BACKENDS:
        given = [x.to(device) for x in (q, k, v)]
        found = attnpos.attention(*given, attnpos.mask_mod(mask), causal=False, return_lse=True, backend=backend)
        wanted = plain_attention(q.double(), k.double(), v.double(), mask_mod=mask)
        agree([x.cpu() for x in found], wanted, (q, k, v), 1e-5)


def biases():
    by_offset, grid, kinds = noise(H, 2 * N - 1), noise(H, 2 * W - 1, 2 * W - 1), torch.randint(0, 5, (B, N))
    by_kinds, dense, slopes, scalar, buckets = noise(5, 5), noise(B, H, N, N), noise(H), noise(()), noise(32, H)

    def t5(score, b, h, i, j):
        distance = (i - j).abs()
        far = 8 + (torch.log(distance.clamp(min=8).double() / 8) / math.log(17) * 8).to(torch.long)
        bucket = (j > i).long() * 16 + torch.where(distance < 8, distance, torch.min(far, torch.full_like(far, 15)))
        return score + buckets[bucket, h]

    return {
        "offset": (lambda s, b, h, i, j: s + by_offset[h, i - j], by_offset),
        "grid": (lambda s, b, h, i, j: s + grid[h, i // W - j // W + W - 1, i % W - j % W + W - 1], grid),
        "kinds": (lambda s, b, h, i, j: s * by_kinds[kinds[b, i], kinds[b, j]] - by_kinds[kinds[b, j], 0], by_kinds),
        "dense": (lambda s, b, h, i, j: s + dense[b][h][i, j], dense),
        "slopes": (lambda s, b, h, i, j: scalar * s - slopes[h].exp() * (i - j).abs() / 9, slopes, scalar),
        "t5": (t5, buckets),
    }


@pytest.mark.parametrize("name", biases())
def test_a_table_gets_its_gradient(name):
    bias, *tables = biases()[name]
    q, k, v, sink = noise(B, H, N, 8), noise(B, H, N, 8), noise(B, H, N, 8), noise(H)
    for backend in BACKENDS:
        found = attnpos.attention(
            q, k, v, attnpos.score_mod(bias), causal=False, sink=sink, return_lse=True, backend=backend
        )
        agree(found, plain_attention(q, k, v, bias, sink=sink), (q, k, v, sink, *tables))


@attnpos.rule
def by_all_wholes(pair):
    mixed = pair.query + 3 * pair.key + 5 * pair.query_row + 7 * pair.key_row + 11 * pair.head
    return pair.score + (mixed + 13 * pair.sequence + 17 * pair.batch * pair.key) % 23


@pytest.mark.parametrize("queries", [300, 40, 2])
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("padding", ["left", "holes", "lengths", "packed", "packed with holes"])
def test_rows_are_as_given_and_places_pass_over_padding(padding, causal, queries):
    batch, keys = (1, queries) if "packed" in padding else (2, 300)
    q, k, v = noise(batch, H, queries, 8), noise(batch, 1, keys, 8), noise(batch, 1, keys, 8)
    options = {"causal": causal, "return_lse": True, "sink": noise(H) if queries == 40 else None}
    if "holes" in padding:
        options["key_mask"] = torch.rand(batch, keys) < 0.8
    if "packed" in padding:
        options["cu_seqlens"] = torch.tensor([0, 1, 1, keys // 2 + 1, keys])
    if padding == "left":
        options["key_mask"] = torch.arange(keys) >= torch.tensor([[0], [270]])
    if padding == "lengths":
        options["key_lengths"] = torch.tensor([300, 290])
    near = attnpos.mask_mod(lambda b, h, i, j: (j > 100) | (j < 3 * b))
    found, wanted = (attnpos.attention(q, k, v, by_all_wholes(), near, **options, backend=x) for x in BACKENDS)
    assert torch.equal(found[1].isinf(), wanted[1].isinf())
    agree((found[0], found[1].clamp(min=-99)), (wanted[0], wanted[1].clamp(min=-99)), (q, k, v))


def test_cope_does_not_count_what_a_mask_hides():
    q, k, v, cope = noise(1, H, N, 8), noise(1, H, N, 8), noise(1, H, N, 8), attnpos.nn.CoPE(8, 30).double()
    cope.table.data.normal_()
    thirds = attnpos.mask_mod(lambda b, h, i, j: (i - j) % 3 == 0)
    wanted = attnpos.attention(*(x[:, :, 1::3] for x in (q, k, v)), cope(q[:, :, 1::3]), causal=True)
    for backend in BACKENDS:
        found = attnpos.attention(q, k, v, cope(q), thirds, causal=True, backend=backend)
        assert error(found[:, :, 1::3], wanted) < 1e-10


@pytest.mark.parametrize("queries", [50, 1])
@pytest.mark.parametrize("backend", BACKENDS)
def test_two_halves_merged_by_their_lse_are_the_whole(backend, queries):
    q, k, v = noise(B, H, queries, 8), noise(B, H, 90, 8), noise(B, H, 90, 8)
    options = {"causal": False, "return_lse": True, "backend": backend}
    halves = [attnpos.attention(q, k[:, :, x], v[:, :, x], **options) for x in (slice(40), slice(40, 90))]
    lse = torch.logaddexp(halves[0][1], halves[1][1])
    merged = sum(output * (own - lse).exp()[..., None] for output, own in halves)
    agree((merged, lse), plain_attention(q, k, v), (q, k, v))


def test_masks_skip_their_tiles():
    q, documents = torch.randn(1, 1, 4096, 8), torch.arange(4096)[None] // 256
    for mask in (
        lambda b, h, i, j: documents[b, i] == documents[b, j],
        lambda b, h, i, j: ((i // 64 - j // 64).abs() <= 2) & ((i % 64 - j % 64).abs() <= 2),
        lambda b, h, i, j: (i ^ j) < 256,
    ):
        with attnpos.count_tiles() as tiles:
            attnpos.attention(q, q, q, attnpos.mask_mod(mask), causal=False)
        assert tiles.share < 0.08


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("queries", [300, 1])
def test_a_read_outside_a_table_is_an_error_unless_its_pair_is_hidden(queries, backend):
    q, k, table, short = noise(1, 1, queries, 8), noise(1, 1, 300, 8), noise(8), torch.zeros(290, dtype=torch.long)
    bias = attnpos.rule(lambda pair: pair.score + table[pair.query - pair.key])()
    hiding = attnpos.rule(lambda pair: attnpos.hide(pair.offset >= 8, pair.score + table[pair.query - pair.key]))()
    wanted = attnpos.attention(q, k, k, bias, causal=True, window=8, backend=backend)
    assert error(attnpos.attention(q, k, k, hiding, causal=True, backend=backend), wanted) < 1e-12
    with pytest.raises(ValueError, match="index 8 along an axis of 8"):
        attnpos.attention(q, k, k, bias, causal=True, window=9, backend=backend)
    with pytest.raises(ValueError, match="along an axis of 290"):
        attnpos.attention(q, k, k, attnpos.mask_mod(lambda b, h, i, j: short[j] > 0), causal=True, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_compiled_graph_serves_all_lengths(backend):
    table, scale = noise(H, 9, 9), noise(())

    def attend(q, documents, sink, width):
        def bias(score, b, h, i, j):
            return score / scale - scale + table[h][(i // width - j // width).clamp(-4, 4), i % width - j % width]

        mask = and_masks(lambda b, h, i, j: documents[b, i] == documents[b, j], lambda b, h, i, j: i + 3 >= j)
        terms = attnpos.score_mod(bias), attnpos.mask_mod(mask)
        return attnpos.attention(q, q, q, *terms, causal=False, sink=sink, return_lse=True, backend=backend)

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens, width, stance in ((30, 5, "default"), (41, 7, "fail_on_recompile")):
        given = noise(3, H, tokens, 8), torch.randint(0, 2, (3, tokens)), noise(H), width
        with torch.compiler.set_stance(stance):
            agree(compiled(*given), attend(*given), (given[0], given[2], table, scale))


def near(b, h, i, j):
    return (i - j).abs() < 3


def test_a_mod_survives_pickling_export_and_vmap():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.mask = (
                torch.nn.Parameter(torch.randn(5)),
                pickle.loads(pickle.dumps(attnpos.mask_mod(near))),
            )

        def forward(self, q):
            bias = attnpos.score_mod(lambda score, b, h, i, j: score + self.table[i - j])
            return attnpos.attention(q, q, q, bias, self.mask, causal=False, return_lse=True)

    layer, q = Layer(), torch.randn(3, 1, H, 12, 8)
    wanted = layer(q[1])
    exported = [torch.export.export(layer, (q[0],), strict=strict).module()(q[1]) for strict in (False, True)]
    for found in (*exported, [x[1] for x in torch.vmap(layer)(q)]):
        assert all(torch.equal(*both) for both in zip(found, wanted, strict=True))


TABLE, MANY = torch.zeros(4, 4), [torch.zeros(4) for _ in range(9)]


@pytest.mark.parametrize(
    ("mod", "advice"),
    [
        (lambda s, b, h, i, j: s if i > j else 0, "torch.where"),
        (lambda s, b, h, i, j: s + TABLE[i / 2, j], "long"),
        (lambda s, b, h, i, j: s + TABLE[i > j, j], "long"),
        (lambda s, b, h, i, j: s + TABLE[:, j], "slice"),
        (lambda s, b, h, i, j: s + TABLE[i], "one index for each"),
        (lambda s, b, h, i, j: TABLE[i] * s, "one index for each"),
        (lambda s, b, h, i, j: s + TABLE[i, j, h], "3 indices"),
        (lambda s, b, h, i, j: s + TABLE, "index it"),
        (lambda s, b, h, i, j: s + [1, 2][h], "index a tensor"),
        (lambda s, b, h, i, j: s + TABLE.numpy()[i, j], "index a tensor"),
        (lambda s, b, h, i, j: s + (i & s), "whole numbers or conditions"),
        (lambda s, b, h, i, j: s + i % 0, "divided by 0"),
        (lambda s, b, h, i, j: s + i**-1, "float"),
        (lambda s, b, h, i, j: s + sum(x[i] for x in MANY), "at most 8"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(mod, advice):
    q = torch.zeros(1, 1, 4, 8)
    with pytest.raises(attnpos.RuleError, match=advice):
        attnpos.attention(q, q, q, attnpos.score_mod(mod), causal=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_lse_and_a_sink_need_a_softmax_and_a_mask_a_condition(backend):
    q = torch.zeros(1, 2, 4, 8)
    for options in ({"return_lse": True}, {"sink": torch.zeros(2)}):
        with pytest.raises(ValueError, match="needs a softmax"):
            attnpos.attention(q, q, q, attnpos.nn.stick_breaking(), causal=True, backend=backend, **options)
    with pytest.raises(attnpos.RuleError, match="must give a condition"):
        attnpos.attention(q, q, q, attnpos.mask_mod(lambda b, h, i, j: i - j), causal=True, backend=backend)
