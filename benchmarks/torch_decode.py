"""A model in transformers, decoding with its cache, or scoring its prompt if it is to add no token."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class Decode:
    def __init__(self, case: dict[str, Any], folder: Path) -> None:
        import transformers  # only this suite needs it

        transformers.utils.logging.disable_progress_bar()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", attn_implementation="sdpa")
        self.prompt, self.new_tokens = torch.tensor([case["prompt"]]), case.get("new_tokens", 0)
        if self.new_tokens:
            with torch.inference_mode():
                self.cache = self.model(self.prompt, logits_to_keep=1).cache

    def run(self) -> Tensor:
        token = torch.zeros(1, 1, dtype=torch.long)
        with torch.inference_mode():
            if not self.new_tokens:
                return self.model(self.prompt, labels=self.prompt, use_cache=False).loss
            for _ in range(self.new_tokens):
                logits = self.model(token, cache=self.cache).logits
                token = logits.argmax(-1)
            self.cache.crop(-self.new_tokens)
        return logits

    def check(self) -> dict[str, Tensor]:
        return {"logits" if self.new_tokens else "loss": self.run()}
