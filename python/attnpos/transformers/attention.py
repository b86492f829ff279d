"""What a layer calls under `attn_implementation="attnpos"`."""

from typing import Any

import torch
from torch import Tensor

from attnpos import nn
from attnpos.expression import parse
from attnpos.functional import attend
from attnpos.inputs import per_key, per_query
from attnpos.options import Options
from attnpos.rules import Term
from attnpos.tracer import trace
from attnpos.transformers import records, rotation, visits
from attnpos.transformers.classes import runs_only_eagerly
from attnpos.transformers.layers import ATTRIBUTE, RECORD, encodings_of
from attnpos.transformers.masks import Mask, packed_starts

REFUSED = ["position_bias", "attention_bias", "attn_bias", "bias", "alibi", "head_mask", "indices", "block_indices"]
REFUSED += ["output_attentions"]


def usable_mask(layer: Any, attention_mask: Any, given: dict[str, Any]) -> Mask:
    name = type(layer).__name__
    for argument in REFUSED:
        if argument in given and given[argument] is not None and given[argument] is not False:
            raise ValueError(f"attnpos cannot take {argument}, which {name} passes")
    if attention_mask is None:
        return Mask(causal=False) if runs_only_eagerly(type(layer)) else Mask(window=given.get("sliding_window"))
    if not isinstance(attention_mask, Mask):
        shape = list(getattr(attention_mask, "shape", ()))
        raise ValueError(
            f"attnpos cannot take a dense attention_mask of {shape}, which {name} passes; if it is yours, give one of "
            "[batch, tokens]"
        )
    if attention_mask.lacks:
        raise ValueError(f"{name} cannot run here: {attention_mask.lacks}")
    return attention_mask


def refuse_lost_encodings(layer: Any) -> None:
    if records.names_layer(getattr(getattr(layer, "config", None), RECORD, None), layer):
        raise ValueError(
            f"{type(layer).__name__} was built from the config of a model that was saved with encodings. Open that "
            f"with attnpos.transformers.load or from_pretrained, or set a layer's {ATTRIBUTE}, if only to None"
        )


@torch.compiler.disable
def queries_for(layer: Any, encodings: list[Any], query: Tensor) -> list[Tensor]:
    """For each encoding, the queries before or after their rotation."""
    if (visit := visits.current()) is None:
        raise ValueError(f"{type(layer).__name__} has a {ATTRIBUTE}, so call the layer itself, and not its `forward`")
    visit.used_encoding = True
    as_given = [getattr(x, "rotated", False) or not getattr(x, "reads_queries", True) for x in encodings]
    plain = query if all(as_given) else rotation.unrotated(layer, query, visit.rotations)
    if plain is None:
        raise ValueError(
            f"{type(layer).__name__} does not let attnpos have its queries before their rotation; an encoding with "
            "`rotated=True` reads them after it, and then depends on absolute positions"
        )
    return [query if rotated else plain for rotated in as_given]


def refuse_offsets(layer: Any, terms: list[Term]) -> None:
    """Between two texts, a query's offsets would depend on how many queries follow it."""
    for expression in (parse(trace(term)[0]) for term in terms if isinstance(term, Term)):
        if expression.sum is not None or any(expression.lines[n].name == "offset" for n in expression.score):
            raise ValueError(
                f"{type(layer).__name__} attends to other tokens than its queries, so its {ATTRIBUTE} has no offsets "
                "to read; set it on self-attention only"
            )


def as_one_row(x: Tensor) -> Tensor:
    return x.transpose(0, 1).flatten(1, 2)[None]


def window_of_slots(query: Tensor, key: Tensor, window: int) -> Term:
    """A model's window counts padding too. The kernel's does not, so across a hole it reaches too far."""
    slots = torch.arange(key.shape[2], dtype=torch.float32, device=key.device)[None, None]
    return nn.within_slots(per_query(slots[..., key.shape[2] - query.shape[2] :]), per_key(slots), window)


def attention_forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    **given: Any,
) -> tuple[Tensor, None]:
    mask, encodings = usable_mask(module, attention_mask, given), encodings_of(module)
    if not encodings:
        refuse_lost_encodings(module)
    read = queries_for(module, encodings, query) if encodings else []
    layer_causal = given["is_causal"] if given.get("is_causal") is not None else getattr(module, "is_causal", True)
    causal = bool(layer_causal if mask.causal is None else mask.causal)
    if mask.keys is not None and mask.keys != key.shape[2]:
        key, value = key[:, :, : mask.keys], value[:, :, : mask.keys]
    options = Options(causal, False, mask.window, scaling, dropout, mask.key_mask, sink=given.get("s_aux"))

    batch, _, tokens, _ = query.shape
    if (starts := packed_starts(mask, query, key, given)) is not None:
        first = torch.arange(tokens, device=query.device) == 0
        options.cu_seqlens = torch.cat([(starts | first).flatten(), first[:1]]).nonzero()[:, 0]
        options.key_mask = None if mask.key_mask is None else mask.key_mask.reshape(1, -1)
        query, key, value, *read = map(as_one_row, (query, key, value, *read))

    terms = [window_of_slots(query, key, mask.window)] if mask.has_holes and mask.window else []
    if encodings:
        terms += [encoding(queries) for encoding, queries in zip(encodings, read, strict=True)]
        if not causal and query.shape[2] != key.shape[2]:
            refuse_offsets(module, terms)
    if given.get("softcap"):
        terms.append(nn.soft_cap(given["softcap"]))
    output = attend(query, key, value, terms, options).transpose(1, 2)
    if starts is not None:
        output = output.reshape(batch, tokens, *output.shape[2:])
    return output.contiguous(), None
