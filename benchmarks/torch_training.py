"""A whole training step in PyTorch: forward, backward, clipping and the optimiser."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_models import Decoder, VisionTransformer, within

RATE, DECAY, MOMENTUM = 1e-4, 0.01, 0.9


class Muon:
    """In floats, with the matrices of one shape in one batch. torch.optim.Muon works in bfloat16, slow on a CPU."""

    def __init__(self, matrices: list[Tensor]) -> None:
        self.groups: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self.groups[matrix.shape].append(matrix)
        self.means = {shape: torch.zeros(len(group), *shape) for shape, group in self.groups.items()}

    def step(self) -> None:
        for shape, group in self.groups.items():
            gradient = torch.stack([matrix.grad for matrix in group])
            x = gradient.lerp(self.means[shape].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            x = x.mT if shape[0] > shape[1] else x
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            for _ in range(5):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
            updates = (x.mT if shape[0] > shape[1] else x).unbind()
            torch._foreach_mul_(group, 1 - RATE * DECAY)
            torch._foreach_add_(group, updates, alpha=-RATE * 0.2 * max(shape) ** 0.5)


class Training:
    def __init__(self, case: dict[str, Any], folder: Path, form: str) -> None:
        from safetensors.torch import load_file  # the attention suite does without it

        self.case, self.folder, self.form = case, folder, form
        stored = sorted(load_file(folder / "weights.safetensors").items())
        self.weights = {name: (w[0] if len(w) == 1 else w).clone().requires_grad_() for name, w in stored}
        self.blocks = [within(self.weights, f"block.{n}") for n in range(case["layers"])]
        self.outer = {name: w for name, w in self.weights.items() if not name.startswith("block.")}
        prepare = (lambda f: torch.compile(f, dynamic=False)) if form == "torch_compiled" else (lambda f: f)
        self.model = Decoder(case, prepare) if "texts" in case else VisionTransformer(case, folder, prepare)
        by_muon = {
            name: w
            for name, w in self.weights.items()
            if case["optimizer"] == "muon" and name.count(".") == 3 and name.endswith("weight") and "norm" not in name
        }
        others = [w for name, w in self.weights.items() if name not in by_muon]
        self.optimizers = [torch.optim.AdamW(others, RATE, weight_decay=DECAY, fused=True), Muon([*by_muon.values()])]

    def run(self, norms: list[Tensor] | None = None) -> Tensor:
        for w in self.weights.values():
            w.grad = None
        loss = self.model.loss(self.outer, self.blocks)
        loss.backward()
        if norms is not None:
            norms += [w.grad.double().norm().float() for w in self.weights.values()]
        if self.case["clip"]:
            torch.nn.utils.clip_grad_norm_(self.weights.values(), self.case["clip"], foreach=True)
        with torch.no_grad():
            for optimizer in self.optimizers:
                optimizer.step()
        return loss

    def check(self) -> dict[str, Tensor]:
        """Three steps from the stored weights. The two sides' dropout masks differ, so it is off."""
        fresh = Training(self.case | {"dropout": 0}, self.folder, "torch_eager" if self.case["dropout"] else self.form)
        norms: list[Tensor] = []
        return {"losses": torch.stack([fresh.run(norms) for _ in range(3)]), "gradient_norms": torch.stack(norms)}
