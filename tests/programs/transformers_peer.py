"""What transformers computes for a GPT-2 model. test_gpt2.py starts it in an interpreter that has PyTorch."""

import gzip
import random
import sys
import unicodedata
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer


def awkward_text():
    """Every kind of white space, contractions, and letters of all scripts up to Unicode 3.2, in any order."""
    chance = random.Random(0)
    letters = [chr(code) for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    pieces = [
        *" \t\r\n\v\f\x1c\x85\xa0\u180e\u2003\u2028\u200b\ufeff'.1a",
        "'s",
        "'LL",
        "  ",
        " the",
        "<|endoftext|>",
        "🦙",
    ]
    return "".join(chance.choice(chance.choice([letters, pieces, pieces])) for _ in range(200_000))


def expect(name, folder, text_file, prompt):
    folder = Path(folder)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    text = gzip.decompress(Path(text_file).read_bytes()).decode() + awkward_text()
    ids = tokenizer(text).input_ids
    (folder / "text.txt").write_bytes(text.encode())
    (folder / "ids.txt").write_text(" ".join(map(str, ids)))

    windows = torch.tensor(ids[:2048]).view(2, 1024)
    start = windows[:1, :128].contiguous()
    save_file({"input_ids": start, "logits": model(start).logits}, folder / "expected.safetensors")
    print(model(windows, labels=windows).loss.exp().item())
    print(
        tokenizer.decode(
            model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=40, do_sample=False)[0]
        )
    )


def reload(folder):
    folder = Path(folder)
    model, report = AutoModelForCausalLM.from_pretrained(folder / "saved", output_loading_info=True)
    assert not any(report.values()), report
    expected = load_file(folder / "expected.safetensors")
    assert torch.allclose(model(expected["input_ids"]).logits, expected["logits"], rtol=0, atol=1e-3)
    assert AutoTokenizer.from_pretrained(folder / "saved")("Hello world").input_ids == [15496, 995]


if __name__ == "__main__":
    with torch.no_grad():
        {"expect": expect, "reload": reload}[sys.argv[1]](*sys.argv[2:])
