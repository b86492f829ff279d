"""Trains a plain nn.Module with CoPE on the Counting task of Golovneva et al. (2024)."""

import argparse
import random

import attnpos
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Tokens 0 to 10 are the numbers.
VARIABLE, EQUALS, END, INCREMENT, PASS, PRINT = range(11, 17)


def program(draw: random.Random, most_statements: int, pass_weight: int) -> tuple[list[int], int]:
    """Statements that set a variable to 0, add 1 to it or do nothing; and its last value."""
    while True:
        tokens: list[int] = []
        value = None
        for _ in range(draw.randint(3, most_statements)):
            (kind,) = draw.choices([EQUALS, INCREMENT, PASS], [1, 7 * (value is not None and value < 10), pass_weight])
            tokens += {EQUALS: [VARIABLE, EQUALS, 0, END], INCREMENT: [VARIABLE, INCREMENT], PASS: [PASS]}[kind]
            value = 0 if kind == EQUALS else value if value is None or kind == PASS else value + 1
        if value is not None:
            return [*tokens, PRINT, VARIABLE], value


def batch(draw: random.Random, count: int, pass_weight: int = 50) -> tuple[Tensor, Tensor, Tensor]:
    """Programs packed one after another, their offsets, and their answers."""
    programs, answers = zip(*(program(draw, 100, pass_weight) for _ in range(count)), strict=True)
    tokens = torch.tensor([token for tokens in programs for token in tokens])
    return tokens, torch.tensor([0, *map(len, programs)]).cumsum(0), torch.tensor(answers)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inputs = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.cope = attnpos.nn.CoPE(width // heads, positions=16)
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def heads_of(self, x: Tensor) -> Tensor:
        heads: Tensor = self.inputs(x).view(1, len(x), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        return heads

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        q, k, v = self.heads_of(x)
        y = attnpos.attention(q, k, v, self.cope(q), causal=True, cu_seqlens=offsets)
        x = x + self.output(y.transpose(1, 2).reshape(x.shape))
        return torch.add(x, self.mlp(x))


class Counter(nn.Module):
    def __init__(self, width: int = 32, heads: int = 2, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(PRINT + 1, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.answer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 11))

    def forward(self, tokens: Tensor, offsets: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, offsets)
        logits: Tensor = self.answer(x[offsets[1:] - 1])
        return logits


def draw_gates(model: Counter, tokens: list[int]) -> None:
    """A row for each head: how much the last token counts each of the program's, from none to a full block."""
    print(f"{'':17}" + "".join("0123456789Xx=;+.?"[token] for token in tokens))
    x = model.embedding(torch.tensor(tokens))
    for layer, block in enumerate(model.blocks):
        q, k, v = block.heads_of(x)
        (gates,) = attnpos.inspect(q, k, v, block.cope(q), causal=True).steps
        assert gates is not None
        for head, row in enumerate(gates[0, :, -1].tolist()):
            print(f"layer {layer}, head {head}: " + "".join(" ▁▂▃▄▅▆▇█"[round(8 * gate)] for gate in row))
        x = block(x, torch.tensor([0, len(tokens)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    draw = random.Random(arguments.seed)
    model = Counter()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-2, arguments.steps, pct_start=0.1, cycle_momentum=False
    )

    for step in range(1, arguments.steps + 1):
        tokens, offsets, answers = batch(draw, 32)
        loss = F.cross_entropy(model(tokens, offsets), answers)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    for name, pass_weight in (("as in training", 50), ("longer context", 100), ("shorter context", 10)):
        tokens, offsets, answers = batch(random.Random("test"), 1000, pass_weight)
        with torch.no_grad():
            print(f"{name}: {(model(tokens, offsets).argmax(1) != answers).float().mean():.1%} error")
    draw_gates(model, max((program(draw, 40, 10)[0] for _ in range(10)), key=len))


if __name__ == "__main__":
    main()
