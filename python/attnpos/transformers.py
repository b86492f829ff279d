"""Importing this registers `attn_implementation="attnpos"`. A layer's `position_encoding` then gives its term."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import Tensor

from attnpos import nn
from attnpos.functional import attend
from attnpos.options import Options

ATTRIBUTE = "position_encoding"
RECORD = "attnpos_encodings"  # in a model's config: each layer's encoding, so that a saved model knows them
REFUSED = (
    "position_bias",
    "attention_bias",
    "attn_bias",
    "bias",
    "alibi",
    "head_mask",
    "indices",
    "block_indices",
    "output_attentions",
)


@dataclass
class Mask:
    """What a model's mask function says, without a number for each pair."""

    causal: bool | None = None  # None: the layer knows
    window: int | None = None
    keys: int | None = None  # in use, of a cache with room to spare
    key_mask: Tensor | None = None
    starts: Tensor | None = None  # [batch, tokens]: true where a packed sequence begins
    ndim = 4  # with a static cache, generate() makes the mask and hands it to the model as a finished one

    def contiguous(self) -> "Mask":
        return self


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Tensor],
    q_offset: int = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | Mask | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    **_: Any,
) -> Mask:
    """Reads the mask's form at a few keys for each query, and refuses what the kernel's masks cannot say."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    if use_vmap:
        raise ValueError("attnpos cannot take a model's own or_mask_function or and_mask_function")
    q_offset, kv_offset = int(q_offset), int(kv_offset)
    batch, i = torch.arange(batch_size, device=device)[:, None], torch.arange(q_length, device=device) + q_offset
    end = kv_offset + kv_length

    def sees(j: Tensor) -> Tensor:
        inside = (j >= kv_offset) & (j < end)
        return inside & mask_function(batch, 0, i, j.clamp(kv_offset, end - 1)).expand(batch_size, q_length)

    if mask_function is transformers.masking_utils.bidirectional_mask_function:
        mask = Mask(causal=False)
    else:
        causal = not sees(i + 1).any()
        starts = ~sees(i - 1) & (i > kv_offset)
        window = None if local_size is None else local_size + (not causal)
        first = (
            torch.where(starts, i, kv_offset).cummax(1).values.maximum(i - (window or end + q_offset + q_length) + 1)
        )
        packed = bool(starts.any())
        ahead = (i + (window or 1) - 1).clamp(max=end - 1) if window else torch.full_like(i, end - 1)
        later_fit = causal or (not packed and sees(ahead).all() and not sees(ahead + 1).any())
        if not (sees(first).all() and later_fit) or sees(first - 1).any() or (packed and q_length != kv_length):
            raise ValueError(
                "attnpos takes causal, full and sliding masks and packed sequences, but this model has another mask"
            )
        # One query cannot tell a causal mask from a full one.
        mask = Mask(
            causal if q_length > 1 else None,
            window,
            q_offset + q_length - kv_offset if causal else None,
            starts=starts if packed else None,
        )
    if attention_mask is not None:
        real = attention_mask[:, kv_offset : kv_offset + (mask.keys or kv_length)].bool()
        mask.key_mask = None if real.all() else real
    return mask


def packed_starts(mask: Mask, query: Tensor, key: Tensor, given: dict[str, Any]) -> Tensor | None:
    """As FlashAttention's integration finds them, if the mask has none."""
    positions, offsets = given.get("position_ids"), given.get("cu_seq_lens_q")
    if mask.starts is not None or query.shape[2] != key.shape[2]:
        return mask.starts
    if offsets is not None:
        return torch.isin(torch.arange(query.shape[0] * query.shape[2], device=query.device), offsets).view(
            query.shape[0], -1
        )
    if positions is None or positions.dim() != 2 or positions.shape[1] != query.shape[2] or mask.key_mask is not None:
        return None
    starts: Tensor = (positions.diff(dim=1, prepend=positions[:, :1]) < 0).expand(query.shape[0], -1)
    return starts if starts.any() else None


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
    for name in REFUSED:
        if given.get(name) is not None and given[name] is not False:
            raise ValueError(f"attnpos cannot take {name}, which {type(module).__name__} passes")
    if isinstance(attention_mask, Tensor):
        raise ValueError(
            f"attnpos cannot take a dense attention_mask of {list(attention_mask.shape)}; give one of [batch, tokens]"
        )
    mask = attention_mask or Mask(window=given.get("sliding_window"))
    layer_causal = given["is_causal"] if given.get("is_causal") is not None else getattr(module, "is_causal", True)
    causal = bool(layer_causal if mask.causal is None else mask.causal)
    key, value = key[:, :, : mask.keys], value[:, :, : mask.keys]
    options = Options(causal, causal, mask.window, scaling, dropout, mask.key_mask, sink=given.get("s_aux"))

    batch, tokens = query.shape[0], query.shape[2]
    if (starts := packed_starts(mask, query, key, given)) is not None:
        first = torch.arange(tokens, device=query.device) == 0
        offsets = torch.cat([(starts | first).flatten(), first[:1]]).nonzero()[:, 0]
        query, key, value = (x.transpose(0, 1).flatten(1, 2)[None] for x in (query, key, value))
        options = replace(
            options, cu_seqlens=offsets, key_mask=None if mask.key_mask is None else mask.key_mask.reshape(1, -1)
        )

    encoding = encoding_of(module)
    terms = [] if encoding is None else [encoding(query)]
    if given.get("softcap"):
        terms.append(nn.soft_cap(given["softcap"]))
    output = attend(query, key, value, terms, options).transpose(1, 2)
    return output.reshape(batch, tokens, *output.shape[2:]).contiguous(), None


