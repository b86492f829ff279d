"""GPT-2 in transformers, decoding with its cache."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class Decode:
    def __init__(self, case: dict[str, Any], folder: Path) -> None:
        import transformers  # only this suite needs it

        transformers.utils.logging.disable_progress_bar()
        self.model = transformers.GPT2LMHeadModel.from_pretrained(folder / "gpt2", attn_implementation="sdpa")
        self.prompt, self.new_tokens = case["prompt"], case["new_tokens"]
        with torch.inference_mode():
            self.cache = self.model(torch.tensor([self.prompt]), logits_to_keep=1).cache

    def run(self) -> Tensor:
        token = torch.zeros(1, 1, dtype=torch.long)
        with torch.inference_mode():
            for _ in range(self.new_tokens):
                logits = self.model(token, cache=self.cache).logits
                token = logits.argmax(-1)
            self.cache.crop(-self.new_tokens)
        return logits

    def check(self) -> dict[str, Tensor]:
        return {"logits": self.run()}
