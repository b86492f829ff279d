#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "attnpos/io/llama_config.hpp"
#include "attnpos/io/model_writer.hpp"
#include "attnpos/io/weight_files.hpp"

// The Llama family as Hugging Face folders: config.json and safetensors files.
namespace attnpos::io {
namespace detail {

struct LlamaPlace {
  std::string tensor;  // without the prefix "model."

  bool is_vector() const { return tensor.ends_with(".bias") || tensor.ends_with("norm.weight"); }
  /// A projection is [out, in] in the file, and [in, out] in the model.
  bool is_transposed() const { return tensor.ends_with("_proj.weight"); }

  Indices stored_shape(Shape shape) const {
    return is_vector()       ? Indices{shape.cols}
           : is_transposed() ? Indices{shape.cols, shape.rows}
                             : Indices{shape.rows, shape.cols};
  }
};

/// Nothing for the parameter of an encoding.
inline std::optional<LlamaPlace> llama_place(const std::string& name) {
  const std::map<std::string, std::string> modules{{"embedding", "embed_tokens"},
                                                   {"unembedding", "lm_head"},
                                                   {"final_norm", "norm"},
                                                   {"attention_norm", "input_layernorm"},
                                                   {"mlp_norm", "post_attention_layernorm"},
                                                   {"query", "self_attn.q_proj"},
                                                   {"key", "self_attn.k_proj"},
                                                   {"value", "self_attn.v_proj"},
                                                   {"output", "self_attn.o_proj"},
                                                   {"mlp_gate", "mlp.gate_proj"},
                                                   {"mlp_in", "mlp.up_proj"},
                                                   {"mlp_out", "mlp.down_proj"}};
  const ParameterName parts(name);
  const auto found = modules.find(parts.module);
  if (found == modules.end()) return {};
  return LlamaPlace{(parts.block.empty() ? "" : "layers." + parts.block) + found->second + parts.kind};
}

/// `values` has `shape`, row by row. A few rows at a time stay in the cache.
template <class Scalar>
std::vector<Scalar> transposed(const std::vector<Scalar>& values, Shape shape) {
  constexpr Index band = 16;
  std::vector<Scalar> turned(values.size());
  for (Index first = 0; first < shape.rows; first += band) {
    const Index last = smaller(first + band, shape.rows);
    for (Index c = 0; c < shape.cols; ++c) {
      for (Index r = first; r < last; ++r) turned[c * shape.rows + r] = values[r * shape.cols + c];
    }
  }
  return turned;
}

/// For each channel of a head in the model, the folder's. Pair k of the folder is (k, k + size / 2), and
/// stays a pair for the first encoding that has a setting "pairing". No order of the channels changes q . k.
inline Indices folder_channels(const Settings& settings) {
  const Index size = std::stoll(settings.at("head_size").text);
  Indices channels(static_cast<std::size_t>(size));
  std::iota(channels.begin(), channels.end(), 0);
  std::vector<std::string> rotations;
  std::istringstream parts(settings.at("encoding").text);
  for (std::string part; std::getline(parts, part, '+');) {
    if (settings.contains(part + ".pairing")) rotations.push_back(part);
  }
  if (rotations.empty() || size % 2 != 0) return channels;
  const auto at_once = std::find_if(rotations.begin(), rotations.end(), [&](const std::string& part) {
    return settings.at(part + ".fades_in") == Setting(false);
  });
  const std::string& part = at_once != rotations.end() ? *at_once : rotations.front();
  const bool interleaved = settings.at(part + ".pairing").text == "interleaved";
  const auto partial = settings.find(part + ".rotary_size");
  const Index given = partial != settings.end() ? std::stoll(partial->second.text) : 0;
  const Index turning = interleaved ? 0 : (given > 0 ? given : size) / 2;  // the pairs that lie in halves
  for (Index k = 0; k < size / 2; ++k) {
    channels[k < turning ? k : 2 * k] = k;
    channels[k < turning ? k + turning : 2 * k + 1] = k + size / 2;
  }
  return channels;
}

inline bool is_rotated(const std::string& parameter) {
  const std::string module = ParameterName(parameter).module;
  return module == "query" || module == "key";
}

enum class Towards { model, folder };

/// `values` is whole heads, one after another.
template <class Scalar>
std::vector<Scalar> reordered(const std::vector<Scalar>& values, const Indices& channels, Towards towards) {
  std::vector<Scalar> moved(values.size());
  for (std::size_t head = 0; head < values.size(); head += channels.size()) {
    for (std::size_t c = 0; c < channels.size(); ++c) {
      const std::size_t theirs = head + static_cast<std::size_t>(channels[c]);
      towards == Towards::model ? moved[head + c] = values[theirs] : moved[theirs] = values[head + c];
    }
  }
  return moved;
}

}  // namespace detail

/// The folder's weights in a decoder with `options`, which may differ from the folder's in dropout, seed,
/// window, or by having fewer layers. An encoding's parameters get their usual first values, and the channels
/// of queries and keys are put in the order of its pairing.
template <class Encoding, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_llama(const std::filesystem::path& folder, const Encoding& encoding,
                                      DecoderOptions options) {
  using Values = std::vector<typename Backend::Scalar>;
  detail::WeightFiles files(folder, "model.", "embed_tokens.weight");
  options.tied_embeddings = files.ties_output(options.tied_embeddings);
  Decoder<Encoding, Backend> model(options, encoding, [&](const std::string& name, Shape shape) -> Values {
    const auto place = detail::llama_place(name);
    if (!place) return {};
    Values stored = files.read<typename Backend::Scalar>(place->tensor, place->stored_shape(shape));
    if (place->is_transposed()) return detail::transposed(stored, {shape.cols, shape.rows});
    return stored;
  });
  files.require_all_used([&](const std::string& name) {
    return name.ends_with("rotary_emb.inv_freq") || detail::in_later_layer(name, "layers.", options.layers);
  });
  const Indices channels = detail::folder_channels(model.parameters().settings());
  if (std::is_sorted(channels.begin(), channels.end())) return model;
  for (const auto& [name, parameter] : model.parameters()) {
    if (!detail::is_rotated(name)) continue;
    const Values moved = detail::reordered(parameter.value().to_vector(), channels, detail::Towards::model);
    Backend::upload(detail::revise(parameter.value()).data, moved.data(), moved.size() * sizeof(moved[0]));
  }
  return model;
}

template <class Encoding, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_llama(const std::filesystem::path& folder, const Encoding& encoding) {
  return load_llama<Encoding, Backend>(folder, encoding, read_llama_config(folder).decoder);
}

/// The model as it was trained.
template <class Backend = Cpu<float>>
Decoder<RoPE<Halves>, Backend> load_llama(const std::filesystem::path& folder) {
  const LlamaConfig config = read_llama_config(folder);
  return load_llama<RoPE<Halves>, Backend>(folder, config.rope, config.decoder);
}

/// Writes a folder that transformers loads, in F32. The encoding must be RoPE, with either pairing.
template <class Encoding, class Backend>
void save_llama(const std::filesystem::path& folder, const Decoder<Encoding, Backend>& model) {
  const Settings& settings = model.parameters().settings();
  const detail::ConfigWriter config{
      detail::llama_config_json({model.options(), detail::rope_in(settings)}),
      [](const nlohmann::json& stored) {
        return detail::llama_config_json(detail::parse_llama_config(stored));
      },
      {{"rope_theta", "rope_scaling", "rope_parameters", "partial_rotary_factor",
        "original_max_position_embeddings", "max_position_embeddings"},
       {"num_hidden_layers", "layer_types"}}};
  const Indices channels = detail::folder_channels(settings);
  std::map<std::string, detail::StoredArray<float>> arrays;
  for (const auto& [name, parameter] : model.parameters()) {
    const auto place = detail::llama_place(name);
    if (!place) throw_error("Llama has no place for the parameter ", name, "; use io::save");
    const auto exact = parameter.value().to_vector();
    std::vector<float> values(exact.begin(), exact.end());
    if (detail::is_rotated(name)) values = detail::reordered(values, channels, detail::Towards::folder);
    if (place->is_transposed()) values = detail::transposed(values, parameter.shape());
    arrays[(place->tensor == detail::head_tensor ? "" : "model.") + place->tensor] = {
        place->stored_shape(parameter.shape()), std::move(values)};
  }
  detail::write_model_folder(folder, arrays, config, model.options().source_files);
}

}  // namespace attnpos::io
