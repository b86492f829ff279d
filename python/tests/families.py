"""Tries attnpos.transformers on a tiny model of each text and vision family, or of those that are named.

Each is compared with eager attention, unpadded and padded on each side. Then some of its layers get encodings, and it
is saved and opened again. The status is 1 if any family is wrong, or fails with an error that is not our refusal.
"""

import contextlib
import multiprocessing
import sys
import tempfile
import traceback
import warnings
from collections import Counter

import attnpos.transformers
import tiny_models
import torch
import transformers
from attnpos import nn
from tiny_models import TOKENS
from torch.utils._pytree import tree_leaves

FINE = ("right", "right, but gives no unrotated queries", "refused", "has no attention for us", "not built")
FINE += ("neither text nor vision",)
REAL = 8
PADDINGS = {"right": [1] * REAL + [0] * (TOKENS - REAL), "left": [0] * (TOKENS - REAL) + [1] * REAL}


def real_tokens(x, mask):
    if x.shape[:2] == (2, TOKENS + 1) and not mask[1, 0]:  # a class token lies on one side or the other
        return x[:, -REAL:]
    return x[mask.bool()] if x.shape[:2] == mask.shape else x


def outputs(model, inputs, mask=None):
    """All its results in one row, without the padding."""
    torch.manual_seed(0)
    with torch.no_grad():
        result = model(**inputs, **{} if mask is None else {"attention_mask": mask})
    result = [x for name, x in result.items() if "attentions" not in name] if isinstance(result, dict) else result
    found = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_floating_point()]
    if mask is not None:  # a pooler may read the padding
        found = [real_tokens(x, mask) for x in found if x.dim() > 2] or found
    return torch.cat([x.flatten() for x in found])


def gap(ours, wanted):
    return float((ours - wanted).norm() / wanted.norm()) if ours.shape == wanted.shape else torch.inf


def same(ours, wanted, what):
    assert gap(ours, wanted) < 1e-3, f"{what}: off by {gap(ours, wanted):.2g}"


def eager_model(family):
    for form in tiny_models.FORMS:
        try:
            model = tiny_models.build(family, "eager", form)
            if not tiny_models.is_text_or_vision(model):
                return None, None, None
            inputs = tiny_models.inputs_of(model, form)
            assert outputs(model, inputs).isfinite().all() and outputs(model, inputs).norm() > 0
            return model, inputs, form
        except Exception as error:
            failure = error
    raise failure


def compare(family, form, model, eager, inputs):
    masks = {f"padded on the {side}": torch.tensor([[1] * TOKENS, row]) for side, row in PADDINGS.items()}
    for what, mask in ({"unpadded": None} | (masks if "input_ids" in inputs else {})).items():
        try:
            wanted = outputs(eager, inputs, mask)
        except Exception:  # the family takes no mask
            continue
        ours = outputs(model, inputs, mask)
        # A deep model may blow rounding up. And what eager attention gives a query that sees nothing is arbitrary, but
        # a recurrent layer carries it on. PyTorch's fused attention in double has neither fault.
        if not gap(ours, wanted) < 1e-3 and eager._supports_sdpa and "input_ids" in inputs:
            ours, wanted = (
                outputs(tiny_models.build(family, x, form).double(), inputs, mask) for x in ("attnpos", "sdpa")
            )
        same(ours, wanted, what)


class Probe(torch.nn.Module):
    """An encoding that changes nothing, and keeps the queries that it is given."""

    def __init__(self, rotated):
        super().__init__()
        self.rotated, self.queries = rotated, None

    def forward(self, q):
        self.queries = q
        return nn.alibi(attnpos.per_head(torch.zeros(1)))


def attending_layers(model, inputs):
    """Those that call us for self-attention, in their order, each with its queries' shape."""
    called, ours = {}, transformers.AttentionInterface()["attnpos"]

    def noting(layer, query, key, *rest, **options):
        if key.shape[2] == query.shape[2] > 1:
            called.setdefault(layer, query.shape)
        return ours(layer, query, key, *rest, **options)

    transformers.AttentionInterface.register("attnpos", noting)
    try:
        outputs(model, inputs)
    finally:
        transformers.AttentionInterface.register("attnpos", ours)
    return called


def gives_unrotated_queries(model, inputs, layers):
    """If one token is repeated, a first layer's queries differ by their rotation alone, which keeps their length."""
    for layer in layers:
        layer.position_encoding = [Probe(rotated=False), Probe(rotated=True)]
    try:
        outputs(model, {name: x if name == "grid_thw" else torch.full_like(x, 5) for name, x in inputs.items()})
        for plain, rotated in (layer.position_encoding for layer in layers):
            last = [x.queries[:, :, -3:] for x in (plain, rotated)]
            if gap(last[1].norm(dim=3).roll(1, 2), last[1].norm(dim=3)) < 1e-5:
                same(last[0].roll(1, 2), last[0], "the queries of one token at different positions")
    except ValueError as error:
        if "before their rotation" not in str(error):
            raise
        return False
    finally:
        for layer in layers:
            layer.position_encoding = None
    return True


def check_encodings(model, inputs, layers, rotated):
    before = outputs(model, inputs)
    for layer, shape in list(layers.items())[::2]:
        table = nn.Relative(shape[3], 5, causal=False, rotated=rotated)
        table.table.data.normal_(std=3)
        layer.position_encoding = [table, nn.ALiBi(shape[1])]
    after = outputs(model, inputs)
    assert gap(after, before) > 0, "the encodings have no effect"
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        opened = outputs(attnpos.transformers.load(folder, type(model)), inputs)
    assert gap(opened, after) < min(1e-3, gap(after, before) / 10), f"saved and opened: off by {gap(opened, after):.2g}"


def survives_saving(model, inputs):
    with contextlib.suppress(Exception), tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        again = type(model).from_pretrained(folder, attn_implementation="eager")
        return gap(outputs(again, inputs), outputs(model, inputs)) < 1e-3
    return False


def check(family):
    try:
        eager, inputs, form = eager_model(family)
    except Exception as error:
        return "not built", repr(error)
    if eager is None:
        return "neither text nor vision", ""
    model = tiny_models.build(family, "attnpos", form)
    compare(family, form, model, eager, inputs)
    if not (layers := attending_layers(model, inputs)):
        return "has no attention for us", ""
    unrotated = gives_unrotated_queries(model, inputs, layers)
    if not survives_saving(eager, inputs):
        return "not built", "transformers cannot save and open it by itself"
    check_encodings(model, inputs, layers, rotated=not unrotated)
    return FINE[0 if unrotated else 1], ""


def verdict(family):
    try:
        return check(family)
    except AssertionError as error:
        return "WRONG", str(error)
    except Exception as error:
        ours = "/attnpos/transformers/" in traceback.extract_tb(error.__traceback__)[-1].filename
        return ("refused", str(error)) if ours and isinstance(error, ValueError) else ("FAILS", repr(error))


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    families, counts = sys.argv[1:] or tiny_models.FAMILIES, Counter()
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=20) as pool:
        for family, (result, why) in zip(families, pool.imap(verdict, families), strict=True):
            counts[result] += 1
            print(f"{family}: {result}" + (f" ({' '.join(why.split())[:200]})" if why else ""), flush=True)
    print(f"\ntransformers {transformers.__version__}:", ", ".join(f"{n} {what}" for what, n in counts.most_common()))
    sys.exit(any(result not in FINE for result in counts))


if __name__ == "__main__":
    main()
