"""The cases that are timed beside PyTorch."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from contest import Case

FORMS = ["attnpos", "torch_eager", "torch_compiled"]
STEP_LIMITS = {"losses": 1e-3, "gradient_norms": 1e-2}
GPT2 = {"vocabulary": 50257, "width": 768, "heads": 12, "mlp_width": 3072, "encoding": "learned", "positions": 1024}
SMOLLM2 = {
    "vocabulary": 49152,
    "width": 576,
    "layers": 30,
    "heads": 9,
    "kv_heads": 3,
    "mlp_width": 1536,
    "encoding": "rope",
    "positions": 8192,
}


def attention(
    encoding: str, shape: tuple[int, int, int, int], positions: int = 0, causal: bool = True, closed: bool = False
) -> Case:
    batch, heads, tokens, size = shape
    table = {"cope": (positions, size), "t5": (32, heads)}.get(encoding, (0, 0))

    def inputs() -> np.ndarray[Any, Any]:
        """q, k, v and the output's gradient as [batch, tokens, heads, size], then the table."""
        random = np.random.default_rng(1)
        x = random.standard_normal((4, batch, tokens, heads, size), np.float32)
        if closed:  # scores around -8
            x[0] += (8 / size**0.5) ** 0.5
            x[1] -= (8 / size**0.5) ** 0.5
            scores = x[0].transpose(0, 2, 1, 3) @ x[1].transpose(0, 2, 3, 1) / size**0.5
            if not np.tril(1 / (1 + np.exp(-scores))).sum(-1).max() < positions - 1:
                sys.exit("error: the closed gates reach the cap")
        return np.concatenate([x.ravel(), random.standard_normal(table, np.float32).ravel()])

    # CoPE's gradient jumps at whole positions, so rounding alone moves those of q and k.
    loose = 3e-2 if encoding == "cope" else 1e-4
    limits = {"output": 1e-4, "dq": loose, "dk": loose, "dv": 1e-4} | ({"dtable": 1e-3} if table[0] else {})
    remarks = f" p{positions}" * (positions > 0) + " closed gates" * closed + " bidirectional" * (not causal)
    return Case(
        f"{encoding} {'x'.join(map(str, shape))}{remarks}",
        {"kind": "attention", "encoding": encoding, "shape": shape, "table": table, "causal": causal},
        [*FORMS, "torch_sdpa"],
        limits,
        12 * batch * heads * size * tokens * ((tokens + 1) / 2 if causal else tokens),
        inputs=inputs,
    )


def on_tensor_cores(shape: tuple[int, int, int, int]) -> Case:
    """CoPE on inputs that are exact in bfloat16. PyTorch's eager form stays in float, to check the results."""
    case = attention("cope", shape, 64)
    return replace(
        case,
        name=f"bfloat16 {case.name}",
        settings=case.settings | {"bfloat16": True},
        forms=["attnpos", "torch_eager", "torch_compiled_autocast", "torch_sdpa_autocast"],
        limits={name: max(limit, 1e-2) for name, limit in case.limits.items()},
        inputs=lambda: (case.inputs().view(np.uint32) & 0xFFFF0000).view(np.float32),
    )


def block_flop(model: dict[str, Any], queries: int, keys: int, pairs: int) -> float:
    """Forward + backward, with no encoding."""
    width: int = model["width"]
    return float(12 * width * (queries * (width + model["mlp_width"]) + keys * width + pairs))


