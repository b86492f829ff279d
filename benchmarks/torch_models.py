"""The decoder and the vision transformer in PyTorch, as functions of attnpos's weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_attention import cope

Weights = dict[str, Tensor]


def within(weights: Weights, scope: str) -> Weights:
    return {name.removeprefix(scope + "."): w for name, w in weights.items() if name.startswith(scope + ".")}


def linear(w: Weights, name: str, x: Tensor) -> Tensor:
    return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])


def norm(w: Weights, name: str, x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


class Model:
    """Activations are [tokens of all sequences, width]. The blocks and the loss are what gets compiled."""

    def __init__(self, case: dict[str, Any], prepare: Callable[[Any], Any]) -> None:
        self.case = case
        self.block, self.score = prepare(self.plain_block), prepare(self.plain_score)

    def embed(self, w: Weights) -> Tensor:
        raise NotImplementedError

    def attend(self, w: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        raise NotImplementedError

    def plain_score(self, w: Weights, x: Tensor) -> Tensor:
        raise NotImplementedError

    def wanted_rows(self) -> Tensor | None:
        return None

    def heads(self, x: Tensor, sequences: int) -> Tensor:
        return x.view(sequences, len(x) // sequences, self.case["heads"], -1).transpose(1, 2)

    def plain_block(self, w: Weights, x: Tensor, rows: Tensor | None) -> Tensor:
        pre, rate = self.case["norm"] == "pre", self.case["dropout"]
        keys = norm(w, "attention_norm", x) if pre else x
        x, queries = (x, keys) if rows is None else (x[rows], keys[rows])
        mixed = self.attend(w, linear(w, "query", queries), linear(w, "key", keys), linear(w, "value", keys))
        x = x + functional.dropout(linear(w, "output", mixed), rate)
        x = x if pre else norm(w, "attention_norm", x)
        hidden = linear(w, "mlp_in", norm(w, "mlp_norm", x) if pre else x)
        hidden = hidden.relu() if self.case["activation"] == "relu" else functional.gelu(hidden, approximate="tanh")
        x = x + functional.dropout(linear(w, "mlp_out", hidden), rate)
        return x if pre else norm(w, "mlp_norm", x)

    def loss(self, w: Weights, blocks: list[Weights]) -> Tensor:
        x = functional.dropout(self.embed(w), self.case["dropout"])
        for own in blocks:
            x = self.block(own, x, self.wanted_rows() if own is blocks[-1] else None)
        return self.score(w, norm(w, "final_norm", x) if self.case["norm"] == "pre" else x)


class Decoder(Model):
    """Sequences are sorted into buckets of like length, and padded only within those."""

    def __init__(self, case: dict[str, Any], prepare: Callable[[Any], Any]) -> None:
        super().__init__(case, prepare)
        texts = sorted(case["texts"], key=len)
        self.count = len(texts) // case["buckets"]  # in a bucket
        tokens: list[int] = []
        last_rows, self.sizes, self.future, self.padding = [], [], [], []
        for first in range(0, len(texts), self.count):
            bucket = [text[:-1] for text in texts[first : first + self.count]]
            places = torch.arange(len(bucket[-1]))
            for text in bucket:
                last_rows.append(len(tokens) + len(text) - 1)
                tokens += text + [0] * (len(places) - len(text))
            self.sizes.append(self.count * len(places))
            self.future.append(places[:, None] < places)
            self.padding.append(places >= torch.tensor([len(text) for text in bucket]).view(-1, 1, 1, 1))
        self.tokens = torch.tensor(tokens)
        self.last_rows = torch.tensor(last_rows) if case["scored"] == "last" else None
        self.targets = torch.tensor([t for text in texts for t in text[-1 if case["scored"] == "last" else 1 :]])

    def wanted_rows(self) -> Tensor | None:
        return self.last_rows

    def embed(self, w: Weights) -> Tensor:
        x = functional.embedding(self.tokens, w["embedding.weight"])
        return x + w["learned.table"][: len(x) // self.count].repeat(self.count, 1) if "learned.table" in w else x

    def attend(self, w: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        whole = len(q) == len(k)
        parts = q.split(self.sizes if whole else self.count), k.split(self.sizes), v.split(self.sizes)
        outputs = []
        for *inputs, hidden in zip(*parts, self.future if whole else self.padding, strict=True):
            q, k, v = (self.heads(x, self.count) for x in inputs)
            if "cope.table" in w:
                mixed = cope(q, k, v, w["cope.table"], hidden, self.case["dropout"])
            else:
                mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            outputs.append(mixed.transpose(1, 2).reshape(-1, self.case["width"]))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def plain_score(self, w: Weights, x: Tensor) -> Tensor:
        return functional.cross_entropy(x @ w["embedding.weight"].T, self.targets)


def of_distance(function: str, w: Weights, x: Tensor) -> Tensor:
    if function == "decay":
        return torch.exp(-functional.softplus(w["rate"]) * x)
    if function == "ratio":
        return (w["a1"] * x + w["a0"]) / (1 + (functional.softplus(w["b2"]) * x + functional.softplus(w["b1"])) * x)
    return linear(w, "output", torch.tanh(w["slope"] * (x.log1p() - w["centre"])))


class VisionTransformer(Model):
    def __init__(self, case: dict[str, Any], folder: Path, prepare: Callable[[Any], Any]) -> None:
        super().__init__(case, prepare)
        side = case["side"] // 4
        self.images = torch.from_numpy(np.fromfile(folder / "inputs", np.float32)).view(-1, side, 4, side, 4)
        self.labels = torch.arange(len(self.images)) % 10
        places = torch.cartesian_prod(torch.arange(side), torch.arange(side))
        squares, self.rows = (places[:, None] - places).square().sum(-1).unique(return_inverse=True)
        self.distances = squares.sqrt()[:, None]

    def embed(self, w: Weights) -> Tensor:
        return linear(w, "patch_embedding", self.images.transpose(2, 3).reshape(-1, 16))

    def attend(self, w: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        function = self.case["encoding"]
        keys, values = (of_distance(function, within(w, f"{function}.{p}"), self.distances) for p in ("key", "value"))
        q, k, v = (self.heads(x, len(self.images)) for x in (q, k, v))
        q = q * q.shape[-1] ** -0.5
        rows = self.rows.expand(*q.shape[:2], -1, -1)
        weights = (q @ k.mT + (q @ keys.T).gather(-1, rows)).softmax(-1)
        by_row = q.new_zeros(*q.shape[:3], len(values)).scatter_add(-1, rows, weights)
        return (weights @ v + by_row @ values).transpose(1, 2).reshape(-1, self.case["width"])

    def plain_score(self, w: Weights, x: Tensor) -> Tensor:
        pooled = x.view(len(self.images), -1, x.shape[-1]).mean(1)
        return functional.cross_entropy(linear(w, "classifier", pooled), self.labels)
