#pragma once

#include <optional>
#include <string>

#include "attnpos/io/json_file.hpp"
#include "attnpos/models/decoder.hpp"

// The config.json of a Hugging Face GPT-2 folder.
namespace attnpos::io {

struct Gpt2Config {
  DecoderOptions decoder;
  Index positions = 1024;
  std::optional<Index> end_token = {};
};

namespace detail {

/// An absent field has the default that transformers gives it.
inline Gpt2Config parse_gpt2_config(const nlohmann::json& json) {
  const auto field = [&](const char* name, const nlohmann::json& otherwise) {
    return json.contains(name) && !json[name].is_null() ? json[name] : otherwise;
  };
  const auto size = [&](const char* name, Index otherwise) {
    constexpr Index largest = 1 << 24;
    const auto value = field(name, otherwise);
    require(value.is_number_integer() && value > 0 && value <= largest, name,
            " must be a whole number from 1 to ", largest, ", got ", value);
    return value.get<Index>();
  };
  const auto only = [&](const char* name, const nlohmann::json& supported) {
    require(field(name, supported) == supported, name, " is ", field(name, supported), ", but only ",
            supported, " is supported");
  };
  only("model_type", "gpt2");
  only("layer_norm_epsilon", 1e-5);
  only("scale_attn_by_inverse_layer_idx", false);
  only("add_cross_attention", false);
  const auto activation = field("activation_function", "gelu_new");
  if (activation != "relu" && activation != "gelu_pytorch_tanh" && activation != "gelu_fast")
    only("activation_function", "gelu_new");

  Gpt2Config config{{.vocabulary = size("vocab_size", 50257),
                     .width = size("n_embd", 768),
                     .layers = size("n_layer", 12),
                     .heads = size("n_head", 12),
                     .mlp_width = size("n_inner", 4 * size("n_embd", 768)),
                     .activation = activation == "relu" ? Activation::relu : Activation::gelu,
                     .tied_embeddings = field("tie_word_embeddings", true).get<bool>(),
                     .dropout = field("resid_pdrop", 0.1).get<double>(),
                     .attention_dropout = field("attn_pdrop", 0.1).get<double>()},
                    size("n_positions", 1024)};
  if (!field("scale_attn_weights", true).get<bool>()) config.decoder.score_scale = 1;
  if (const auto end = field("eos_token_id", nullptr); end.is_number_integer())
    config.end_token = end.get<Index>();
  return config;
}

inline nlohmann::json gpt2_config_json(const Gpt2Config& config) {
  const DecoderOptions& o = config.decoder;
  require(o.norm == Norm::pre && o.window == 0 && (o.kv_heads == 0 || o.kv_heads == o.heads) &&
              o.score_scale.value_or(1) == 1,
          "a GPT-2 folder cannot describe post-norm, a window, grouped heads or a score scale other than 1; "
          "use io::save");
  const Index end_token = config.end_token.value_or(o.vocabulary - 1);
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"vocab_size", o.vocabulary},
          {"n_positions", config.positions},
          {"n_embd", o.width},
          {"n_layer", o.layers},
          {"n_head", o.heads},
          {"n_inner", o.mlp_width > 0 ? o.mlp_width : 4 * o.width},
          {"activation_function", o.activation == Activation::relu ? "relu" : "gelu_new"},
          {"layer_norm_epsilon", 1e-5},
          {"scale_attn_weights", !o.score_scale},
          {"tie_word_embeddings", o.tied_embeddings},
          {"embd_pdrop", o.dropout},
          {"resid_pdrop", o.dropout},
          {"attn_pdrop", o.attention_dropout},
          {"bos_token_id", end_token},
          {"eos_token_id", end_token}};
}

}  // namespace detail

inline Gpt2Config read_gpt2_config(const std::filesystem::path& folder) {
  return detail::read_json_object(folder / "config.json", detail::parse_gpt2_config);
}

}  // namespace attnpos::io
