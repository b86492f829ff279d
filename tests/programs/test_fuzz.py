"""A short seeded run of each target in fuzz/targets.cpp. ATTNPOS_FUZZ_SECONDS makes it a long one.

An input that breaks a reader is kept in the build folder, as fuzz-TARGET-*.
"""

import gzip
import json
import os

import pytest
from conftest import BUILD, ROOT, compile_flags, run

READERS = [
    "vit/idx",
    "vit/cifar",
    "counting/programs",
    "support/text_file",
    "causal_embeddings/records",
    "causal_embeddings/pairs",
]
SECONDS = os.environ.get("ATTNPOS_FUZZ_SECONDS")


def tensors(types, metadata):
    header, end = {"__metadata__": metadata}, 0
    for name, kind in types.items():
        size = 2 * int(kind.lstrip("BFIU")) // 8
        header[name] = {"dtype": kind, "shape": [1, 2], "data_offsets": [end, end := end + size]}
    return json.dumps(header, separators=(",", ":")).encode() + b"@@" + bytes(end)


def raw(seed):
    header, data = seed.split(b"@@")
    return len(header).to_bytes(8, "little") + header + data


TRAINER = tensors(
    dict.fromkeys(["w", "optimizer.mean.w", "optimizer.square.w"], "F32"),
    {"attnpos.version": "1", "setting.heads": "2", "trainer.step": "3", "trainer.seed": "0", "note.a": "b"},
)
LABELS, IMAGES = b"\0\0\x08\1\0\0\0\2\1\0", b"\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\3abcdef"
SEEDS = {
    "safetensors": [
        raw(TRAINER),
        *(tensors({"a": t, "b": "U8"}, None) for t in ("F64", "F32", "F16", "BF16", "I64", "I32")),
    ],
    "checkpoint": [TRAINER, raw(TRAINER)],
    "idx": [LABELS + b"@@" + IMAGES, LABELS + b"@@" + gzip.compress(IMAGES, mtime=0)],
    "cifar": [bytes(3073), b"\x09" * 2 * 3073],
    "merges": [
        ',"ab":256,"Ġab":257,"<|endoftext|>":258@@#version: 0.2\na b\nĠ ab\n@@ab ab\'s é<|endoftext|> 12'.encode()
    ],
    "splits": [
        rb'{"type":"Sequence","pretokenizers":[{"type":"Digits"},{"type":"Split","pattern":{"Regex":"[\\s-]+|\\p{L}"},'
        rb'"behavior":"MergedWithNext"},{"type":"ByteLevel","add_prefix_space":true}]}@@a-12  b'
    ],
    "text": [
        b'{"n_embd": 8, "eos_token_id": 1, "attn_pdrop": 0.5, "tie_word_embeddings": false}',
        b'{"model_type": "llama", "pad_token_id": -1, "rope_scaling": {"type": "yarn", "factor": 2, "mscale": 1}}',
        b'{"context": ["a = 0 ;"], "question": "print a", "answer": 0}\r\n',
        b'Title\nid;Cause;effect\n1;"a\n""b""";c\n',
        b'{"premise": "P", "ask-for": "cause", "hypothesis1": "A", "hypothesis2": "B", "label": 1}',
        b"text_w_pairs\n<ARG1>E</ARG1> <ARG0><SIG0>as</SIG0> C</ARG0>",
        gzip.compress(b"H @@ xEffect\ta| none", mtime=0),
    ],
}


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzer")
    sources = ["tests/fuzz/targets", *(f"examples/{name}" for name in [*READERS, "support/downloads", "support/files"])]
    (folder / "all.cpp").write_text("".join(f'#include "{ROOT}/{name}.cpp"\n' for name in sources))
    checks = [
        "-fsanitize=fuzzer,address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "-D_GLIBCXX_ASSERTIONS",
    ]
    examples = ["-I", ROOT / "examples", '-DATTNPOS_EXAMPLES_FOLDER=""', "-lfmt", "-lz", "-lcsv", "-lpcre2-8"]
    run(
        "clang++",
        *compile_flags(),
        "-O1" if SECONDS else "-O0",
        "-gline-tables-only",
        *checks,
        "all.cpp",
        *examples,
        cwd=folder,
    )
    return folder / "a.out"


@pytest.mark.parametrize("target", SEEDS)
def test_no_input_breaks_a_reader(tmp_path, fuzzer, target):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_bytes(seed)
    env = {"ATTNPOS_FUZZ_TARGET": target}
    assert "accepted" in run(fuzzer, corpus / "0", env=env | {"ATTNPOS_FUZZ_VERBOSE": "1"}, cwd=tmp_path).stderr
    length = f"-max_total_time={SECONDS}" if SECONDS else "-runs=1500"
    limits = ["-max_len=10000", "-timeout=20", "-malloc_limit_mb=64", f"-artifact_prefix={BUILD}/fuzz-{target}-"]
    done = run(fuzzer, corpus, "-seed=1", length, *limits, env=env, cwd=tmp_path, errors="replace")
    print(target, done.stderr.splitlines()[-1])