def layer_key(module: Any) -> str:
    return f"{type(module).__name__} {getattr(module, 'layer_idx', '')}"


def recorded(module: Any) -> Any:
    return getattr(getattr(module, "config", None), RECORD, {}).get(layer_key(module))


def record(module: Any, name: str, encoding: Any) -> None:
    """Runs whenever a module gains a child."""
    if name != ATTRIBUTE or not isinstance(getattr(module, "config", None), transformers.PretrainedConfig):
        return
    if isinstance(encoding, nn.Forgetting):
        raise ValueError("Forgetting reads the layer's input, which transformers' attention interface does not pass")
    known = {key: entry for key, entry in getattr(module.config, RECORD, {}).items() if key != layer_key(module)}
    if encoding is not None:
        known[layer_key(module)] = {"type": type(encoding).__name__, "settings": getattr(encoding, "settings", {})}
    setattr(module.config, RECORD, known)


def encoding_of(module: Any) -> Any:
    if not hasattr(module, ATTRIBUTE) and (entry := recorded(module)):
        raise ValueError(
            f"{layer_key(module)} was saved with {entry['type']}, which from_pretrained drops. Use "
            f"attnpos.transformers.load(folder), or set its {ATTRIBUTE} to None to run without"
        )
    encoding = getattr(module, ATTRIBUTE, None)
    if isinstance(encoding, torch.nn.Module) and not recorded(module):
        record(module, ATTRIBUTE, encoding)
    return encoding


def load(
    folder: str | Path,
    model_class: Any = transformers.AutoModelForCausalLM,
    types: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """`from_pretrained` of a local folder, with the encodings that it was saved with.

    `types` gives your own modules by class name. Each is called with its saved `settings`, or with nothing.
    """
    index = Path(folder) / "model.safetensors.index.json"
    files = set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    stored: dict[str, Tensor] = {}
    for file in files:
        with safetensors.safe_open(Path(folder) / file, "pt") as tensors:
            stored |= {name: tensors.get_tensor(name) for name in tensors.keys() if f".{ATTRIBUTE}." in name}  # noqa: SIM118

    model = model_class.from_pretrained(folder, **{"attn_implementation": "attnpos", **options})
    for path, module in list(model.named_modules()):
        if not (entry := recorded(module)):
            continue
        make = (types or {}).get(entry["type"]) or {kind.__name__: kind for kind in nn.Encoding.__subclasses__()}.get(
            entry["type"]
        )
        if make is None:
            raise ValueError(
                f"{path} was saved with {entry['type']}, which is not in attnpos.nn; give its class in `types`"
            )
        encoding, prefix = make(**entry["settings"]), f"{path}.{ATTRIBUTE}."
        own = [name for name in stored if name.startswith(prefix)]
        encoding.load_state_dict({name.removeprefix(prefix): stored.pop(name) for name in own}, assign=True)
        setattr(module, ATTRIBUTE, encoding.to(next(module.parameters()).device).train(module.training))
    if stored:
        raise ValueError(f"{folder} holds {next(iter(stored))}, but {type(model).__name__} has no layer that takes it")
    return model


transformers.AttentionInterface.register("attnpos", attention_forward)
transformers.AttentionMaskInterface.register("attnpos", describe_mask)
torch.nn.modules.module.register_module_module_registration_hook(record)