def decoder(name: str, model: dict[str, Any], lengths: list[int]) -> Case:
    """With "scored" "last", a sequence predicts one answer; with "all", each of its tokens predicts the next."""
    random = np.random.default_rng(1)
    texts = [random.integers(model["vocabulary"], size=length + 1).tolist() for length in lengths]
    tokens = sum(lengths)
    whole = block_flop(model, tokens, tokens, sum(n * (n + 1) // 2 for n in lengths))
    last, scored = block_flop(model, len(lengths), tokens, tokens), len(lengths)
    if model["scored"] == "all":
        last, scored = whole, tokens
    flop = (model["layers"] - 1) * whole + last + 6 * scored * model["width"] * model["vocabulary"]
    return Case(name, {"kind": "training", "texts": texts, "optimizer": "adamw", **model}, FORMS, STEP_LIMITS, flop)


def counting(preset: str) -> Case:
    quick = {"width": 32, "layers": 2, "heads": 2, "mlp_width": 128, "positions": 16, "dropout": 0, "clip": 1}
    paper = {"width": 256, "layers": 4, "heads": 4, "mlp_width": 1024, "positions": 513, "dropout": 0.1, "clip": 0}
    model, batch, statements = (quick, 32, 128) if preset == "quick" else (paper, 8, 512)
    # Programs have 3 to `statements` statements of 1.17 tokens on average, and a question of two tokens.
    lengths = [round(1.17 * (3 + (statements - 3) * (n + 0.5) / batch)) + 2 for n in range(batch)]
    task = {"encoding": "cope", "vocabulary": 17, "norm": "post", "activation": "relu", "scored": "last", "buckets": 4}
    return decoder(f"counting {preset}", model | task, np.random.default_rng(1).permutation(lengths).tolist())


def vit(preset: str, function: str) -> Case:
    quick = {"width": 48, "layers": 3, "heads": 2, "mlp_width": 96, "optimizer": "muon", "clip": 1}
    paper = {"width": 128, "layers": 6, "heads": 4, "mlp_width": 512, "optimizer": "adamw", "clip": 0}
    model: dict[str, Any] = quick if preset == "quick" else paper
    batch, side, tokens = 64, 28, 49
    task = {"encoding": function, "images": batch, "side": side, "norm": "pre", "activation": "gelu", "dropout": 0}
    return Case(
        f"vit {preset} {function}",
        {"kind": "training", **model, **task},
        FORMS,
        STEP_LIMITS,
        model["layers"] * block_flop(model, batch * tokens, batch * tokens, batch * tokens**2),
        inputs=lambda: np.random.default_rng(1).standard_normal((batch, side * side)),
    )


def distilgpt2() -> Case:
    model = {"layers": 6, "norm": "pre", "activation": "gelu", "dropout": 0, "clip": 1, "scored": "all", "buckets": 1}
    return decoder("distilgpt2 8x64", GPT2 | model, [64] * 8)


def pretrained_shape(name: str, tokens: int) -> tuple[dict[str, Any], int, int]:
    """The settings, the weights that a token meets, and the numbers that it leaves in the cache."""
    model: dict[str, Any] = GPT2 | {"layers": 12, "kv_heads": 12} if name == "gpt2" else SMOLLM2
    width, keys = model["width"], model["width"] // model["heads"] * model["kv_heads"]
    block = width * (2 * width + 2 * keys + (2 if name == "gpt2" else 3) * model["mlp_width"])
    prompt = np.random.default_rng(1).integers(model["vocabulary"], size=tokens).tolist()
    settings = {"kind": "decode", "prompt": prompt, "norm": "pre", "activation": "gelu", "dropout": 0, **model}
    return settings, model["layers"] * block + model["vocabulary"] * width, 2 * model["layers"] * keys


def decode(name: str, context: int) -> Case:
    settings, weights, cached = pretrained_shape(name, context)
    numbers = weights + context * cached
    forms = ["attnpos", "transformers"]
    settings["new_tokens"] = 8
    return Case(f"{name} after {context} tokens", settings, forms, {"logits": 1e-4}, 2 * numbers, 4 * numbers)


def score(tokens: int) -> Case:
    settings, weights, _ = pretrained_shape("smollm2", tokens)
    flop = 2 * tokens * (weights + settings["layers"] * settings["width"] * tokens)
    return Case(f"smollm2 scoring {tokens} tokens", settings, ["attnpos", "transformers"], {"loss": 1e-5}, flop)


def scaling() -> list[Case]:
    def on_threads(case: Case, peer: str) -> Case:
        return replace(case, name=f"threads: {case.name}", forms=["attnpos@2", "attnpos@1", f"{peer}@2", f"{peer}@1"])

    shapes = [(8, 4, 512, 64), (80, 4, 512, 64), (1, 4, 512, 64), (1, 4, 5120, 64)]
    return [
        on_threads(attention("cope", (8, 4, 512, 64), 64), "torch_sdpa"),
        on_threads(attention("cope", (1, 1, 4096, 64), 64), "torch_sdpa"),
        on_threads(counting("quick"), "torch_eager"),
        on_threads(counting("paper"), "torch_eager"),
        on_threads(vit("quick", "decay"), "torch_eager"),
        *(replace(attention("cope", shape, 64), forms=["attnpos", "torch_sdpa"]) for shape in shapes),
    ]


USUAL = (8, 4, 512, 64)
SUITES = {
    "attention": [
        attention("cope", USUAL, 64),
        attention("cope", USUAL, 513),
        attention("cope", (1, 4, 2048, 64), 64),
        attention("cope", (32, 4, 128, 16), 16),
        attention("cope", USUAL, 64, closed=True),
        attention("soft-cap", USUAL),
        attention("stick-breaking", USUAL),
        *(
            attention(name, USUAL, causal=causal)
            for causal in (True, False)
            for name in ("none", "rope", "alibi", "t5")
        ),
    ],
    "training": [
        counting("quick"),
        counting("paper"),
        *(vit(preset, function) for preset in ("quick", "paper") for function in ("general", "decay", "ratio")),
        distilgpt2(),
    ],
    "gpu": [attention("cope", USUAL, 64), on_tensor_cores((8, 16, 2048, 64))],
    "decode": [
        *(decode(name, context) for name in ("gpt2", "smollm2") for context in (128, 1000)),
        score(1024),
        score(4096),
    ],
    "scaling": scaling(),
}
