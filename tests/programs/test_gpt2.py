import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, DATA, ROOT, needs_data, run
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

GPT2 = BUILD / "bin/gpt2"
TINY = ROOT / "tests/data/reference/gpt2-tiny"
PEER = os.environ.get("ATTNPOS_TRANSFORMERS_PYTHON")


def tokenize(model, text, **options):
    done = subprocess.run([GPT2, "tokenize", "--model", model], input=text.encode(), capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().split()


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    if DATA:
        return DATA / "gpt2-tokenizer"
    try:
        for file in ("vocab.json", "merges.txt"):
            path = Path(hf_hub_download("openai-community/gpt2", file))
    except Exception as error:
        pytest.skip(f"GPT-2's tokenizer could not be downloaded, and ATTNPOS_DATA_DIR is not set: {error}")
    folder = tmp_path_factory.mktemp("tokenizer")
    for file in ("vocab.json", "merges.txt"):
        shutil.copyfile(path.with_name(file), folder / file)
    return folder


def test_known_texts(vocabulary):
    assert tokenize(vocabulary, "Hello world") == ["15496", "995"]
    assert tokenize(vocabulary, "   Hello") == ["220", "220", "18435"]
    assert tokenize(vocabulary, "\r\n<|endoftext|>") == ["201", "198", "50256"]
    assert len(tokenize(vocabulary, "a" * 100_000)) == 25_000


@needs_data
def test_all_tokenizer_vectors(vocabulary):
    texts = (vocabulary / "vectors.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    wanted = [line.split() for line in (vocabulary / "vectors.out").read_text().splitlines()]
    assert len(texts) == 46
    assert [tokenize(vocabulary, text) for text in texts] == wanted


def test_a_name_is_downloaded_once_and_checked(tiny, mirror):
    served, env = mirror
    files = served / "some/model/resolve/main"
    shutil.copytree(tiny, files, ignore=shutil.ignore_patterns("served"))
    command = [GPT2, "tokenize", "--model", "some/model"]
    assert "HF_HUB_OFFLINE" in run(*command, env=env | {"HF_HUB_OFFLINE": "1"}, input="", ok=False).stderr
    assert not (served / "requests").exists()
    (files / "vocab.json.busy").touch()
    (files / "merges.txt.damaged").write_bytes((files / "merges.txt").read_bytes()[::-1])
    assert "thrown away" in run(*command, env=env | {"HF_TOKEN": "hf_test"}, input="", ok=False).stderr
    asked = [line for line in (served / "requests").read_text().splitlines() if "/resolve/" in line]
    assert asked and all(line.endswith("Bearer hf_test") for line in asked)
    (files / "merges.txt.damaged").unlink()
    (served / "requests").unlink()
    for offline in "001":
        assert run(*command, env=env | {"HF_HUB_OFFLINE": offline}, input="Hello world").stdout == "15496 995\n"
    assert re.findall(r"GET \S+/resolve/\w+/(\S+)", (served / "requests").read_text()) == ["merges.txt"]
    by_name, by_folder = (
        run(GPT2, "perplexity", "--model", m, "--text", "-", input="a1b2", env=env) for m in ("some/model", tiny)
    )
    assert by_name.stdout == by_folder.stdout
    assert "neither a folder nor a name" in run(GPT2, "tokenize", "--model", "../absent", env=env, ok=False).stderr
    assert "no/model" in run(GPT2, "tokenize", "--model", "no/model", env=env, input="", ok=False).stderr


def test_what_the_first_release_downloaded_opens_by_its_folder(tmp_path, vocabulary, mirror):
    served, env = mirror
    folder = shutil.copytree(vocabulary, tmp_path / "cache/attnpos/models/some/model", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    assert run(GPT2, "tokenize", "--model", folder, env=env, input="Hello").stdout == "15496\n"
    assert not (served / "requests").exists()


@pytest.fixture
def tiny(tmp_path, vocabulary):
    """Its 101 tokens are the first of GPT-2's: single letters and signs."""
    for file in [*TINY.iterdir(), vocabulary / "vocab.json", vocabulary / "merges.txt"]:
        shutil.copyfile(file, tmp_path / file.name)
    return tmp_path


def test_perplexity_scores_each_token_once(tiny):
    def score(*flags):
        printed = run(GPT2, "perplexity", "--model", tiny, "--text", "-", *flags, input="a1b2c3d4e5" * 4).stdout
        perplexity, count = re.match(r"perplexity ([\d.]+), .* over (\d+) ", printed).groups()
        assert 1 < float(perplexity) < 1e4
        return int(count)

    assert [score(), score("--context", "10"), score("--context", "10", "--stride", "3"), score("--tokens", "5")] == [
        38,
        36,
        39,
        4,
    ]


def test_generation_repeats_and_names_its_limit(tiny):
    def generate(*flags, **options):
        return run(GPT2, "generate", "--model", tiny, "--prompt", "a1", *flags, errors="replace", **options)

    sampled = [generate("--tokens", "20", "--temperature", "1", "--seed", seed).stdout for seed in "112"]
    assert sampled[0] == sampled[1] != sampled[2] and sampled[0].startswith("a1")
    assert "32 positions" in generate("--tokens", "40", ok=False).stderr
    assert generate("--tokens", "20", "--top-k", "50").stdout != generate("--tokens", "20").stdout
    assert "no effect" in generate("--top-p", "0.5", "--temperature", "0", ok=False).stderr
    (tiny / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(101))}))
    assert generate("--tokens", "20").stderr.startswith("1 tokens")
    (tiny / "generation_config.json").write_text(json.dumps({"num_beams": 4}))
    assert "num_beams" in generate(ok=False).stderr


