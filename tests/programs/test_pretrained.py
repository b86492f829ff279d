import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, DATA, ROOT, needs_data, results, run
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

PRETRAINED = BUILD / "bin/pretrained"
REFERENCE = ROOT / "tests/data/reference"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = [os.environ.get("ATTNPOS_TRANSFORMERS_PYTHON"), Path(__file__).with_name("transformers_peer.py")]
needs_peer = pytest.mark.skipif(
    not PEER[0], reason="set ATTNPOS_TRANSFORMERS_PYTHON to an interpreter with transformers"
)


def tokenize(model, text):
    done = subprocess.run([PRETRAINED, "tokenize", "--model", model], input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


def experiment(name, out, *flags, **options):
    return run(PRETRAINED, name, "--preset", "smoke", "--out", out, "--no-report", *flags, **options)


def metrics(out):
    return {r["label"]: r["metrics"] for r in results(out)}


def with_letters(family, folder):
    """A tiny model whose tokens are the printable letters and the line end."""
    shutil.copytree(REFERENCE / f"{family}-tiny", folder, copy_function=shutil.copyfile).chmod(0o755)
    letters = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    model = {"vocab": {letter: n for n, letter in enumerate(letters)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": {"type": "ByteLevel"}, "model": model}))
    return folder


@pytest.fixture
def llama(tmp_path):
    return with_letters("llama", tmp_path / "llama")


@pytest.fixture(scope="module")
def smollm2():
    try:
        return Path(
            snapshot_download(SMOLLM2, allow_patterns=["config.json", "generation_*", "token*", "*.safetensors"])
        )
    except Exception as error:
        pytest.skip(f"{SMOLLM2} could not be downloaded: {error}")


def test_the_commands_serve_both_families(tmp_path, llama):
    expected = load_file(llama / "expected.safetensors")
    ids, logits = expected["input_ids"][0], expected["logits"][0].astype(float)
    text = "".join([*map(chr, range(33, 127)), " ", "\n"][n] for n in ids)
    assert tokenize(llama, text) == list(ids)
    loss = np.mean(np.log(np.exp(logits[:-1]).sum(1)) - logits[np.arange(len(ids) - 1), ids[1:]])
    printed = run(PRETRAINED, "perplexity", "--model", llama, "--text", "-", input=text).stdout
    assert float(printed.split()[3].rstrip(",")) == pytest.approx(loss, abs=1e-4)
    done = run(PRETRAINED, "generate", "--model", llama, "--prompt", text, "--tokens", "70")
    assert tokenize(llama, done.stdout)[len(ids)] == logits[-1].argmax() and "beyond the model's 64" in done.stderr

    gpt2 = ["perplexity", "--model", with_letters("gpt2", tmp_path / "gpt2"), "--text", "-"]
    assert run(PRETRAINED, *gpt2, input=text).stdout == run(BUILD / "bin/gpt2", *gpt2, input=text).stdout
    assert "32 positions" in run(PRETRAINED, *gpt2, "--context", "33", input=text, ok=False).stderr
    (llama / "config.json").write_text('{"model_type": "bert"}')
    assert "gpt2 and llama" in run(PRETRAINED, "generate", "--model", llama, ok=False).stderr


def test_stretching_changes_only_what_it_should(tmp_path):
    run(
        PRETRAINED,
        "stretch",
        "--preset",
        "smoke",
        "--out",
        tmp_path,
        "--encoding",
        "rope,rope-linear(factor=1),rope-yarn,window,alibi",
    )
    found = metrics(tmp_path)
    own = found.pop("rope")
    assert found.pop("rope-linear(factor=1)") == own
    assert found["window"]["loss_to_512"] == pytest.approx(own["loss_to_512"], abs=1e-6)
    assert all(abs(other["loss_to_1024"] - own["loss_to_1024"]) > 1e-5 for other in found.values())
    assert own["keys_at_1024"] == own["keys_beyond_context"] == 0 and own["key_loss_at_1024"] > 20
    assert "<img" in (tmp_path / "report.html").read_text()


def test_a_wide_window_changes_nothing_and_a_resumed_sweep_keeps_its_columns(tmp_path):
    experiment("stretch", tmp_path, "--encoding", "rope-yarn,rope-yarn+window(size=9999)", "--factor", "2,4")
    found = metrics(tmp_path)
    assert found["rope-yarn factor 2.0"] == found["rope-yarn+window(size=9999) factor 2.0"]
    experiment("stretch", tmp_path, "--resume", "--factor", "3")
    assert all(f"loss_to_{n}" in (tmp_path / "results.csv").read_text() for n in (1024, 1536, 2048))
    assert all(f"With factor {n}.0:" in (tmp_path / "findings.json").read_text() for n in (2, 3, 4))


@pytest.mark.parametrize("name", ["stretch", "retrofit"])
def test_resuming_refuses_other_weights_or_another_config(tmp_path, llama, name):
    experiment(name, tmp_path / "out", "--model", llama, "--encoding", "none")
    for file, change in [("model.safetensors", lambda data: data[:-4] + bytes(4)), ("config.json", other_epsilon)]:
        kept = (llama / file).read_bytes()
        (llama / file).write_bytes(change(kept))
        assert "weights or the config.json" in experiment(name, tmp_path / "out", "--resume", ok=False).stderr
        (llama / file).write_bytes(kept)
    experiment(name, tmp_path / "out", "--resume", "--seeds", "1,2")


def other_epsilon(config):
    return json.dumps(json.loads(config) | {"rms_norm_eps": 0.1}).encode()


def test_a_llama_with_no_model_type_is_told_so(llama):
    config = json.loads((llama / "config.json").read_text())
    del config["model_type"]
    (llama / "config.json").write_text(json.dumps(config))
    assert "no model_type" in run(PRETRAINED, "generate", "--model", llama, ok=False).stderr


def test_stretching_names_what_it_cannot_do(tmp_path, llama):
    def error(*flags):
        return experiment("stretch", tmp_path / "out", *flags, ok=False).stderr

    assert "scaled already" in error("--model", llama)
    assert "cannot be stretched" in error("--model", with_letters("gpt2", tmp_path / "gpt2"))
    assert "longer --text" in error("--factor", "100")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_retrofit_starts_from_the_same_loss_and_saves_only_what_is_new(tmp_path, family):
    out, model = tmp_path / "out", with_letters(family, tmp_path / family)
    own = (
        ["--with", f"{ROOT}/examples/custom_encoding/ripple.hpp:Ripple"]
        if family == "llama"
        else ["--encoding", "none,cope,relative,alibi"]
    )
    assert "fades in" in experiment("retrofit", out, "--model", model, *own).stdout
    found = metrics(out)
    before = found.pop("none")["validation_loss"]
    assert len(found) == 3 and found["cope shared"]["new_parameters"] == found["relative shared"]["new_parameters"]
    for arm in found.values():
        assert arm["validation_loss_before"] == pytest.approx(before, abs=1e-5)
        assert arm["validation_loss"] < before - 1e-5
    assert all(name.endswith("cope.table") for name in load_file(out / "cope_shared_seed1/checkpoint.safetensors"))
    (out / "results.json").unlink()
    run(PRETRAINED, "retrofit", "--out", out, "--resume", "--no-report")
    assert metrics(out)["cope shared"] == found["cope shared"]


def test_swapping_starts_elsewhere(tmp_path):
    experiment("retrofit", tmp_path, "--swap", "--encoding", "rope,cope")
    own, swapped = metrics(tmp_path).values()
    assert own["validation_loss"] != swapped["validation_loss_before"] > swapped["validation_loss"]


def test_smollm2_gives_what_transformers_gave(smollm2):
    """The ids, the perplexity and the text are from transformers 5.27."""
    assert tokenize(smollm2, "In 2024,  12 東京🦙\n\n<|im_end|>") == [
        788,
        216,
        34,
        32,
        34,
        36,
        28,
        216,
        216,
        33,
        34,
        17097,
        247,
        126,
        16736,
        122,
        10813,
        116,
        243,
        1116,
        2,
    ]
    text = "The quick brown fox jumps over the lazy dog, and then it runs away."
    assert float(
        run(PRETRAINED, "perplexity", "--model", smollm2, "--text", "-", input=text).stdout.split()[1].rstrip(",")
    ) == pytest.approx(13.6755, rel=1e-3)
    assert (
        run(PRETRAINED, "generate", "--model", smollm2, "--prompt", "The capital of France is", "--tokens", "8").stdout
        == "The capital of France is Paris. Paris is the largest city in\n"
    )


def test_smollm2_finds_a_pass_key_unless_a_window_hides_it(tmp_path, smollm2):
    flags = ["--model", smollm2, "--context", "128", "--keys", "1", "--encoding", "rope,window"]
    experiment("stretch", tmp_path, *flags)
    assert [arm["keys_at_256"] for arm in metrics(tmp_path).values()] == [1, 0]


def check_folders_both_ways(folders):
    run(BUILD / "bin/cpu_tests", "--run_test=llamas_are_saved_again", env={"ATTNPOS_LLAMA_FOLDERS": folders})
    for folder in folders.iterdir():
        wanted = list(map(int, (folder / "ids.txt").read_text().split()))
        assert tokenize(folder, (folder / "text.txt").read_bytes().decode()) == wanted, folder
    run(*PEER, "reload_all", folders)


@needs_data
@needs_peer
def test_smollm2_matches_transformers(tmp_path, smollm2):
    prompt, text = "The capital of France is", DATA / "wikitext-2/wiki.test.raw.gz"
    perplexity, greedy = run(*PEER, "expect", smollm2, tmp_path / "model", text, prompt).stdout.split("\n", 1)
    ours = run(
        PRETRAINED, "perplexity", "--model", smollm2, "--text", text, "--tokens", "2048", "--context", "1024"
    ).stdout
    print(ours, perplexity, greedy)
    assert float(ours.split()[1].rstrip(",")) == pytest.approx(float(perplexity), rel=1e-3)
    assert run(PRETRAINED, "generate", "--model", smollm2, "--prompt", prompt).stdout == greedy
    awkward = (tmp_path / "model/text.txt").read_bytes().decode()
    assert tokenize(smollm2, awkward) == tokenize(tmp_path / "model", awkward)
    check_folders_both_ways(tmp_path)


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


@needs_peer
def test_each_setting_and_pre_tokenizer_matches_transformers(tmp_path, smollm2):
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
    changes = [
        {"rope_scaling": None, "rope_theta": 300.0, "attention_bias": True, "tie_word_embeddings": True},
        {"rope_scaling": {"type": "linear", "factor": 2.0}, "mlp_bias": True, "hidden_act": "gelu"},
        {"rope_scaling": yarn | {"mscale": 2.0, "mscale_all_dim": 0.5}, "pad_token_id": 3},
        {"rope_parameters": yarn | {"beta_fast": 2.0, "beta_slow": 0.25, "truncate": False, "attention_factor": 0.9}},
        {"rope_scaling": yarn | {"beta_fast": 0.1, "beta_slow": 8.0}, "original_max_position_embeddings": 48},
        {"rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0}},
    ]
    words = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    steps = [
        [{"type": "Digits", "individual_digits": True}],
        [{"type": "Digits", "individual_digits": False}, split(r"\w+|\p{Han}"), split(r"\b")],
        [split(words)],
        [split(r"\S+", "Removed", invert=True)],
        [split(r"\s", "MergedWithNext"), split("'", "MergedWithPrevious")],
        [split(r"\s*", "Contiguous"), split(r"(?=\p{N})")],
    ]
    config = json.loads((REFERENCE / "llama-tiny/config.json").read_text())
    del config["rope_parameters"]
    tokenizer = json.loads((smollm2 / "tokenizer.json").read_text())
    for n, (change, before) in enumerate(zip(changes, steps, strict=True)):
        (folder := tmp_path / str(n)).mkdir()
        (folder / "config.json").write_text(json.dumps(config | change))
        last = {"type": "ByteLevel", "add_prefix_space": n == 1, "trim_offsets": True, "use_regex": n < 2}
        tokenizer["pre_tokenizer"]["pretokenizers"] = [*before, last]
        tokenizer["model"]["ignore_merges"] = n == 2
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    run(*PEER, "vary", tmp_path)
    check_folders_both_ways(tmp_path)
