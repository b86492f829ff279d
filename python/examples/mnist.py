"""Trains a small vision transformer on MNIST. It knows positions only by a decay over the distance between patches."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import attnpos
import torch
from torch import Tensor, nn
from torch.nn import functional as F

PATCH, SIDE, WIDTH, HEADS, BATCH = 4, 7, 64, 4, 64


def read(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """Standardised patches, `[images, SIDE * SIDE, PATCH * PATCH]`, and their labels."""
    images, labels = (
        torch.frombuffer(
            bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())), dtype=torch.uint8
        )
        for name in ("images-idx3", "labels-idx1")
    )
    pixels = (images[16:].view(-1, 1, 28, 28) / 255 - 0.131) / 0.308
    return F.unfold(pixels, PATCH, stride=PATCH).mT, labels[8:].long()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inputs = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.gain = nn.Parameter(torch.full((HEADS,), 8.0))
        self.rate = nn.Parameter(torch.linspace(-1.5, 0.5, HEADS))

    def decay(self, score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        distance = torch.sqrt((i // SIDE - j // SIDE) ** 2 + (i % SIDE - j % SIDE) ** 2)
        return score + self.gain[h] * torch.exp(-F.softplus(self.rate[h]) * distance)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.inputs(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = attnpos.attention(q, k, v, attnpos.score_mod(self.decay), causal=False)
        x = x + self.output(y.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with MNIST's four .gz files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    images, labels = read(options.folder, "train")
    held_out = len(images) // 20
    blocks = nn.Sequential(nn.Linear(PATCH * PATCH, WIDTH), *(Block() for _ in range(4)), nn.LayerNorm(WIDTH))
    head = nn.Linear(WIDTH, 10)

    def logits(patches: Tensor) -> Tensor:
        return head(blocks(patches).mean(1))

    @torch.no_grad()
    def accuracy(patches: Tensor, wanted: Tensor) -> float:
        return float((torch.cat([logits(x).argmax(1) for x in patches.split(500)]) == wanted).float().mean())

    optimiser = torch.optim.AdamW([*blocks.parameters(), *head.parameters()], weight_decay=0.01, fused=True)
    steps = options.epochs * -(-(len(images) - held_out) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps, pct_start=0.1)
    for epoch in range(1, options.epochs + 1):
        for chosen in (held_out + torch.randperm(len(images) - held_out)).split(BATCH):
            F.cross_entropy(logits(images[chosen]), labels[chosen]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        print(f"epoch {epoch}: validation accuracy {accuracy(images[:held_out], labels[:held_out]):.2%}", flush=True)
    print(f"test accuracy {accuracy(*read(options.folder, 't10k')):.2%}")


if __name__ == "__main__":
    main()
