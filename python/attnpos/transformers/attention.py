"""What a layer calls under `attn_implementation="attnpos"`."""

from typing import Any

import torch
from torch import Tensor

from attnpos import nn
from attnpos.expression import parse
from attnpos.functional import attend
from attnpos.inputs import per_key, per_query
from attnpos.mods import mask_mod
from attnpos.options import Options
from attnpos.rules import Term
from attnpos.table_terms import dense_bias, dense_mask, same_document
from attnpos.tracer import trace
from attnpos.transformers import records, rotation, visits
from attnpos.transformers.classes import runs_only_eagerly
from attnpos.transformers.layers import ATTRIBUTE, RECORD, encodings_of
from attnpos.transformers.masks import Mask, from_dense, packed_documents

REFUSED = ["attention_bias", "attn_bias", "bias", "alibi", "head_mask", "indices", "block_indices", "output_attentions"]


def is_causal(layer: Any, given: dict[str, Any]) -> bool:
    return bool(given["is_causal"] if given.get("is_causal") is not None else getattr(layer, "is_causal", True))


def by_pair(layer: Any, name: str, x: Any, query: Tensor, key: Tensor) -> Tensor:
    """A dense mask or bias, with four axes. Some models leave more keys in it than they pass."""
    wanted = (*query.shape[:3], key.shape[2])
    if isinstance(x, Tensor) and x.ndim in (3, 4):
        x = (x[None] if x.ndim == 3 else x)[..., : wanted[3]]
        if all([length in (1, full) for length, full in zip(x.shape, wanted, strict=True)]):
            return x
    raise ValueError(
        f"attnpos cannot take the {name} of {list(getattr(x, 'shape', ()))} that {type(layer).__name__} passes, since "
        f"its scores are {list(wanted)}"
    )


def usable_mask(layer: Any, attention_mask: Any, query: Tensor, key: Tensor, given: dict[str, Any]) -> Mask:
    name = type(layer).__name__
    for argument in REFUSED:
        if argument in given and given[argument] is not None and given[argument] is not False:
            raise ValueError(f"attnpos cannot take {argument}, which {name} passes")
    if attention_mask is None:
        return Mask(causal=False) if runs_only_eagerly(type(layer)) else Mask(window=given.get("sliding_window"))
    if not isinstance(attention_mask, Mask):
        dense = by_pair(layer, "attention_mask", attention_mask, query, key)
        return from_dense(dense, is_causal(layer, given), query.shape[2], key.shape[2], bool(encodings_of(layer)))
    if attention_mask.lacks:
        raise ValueError(f"{name} cannot run here: {attention_mask.lacks}")
    return attention_mask


def refuse_lost_encodings(layer: Any) -> None:
    if records.names_layer(getattr(getattr(layer, "config", None), RECORD, None), layer):
        raise ValueError(
            f"{type(layer).__name__} was built from the config of a model that was saved with encodings. Open that "
            f"with attnpos.transformers.load or from_pretrained, or set a layer's {ATTRIBUTE}, if only to None"
        )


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
    for expression in (parse(trace(term).expression) for term in terms if isinstance(term, Term)):
        if expression.sum is not None or any(expression.lines[n].name in ("offset", "query") for n in expression.score):
            raise ValueError(
                f"{type(layer).__name__} attends to other tokens than its queries, so its {ATTRIBUTE} has no offsets "
                "to read; set it on self-attention only"
            )


def window_of_slots(query: Tensor, key: Tensor, window: int) -> Term:
    """A model's window counts padding too. The kernel's does not, so across a hole it reaches too far."""
    slots = torch.arange(key.shape[2], dtype=torch.float32, device=key.device)[None, None]
    return nn.within_slots(per_query(slots[..., key.shape[2] - query.shape[2] :]), per_key(slots), window)


def terms_of(mask: Mask, documents: Tensor | None, query: Tensor, key: Tensor) -> list[Term]:
    terms = [window_of_slots(query, key, mask.window)] if mask.has_holes and mask.window else []
    if documents is not None:
        terms.append(same_document(documents))
    if mask.dense is not None:
        terms.append(dense_mask(mask.dense))
    return terms if mask.function is None else [*terms, mask_mod(mask.function)]


def biases_of(layer: Any, attention_mask: Any, query: Tensor, key: Tensor, given: dict[str, Any]) -> list[Term]:
    named = {"position_bias": given.get("position_bias")}
    if isinstance(attention_mask, Tensor) and attention_mask.dtype != torch.bool:
        named["attention_mask"] = attention_mask
    return [dense_bias(by_pair(layer, name, x, query, key)) for name, x in named.items() if x is not None]


def with_sinks(output: Tensor, lse: Tensor, sinks: Tensor) -> Tensor:
    """A logit for each query, `[batch, heads, queries, 1]`, takes its share from the keys."""
    if sinks.ndim != 4:
        raise ValueError(f"attnpos takes sinks of [batch, heads, queries, 1], got {list(sinks.shape)}")
    return output * torch.sigmoid(lse[..., None] - sinks).to(output.dtype)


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
    mask, encodings = usable_mask(module, attention_mask, query, key, given), encodings_of(module)
    if not encodings:
        refuse_lost_encodings(module)
    read = queries_for(module, encodings, query) if encodings else []
    causal = is_causal(module, given) if mask.causal is None else mask.causal
    if mask.keys is not None and mask.keys != key.shape[2]:
        key, value = key[:, :, : mask.keys], value[:, :, : mask.keys]
    options = Options(causal, False, mask.window, scaling, dropout, mask.key_mask, sink=given.get("s_aux"))
    options.return_lse = (sinks := given.get("sinks")) is not None

    own = [encoding(queries) for encoding, queries in zip(encodings, read, strict=True)]
    if own and not causal and query.shape[2] != key.shape[2]:
        refuse_offsets(module, own)
    biases = biases_of(module, attention_mask, query, key, given)
    changes = [*own, nn.soft_cap(given["softcap"]), *biases] if given.get("softcap") else [*biases, *own]
    # A dense mask alone says what is seen, whatever the positions.
    documents = None if isinstance(attention_mask, Tensor) else packed_documents(mask, query, key, given)
    output = attend(query, key, value, [*terms_of(mask, documents, query, key), *changes], options)
    if sinks is not None:
        output = with_sinks(output[0], output[1], sinks)
    return output.transpose(1, 2).contiguous(), None