def test_a_token_beyond_the_tokenizer_has_no_text_and_an_infinite_perplexity_is_an_error(tiny):
    weights = load_file(tiny / "model.safetensors")
    weights["transformer.wte.weight"] = weights["transformer.wte.weight"][[n % 101 for n in range(50260)]]
    weights["transformer.wte.weight"][50259] = 100
    weights["transformer.ln_f.bias"][:] = 100
    save_file(weights, tiny / "model.safetensors")
    (tiny / "config.json").write_text(
        json.dumps(json.loads((tiny / "config.json").read_text()) | {"vocab_size": 50260})
    )
    done = run(GPT2, "generate", "--model", tiny, "--prompt", "a", "--tokens", "2")
    assert done.stdout == "a\n" and "50259" in done.stderr
    assert "is inf" in run(GPT2, "perplexity", "--model", tiny, "--text", "-", input="a1b2", ok=False).stderr


@needs_data
@pytest.mark.skipif(not PEER, reason="set ATTNPOS_TRANSFORMERS_PYTHON to an interpreter with transformers and PyTorch")
def test_the_real_model_matches_transformers(tmp_path):
    model = os.environ.get("ATTNPOS_GPT2_MODEL", "openai-community/gpt2")
    peer = [PEER, Path(__file__).with_name("transformers_peer.py")]
    prompt = "The capital of France is"
    perplexity, greedy = run(
        *peer, "expect", model, tmp_path, DATA / "wikitext-2/wiki.test.raw.gz", prompt
    ).stdout.split("\n", 1)
    case = "--run_test=a_real_model_matches_transformers"
    print(run(BUILD / "bin/cpu_tests", case, "--log_level=message", env={"ATTNPOS_GPT2_FOLDER": tmp_path}).stdout)
    ours = run(GPT2, "perplexity", "--model", model, "--data", DATA, "--tokens", "2048").stdout
    print(ours, perplexity, greedy)
    assert float(ours.split()[1].rstrip(",")) == pytest.approx(float(perplexity), rel=1e-3)
    assert run(GPT2, "generate", "--model", model, "--prompt", prompt, "--tokens", "40").stdout == greedy
    assert tokenize(model, (tmp_path / "text.txt").read_bytes().decode()) == (tmp_path / "ids.txt").read_text().split()
    run(*peer, "reload", tmp_path)
