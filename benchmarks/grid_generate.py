"""Races greedy generation from a left-padded batch, in a model as it loads, against transformers' `sdpa`."""

import sys
from functools import partial

import attnpos.transformers  # noqa: F401 (it registers the implementation)
import transformers
from timing import median_milliseconds, timer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32
SENTENCE = "The river rose in the night, and by morning the lower fields were under water. "
PROMPTS = [SENTENCE * repeats + "What should the farmer do first?" for repeats in (1, 3, 5, 8)]
TOLERANCE = 0.1  # of the first logits; rounding to bfloat16 in 30 layers may change the tokens themselves


def against_sdpa(rounds: int) -> dict[str, float]:
    """It gives no times if the model cannot be had."""
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
        models = {
            name: transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation=name)
            for name in ("attnpos", "sdpa")
        }
    except OSError as error:
        print(f"Skipping generate, since {MODEL} cannot be had: {error}", file=sys.stderr)
        return {}

    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    greedy = {name: partial(model.generate, **batch, do_sample=False) for name, model in models.items()}
    ours, theirs = (
        generate(max_new_tokens=2, output_logits=True, return_dict_in_generate=True).logits[0]
        for generate in greedy.values()
    )
    difference = float((ours - theirs).norm() / theirs.norm())
    if not difference < TOLERANCE:
        sys.exit(f"error: generate: our logits differ from those of sdpa by {difference:.2g}")
    length = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return median_milliseconds({name: timer(partial(generate, **length)) for name, generate in greedy.items()}, rounds)
