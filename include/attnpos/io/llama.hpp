#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "attnpos/io/llama_config.hpp"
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

/// Moves the pair (2k, 2k + 1) of each head to (k, k + head_size / 2), which changes no score.
inline std::vector<float> pairs_as_halves(const std::vector<float>& values, Index head_size) {
  std::vector<float> moved(values.size());
  for (Index n = 0; n < std::ssize(values); ++n) {
    const Index channel = n % head_size;
    moved[n - channel + channel / 2 + channel % 2 * (head_size / 2)] = values[n];
  }
  return moved;
}

}  // namespace detail

/// The folder's weights in a decoder with `options`, which may differ from the folder's in dropout, seed,
/// window, or by having fewer layers. An encoding's parameters get their usual first values.
template <class Encoding, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_llama(const std::filesystem::path& folder, const Encoding& encoding,
                                      DecoderOptions options) {
  using Values = std::vector<typename Backend::Scalar>;
  detail::WeightFiles files(folder, "model.", "embed_tokens.weight");
  options.tied_embeddings = files.ties_output(options.tied_embeddings);
  return Decoder<Encoding, Backend>(options, encoding, [&](const std::string& name, Shape shape) -> Values {
    const auto place = detail::llama_place(name);
    if (!place) return {};
    Values stored = files.read<typename Backend::Scalar>(place->tensor, place->stored_shape(shape));
    if (place->is_transposed()) return detail::transposed(stored, {shape.cols, shape.rows});
    return stored;
  });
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
  const nlohmann::json config = detail::llama_config_json({model.options(), detail::rope_in(settings)});
  const bool interleaved = settings.at("rope.pairing").text == "interleaved";
  std::map<std::string, detail::StoredArray<float>> arrays;
  for (const auto& [name, parameter] : model.parameters()) {
    const auto place = detail::llama_place(name);
    if (!place) throw_error("Llama has no place for the parameter ", name, "; use io::save");
    const auto exact = parameter.value().to_vector();
    std::vector<float> values(exact.begin(), exact.end());
    const std::string module = detail::ParameterName(name).module;
    if (interleaved && (module == "query" || module == "key"))
      values = detail::pairs_as_halves(values, config["head_dim"]);
    if (place->is_transposed()) values = detail::transposed(values, parameter.shape());
    arrays[(place->tensor == detail::head_tensor ? "" : "model.") + place->tensor] = {
        place->stored_shape(parameter.shape()), std::move(values)};
  }
  detail::write_model_folder(folder, arrays, config);
}

}  // namespace attnpos::io
