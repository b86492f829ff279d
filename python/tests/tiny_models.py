"""Builds a tiny model of any of transformers' families, and inputs for it."""

import dataclasses
import inspect
from typing import NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

WIDTH, HEADS, HEAD_SIZE, TOKENS, IMAGE = 64, 4, 16, 12, 32
SIZES = {
    WIDTH: "hidden_size d_model n_embd embed_dim dim hidden_dim embedding_size emb_dim embedding_dim projection_dim "
    "intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size mlp_dim pooler_hidden_size "
    "word_embed_proj_dim moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size d_inner "
    "intermediate_size_mlp dense_intermediate_size expert_ffn_hidden_size lru_width out_hidden_size mamba_d_ssm "
    "input_embedding_size output_embedding_size vision_output_dim text_embed_dim cross_attention_hidden_size",
    HEADS: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads "
    "attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads "
    "num_decoder_attention_heads num_encoder_attention_heads mamba_n_heads mamba_num_heads swa_num_attention_heads "
    "num_hidden_layers n_layer n_layers num_layers depth",
    6: "sliding_window local_attention",
    HEAD_SIZE: "head_dim d_kv d_head v_head_dim kv_lora_rank q_lora_rank kv_channels linear_key_head_dim qk_head_dim "
    "linear_value_head_dim global_head_dim attention_head_dim mamba_d_state hidden_size_per_layer_input swa_head_dim",
    8: "attention_chunk_size qk_rope_head_dim qk_nope_head_dim rotary_dim patch_size mamba_chunk_size",
    2: "num_key_value_heads num_kv_heads encoder_layers decoder_layers num_decoder_layers num_encoder_layers "
    "num_experts_per_tok moe_topk moe_k swa_num_key_value_heads",
    1: "n_shared_experts n_group topk_group first_k_dense_replace n_groups",
    0: "num_kv_shared_layers",
    IMAGE: "image_size",
    100: "vocab_size vocab_size_per_layer_input entity_vocab_size",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
PIXELS = ("pixel_values", "pixel_values_videos")
FAMILIES = sorted({*modeling_auto.MODEL_MAPPING_NAMES, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES})
# Some families leave these to their checkpoints.
IF_ABSENT = {"head_dim", "num_key_value_heads", "vocab_size", "sliding_window"}
IF_ABSENT |= {"num_experts_per_tok", "n_routed_experts", "n_shared_experts"}
# Others would have their first attention in a later layer.
HYBRID = {"attn_layer_indices": [1, 3], "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_head": 32}
BY_STAGE = {"depths": 2, "num_heads": HEADS, "num_attention_heads": HEADS, "hidden_sizes": WIDTH}


class Form(NamedTuple):
    """One way to make a family small. Each family takes the first that runs."""

    grouped: bool = True  # fewer heads of keys
    with_images: bool = False  # beside the text
    fills: bool = False  # the sizes that are None
    keeps: tuple[str, ...] = ()  # these settings


FORMS = [Form(), Form(with_images=True), Form(grouped=False, fills=True)]
FORMS += [Form(False, True, keeps=("num_hidden_layers", "num_layers", "n_layers", "depth", "image_size", "patch_size"))]


def small_settings(config, form):
    settings = {}
    for name in (field.name for field in dataclasses.fields(config) if field.name not in form.keeps):
        value = vars(config).get(name)
        is_size = (type(value) is int and value > 0) or (value is None and form.fills and name in IF_ABSENT)
        if isinstance(value, transformers.PretrainedConfig):
            settings[name] = {"model_type": value.model_type, **small_settings(value, form)}
        elif name in HYBRID:
            settings[name] = HYBRID[name]
        elif name in BY_STAGE and isinstance(value, (list, tuple)):
            settings[name] = [BY_STAGE[name]] * len(value)
        elif name in SMALL and is_size:
            ungrouped = name.endswith(("key_value_heads", "kv_heads")) and not form.grouped
            settings[name] = HEADS if ungrouped else SMALL[name]
        elif name.endswith(("token_id", "token_index")) and type(value) is int and value > 2:
            settings[name] = 99 if "image" in name or "video" in name else 2
        elif name == "rope_parameters" and "mrope_section" in getattr(config, "ignore_keys_at_rope_validation", ()):
            settings[name] = value | {"mrope_section": [2, 3, 3], "partial_rotary_factor": 1.0}
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
    return settings


def kind_of(family):
    in_base = family in modeling_auto.MODEL_MAPPING_NAMES
    return transformers.AutoModel if in_base else transformers.AutoModelForCausalLM


def build(family, implementation, form):
    """With the same weights at each call. They are large, so that any fault in attention shows."""
    usual = transformers.AutoConfig.for_model(family)
    config = transformers.AutoConfig.for_model(family, **small_settings(usual, form))
    with torch.device("meta"):
        count = kind_of(family).from_config(config, attn_implementation="eager").num_parameters()
    if count > 40e6:
        raise MemoryError(f"{count} parameters")
    torch.manual_seed(0)
    model = kind_of(family).from_config(config, attn_implementation=implementation, dtype=torch.float32).eval()
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def is_text_or_vision(model):
    taken = inspect.signature(model.forward).parameters
    others = ("input_features", "input_values", "audio_mel", "past_values")
    return model.main_input_name not in others and any(x in taken for x in ("input_ids", "grid_thw", *PIXELS))


def inputs_of(model, form):
    """Text, or images, or both."""
    taken, given = inspect.signature(model.forward).parameters, {}
    vision = getattr(model.config, "vision_config", None) or model.config
    channels, noise = getattr(vision, "num_channels", 3), torch.Generator().manual_seed(1)
    if "input_ids" in taken:
        given["input_ids"] = torch.arange(2 * TOKENS).view(2, TOKENS) * 7 % 47 + 3
        if "decoder_input_ids" in taken:
            given["decoder_input_ids"] = given["input_ids"][:, :7] + 1
    if "grid_thw" in taken and not given:  # the patches of two images, packed
        size = channels * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2
        given = {next(iter(taken)): torch.randn(24, size, generator=noise)}
        given["grid_thw"] = torch.tensor([[1, 4, 4], [1, 2, 4]])
    elif (pixels := next((x for x in PIXELS if x in taken), None)) and (form.with_images or not given):
        side, frames = (
            getattr(vision, "image_size", IMAGE),
            [getattr(vision, "num_frames", 2)] * (hasattr(vision, "num_frames") or pixels != PIXELS[0]),
        )
        shape = (2, *frames, channels, *([side, side] if isinstance(side, int) else side))
        given[pixels] = torch.randn(shape, generator=noise)
    return given
