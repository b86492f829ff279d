"""Adds CoPE to a Hugging Face model, trains only its tables on a text, and saves and reloads them."""

import argparse
from pathlib import Path

import attnpos.transformers
import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("folder", type=Path, help="where the model is saved")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text("utf-8-sig"), return_tensors="pt").input_ids
    length = min(128, tokens.shape[1] // 2)
    if length < 2:
        parser.error(f"{arguments.text} has {tokens.shape[1]} tokens, which is too few")
    held_out, training = tokens[:, :length], tokens[:, length:]

    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, attn_implementation="attnpos", dtype=torch.float32
    )
    model.requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.position_encoding = attnpos.nn.CoPE(layer.self_attn.head_dim, positions=32)
    print(f"held-out loss before: {model(held_out, labels=held_out).loss.item():.4f}")

    torch.manual_seed(1)
    optimizer = torch.optim.Adam([table for table in model.parameters() if table.requires_grad], lr=2e-3)
    for start in torch.randint(training.shape[1] - length + 1, (arguments.steps,)):
        piece = training[:, start : start + length]
        optimizer.zero_grad()
        model(piece, labels=piece).loss.backward()
        optimizer.step()
    print(f"after {arguments.steps} steps: {model(held_out, labels=held_out).loss.item():.4f}")
    shifted = model(held_out, labels=held_out, position_ids=torch.arange(length)[None] + 1000)
    print(f"with all positions shifted by 1,000: {shifted.loss.item():.4f}")

    model.save_pretrained(arguments.folder)
    tokenizer.save_pretrained(arguments.folder)
    print(f"reloaded: {attnpos.transformers.load(arguments.folder)(held_out, labels=held_out).loss.item():.4f}")


if __name__ == "__main__":
    main()
