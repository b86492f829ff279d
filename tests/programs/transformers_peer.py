"""What transformers computes for a model. The tests start it in an interpreter that has PyTorch."""

import gzip
import json
import random
import sys
import unicodedata
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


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
        "2024",
        "東京",
        "<|im_end|>",
    ]
    return "".join(chance.choice(chance.choice([letters, pieces, pieces])) for _ in range(200_000))


def expect(name, folder, text_file, prompt):
    folder = Path(folder)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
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
    same_ids(folder)


def same_ids(folder):
    text = (Path(folder) / "text.txt").read_bytes().decode()
    ids = AutoTokenizer.from_pretrained(Path(folder) / "saved")(text).input_ids
    assert ids == list(map(int, (Path(folder) / "ids.txt").read_text().split())), folder


def vary(folders):
    """Gives each folder its tokenizer's ids, and if it has a config.json, random weights and their logits."""
    torch.manual_seed(0)
    text = awkward_text()[:30_000]
    for folder in Path(folders).iterdir():
        (folder / "text.txt").write_bytes(text.encode())
        (folder / "ids.txt").write_text(" ".join(map(str, AutoTokenizer.from_pretrained(folder)(text).input_ids)))
        if not (folder / "config.json").exists():
            continue
        written = (folder / "config.json").read_text()
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).eval()
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        model.save_pretrained(folder, max_shard_size="20KB")
        (folder / "config.json").write_text(written)
        ids = torch.randint(json.loads(written)["vocab_size"], (1, 50))
        save_file({"input_ids": ids, "logits": model(ids).logits}, folder / "expected.safetensors")


def reload_all(folders):
    for folder in Path(folders).iterdir():
        (reload if (folder / "expected.safetensors").exists() else same_ids)(folder)


if __name__ == "__main__":
    with torch.no_grad():
        {"expect": expect, "reload": reload, "vary": vary, "reload_all": reload_all}[sys.argv[1]](*sys.argv[2:])
