"""The grid's crossings, and the shapes that a seed draws for them."""

import itertools
import math
from dataclasses import dataclass, replace
from random import Random

TYPES = ("float32", "bfloat16", "float16")
PASSES = ("training", "forward", "one-token", "few-tokens")
MASKS = ("causal", "none", "window", "padded", "holes", "packed")
SCALES = ("small", "large")
SIDES = ("left", "right")
HEAD_SIZES = (32, 48, 64, 80, 96, 128, 192, 256)

# A cache is never packed, and its last token sees the same keys with a causal mask as with none.
MEANINGLESS = {("one-token", "packed"), ("few-tokens", "packed"), ("one-token", "none")}


@dataclass(frozen=True)
class Cell:
    dtype: str
    pass_name: str
    mask: str
    scale: str
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    transposed: bool = False  # from [batch, tokens, heads, size]
    window: int | None = None
    side: str = ""  # of the padding
    lengths: tuple[int, ...] = ()  # of the padded or packed sequences
    hole_length: int = 0

    @property
    def causal(self) -> bool:
        return self.mask != "none"

    @property
    def training(self) -> bool:
        return self.pass_name == "training"

    @property
    def decoding(self) -> bool:
        return self.pass_name in ("one-token", "few-tokens")

    @property
    def name(self) -> str:
        """The shape is batch x heads/key heads x queries:keys x size."""
        heads = f"{self.heads}/{self.key_heads}" if self.key_heads < self.heads else self.heads
        tokens = f"{self.queries}:{self.keys}" if self.decoding else self.keys
        words = [self.dtype, self.pass_name, self.mask, self.side, self.window, self.scale]
        words += [f"{self.batch}x{heads}x{tokens}x{self.size}", "transposed" * self.transposed]
        return " ".join(str(word) for word in words if word)


@dataclass(frozen=True)
class Bounds:
    most_batch: int
    most_heads: int
    keys: tuple[int, int]
    products: tuple[float, float]  # batch x heads x queries x keys x size


BOUNDS = {
    ("training", "small"): Bounds(4, 12, (16, 160), (0, 1e7)),
    ("training", "large"): Bounds(12, 32, (256, 3072), (2e8, 8e8)),
    ("forward", "small"): Bounds(4, 12, (16, 160), (0, 1e7)),
    ("forward", "large"): Bounds(12, 32, (256, 4096), (3e8, 2e9)),
    ("one-token", "small"): Bounds(4, 12, (32, 512), (0, 5e5)),
    ("one-token", "large"): Bounds(12, 40, (1024, 8192), (4e6, 6e7)),
    ("few-tokens", "small"): Bounds(4, 12, (32, 512), (0, 4e6)),
    ("few-tokens", "large"): Bounds(12, 40, (1024, 8192), (2e7, 4e8)),
}
MOST_KEY_NUMBERS = 2**24


def draw_count(random: Random, least: int, most: int) -> int:
    """Uniform in its logarithm. One in three is a power of two, if the range has one."""
    powers = [1 << n for n in range(most.bit_length()) if 1 << n >= least]
    if powers and random.random() < 1 / 3:
        return random.choice(powers)
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def draw_shape(random: Random, dtype: str, pass_name: str, mask: str, scale: str) -> Cell:
    bounds = BOUNDS[pass_name, scale]
    # These come first, so that the bounds do not favour small heads or ungrouped keys.
    size, grouped, transposed = random.choice(HEAD_SIZES), random.random() < 0.5, random.random() < 0.5
    while True:
        group = random.randint(2, 8) if grouped else 1
        key_heads = draw_count(random, 1, bounds.most_heads // group)
        batch = 1 if mask == "packed" else draw_count(random, 2 if mask == "padded" else 1, bounds.most_batch)
        keys = draw_count(random, *bounds.keys)
        queries = {"one-token": 1, "few-tokens": random.randint(2, 16)}.get(pass_name, keys)
        key_numbers = batch * key_heads * keys * size
        least, most = bounds.products
        if least <= key_numbers * group * queries <= most and key_numbers <= MOST_KEY_NUMBERS:
            heads = group * key_heads
            return Cell(dtype, pass_name, mask, scale, batch, heads, key_heads, queries, keys, size, transposed)


def draw_cell(random: Random, dtype: str, pass_name: str, mask: str, scale: str) -> Cell:
    cell = draw_shape(random, dtype, pass_name, mask, scale)
    if mask == "window":
        return replace(cell, window=draw_count(random, max(4, cell.keys // 16), cell.keys // 2))
    if mask == "padded":
        shortest = max(cell.keys // 4, cell.queries if cell.decoding else 1)
        lengths = [cell.keys, *(random.randrange(shortest, cell.keys) for _ in range(cell.batch - 1))]
        return replace(cell, side=random.choice(SIDES), lengths=tuple(random.sample(lengths, cell.batch)))
    if mask == "holes":
        return replace(cell, hole_length=draw_count(random, 1, cell.keys // 16))
    if mask == "packed":
        cuts = sorted(random.sample(range(1, cell.keys), random.randint(1, 3 if scale == "small" else 11)))
        return replace(cell, lengths=tuple(end - start for start, end in itertools.pairwise([0, *cuts, cell.keys])))
    return cell


def stream(*labels: object) -> Random:
    """Each draw has its own, so that it stays the same when others are added."""
    return Random(repr(labels))


def grid_cells(seed: int, draws: int) -> list[Cell]:
    return [
        draw_cell(stream(seed, draw, dtype, pass_name, mask, scale), dtype, pass_name, mask, scale)
        for dtype, pass_name, mask, scale, draw in itertools.product(TYPES, PASSES, MASKS, SCALES, range(draws))
        if (pass_name, mask) not in MEANINGLESS
    ]


def openvino_cells(seed: int, draws: int) -> list[Cell]:
    """Forward passes from 512 tokens on, contiguous and ungrouped, as OpenVINO's operation takes them."""
    cells = []
    for dtype, mask in itertools.product(("float32", "bfloat16"), ("causal", "none")):
        random = stream(seed, "openvino", dtype, mask)
        drawn = (draw_shape(random, dtype, "forward", mask, "large") for _ in itertools.count())
        long_enough = itertools.islice((cell for cell in drawn if cell.keys >= 512), 2 * draws)
        cells.append(Cell(dtype, "forward", mask, "large", 8, 4, 4, 512, 512, 64))
        cells += [replace(cell, key_heads=cell.heads, transposed=False) for cell in long_enough]
    return cells


def evenly_padded_cells(seed: int, draws: int) -> list[Cell]:
    """All sequences of a cell have one length, so the same tokens also make a batch with no padding."""
    cells = []
    for crossing in itertools.product(TYPES, ("training", "forward", "one-token"), SIDES, range(draws)):
        dtype, pass_name, side, _ = crossing
        random = stream(seed, "padding", *crossing)
        cell = draw_shape(random, dtype, pass_name, "padded", "large")
        length = round(cell.keys * random.uniform(0.6, 0.9))
        cells.append(replace(cell, side=side, lengths=(length,) * cell.batch))
    return cells
