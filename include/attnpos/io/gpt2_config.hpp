#pragma once

#include <optional>
#include <string>

#include "attnpos/io/model_config.hpp"

// The config.json of a Hugging Face GPT-2 folder.
namespace attnpos::io {

struct Gpt2Config {
  DecoderOptions decoder;  // its `trained_length` is the number of positions
};

namespace detail {

/// An absent field has the default that transformers gives it.
inline Gpt2Config parse_gpt2_config(const nlohmann::json& json) {
  const auto size = [&](const char* own_name, Index otherwise, const char* common_name = "") {
    return size_or(json, field_of(json, common_name).is_null() ? own_name : common_name, otherwise);
  };
  require_plain_decoder(json, "gpt2");
  require(json.contains("model_type") || !json.contains("intermediate_size"),
          "it has no model_type, and its intermediate_size is not GPT-2's; if it is a Llama, add "
          "\"model_type\": \"llama\"");
  require_only(json, "scale_attn_by_inverse_layer_idx", false);
  require_only(json, "add_cross_attention", false);

  const Index width = size("n_embd", 768, "hidden_size");
  Gpt2Config config{{.vocabulary = size("vocab_size", 50257),
                     .width = width,
                     .layers = size("n_layer", 12, "num_hidden_layers"),
                     .heads = size("n_head", 12, "num_attention_heads"),
                     .mlp_width = size("n_inner", 4 * width),
                     .activation = activation_or(json, "activation_function", "gelu_new"),
                     .tied_embeddings = field_or(json, "tie_word_embeddings", true),
                     .dropout = field_or(json, "resid_pdrop", 0.1),
                     .attention_dropout = field_or(json, "attn_pdrop", 0.1),
                     .norm_epsilon = field_or(json, "layer_norm_epsilon", 1e-5),
                     .trained_length = size("n_positions", 1024, "max_position_embeddings")}};
  if (!field_or(json, "scale_attn_weights", true)) config.decoder.score_scale = 1;
  constexpr Index stock_end = 50256;
  const Indices stock = config.decoder.vocabulary > stock_end ? Indices{stock_end} : Indices{};
  parse_special_tokens(json, stock, stock, config.decoder);
  return config;
}

inline nlohmann::json gpt2_config_json(const DecoderOptions& o) {
  require(o.norm == Norm::pre && o.window == 0 && (o.kv_heads == 0 || o.kv_heads == o.heads) &&
              o.score_scale.value_or(1) == 1 && (o.head_size == 0 || o.head_size * o.heads == o.width),
          "a GPT-2 folder cannot describe post-norm, a window, grouped heads, a head size or a score scale "
          "other than 1; "
          "use io::save");
  require(!o.rms_norm && !o.gated_mlp && !o.query_key_norm && o.bias && o.mlp_bias.value_or(true) &&
              o.activation != Activation::softplus,
          "a GPT-2 folder cannot describe softplus, rms_norm, gated_mlp, query_key_norm or layers with no "
          "bias; use "
          "io::save");
  const nlohmann::json end = token_ids_json(o.end_tokens.value_or(Indices{o.vocabulary - 1}));
  const nlohmann::json begin = o.begin_token ? nlohmann::json(*o.begin_token) : o.end_tokens ? nullptr : end;
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"vocab_size", o.vocabulary},
          {"n_positions", o.trained_length},
          {"n_embd", o.width},
          {"n_layer", o.layers},
          {"n_head", o.heads},
          {"n_inner", o.mlp_width > 0 ? o.mlp_width : 4 * o.width},
          {"activation_function", activation_name(o.activation)},
          {"layer_norm_epsilon", o.norm_epsilon},
          {"scale_attn_weights", !o.score_scale},
          {"tie_word_embeddings", o.tied_embeddings},
          {"embd_pdrop", o.dropout},
          {"resid_pdrop", o.dropout},
          {"attn_pdrop", o.attention_dropout},
          {"bos_token_id", begin},
          {"eos_token_id", end}};
}

}  // namespace detail

inline Gpt2Config read_gpt2_config(const std::filesystem::path& folder) {
  Gpt2Config config = detail::read_json_object(folder / "config.json", detail::parse_gpt2_config);
  detail::read_companions(folder, config.decoder);
  return config;
}

}  // namespace attnpos::io
