#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "attnpos/encodings/learned.hpp"
#include "attnpos/io/gpt2_config.hpp"
#include "attnpos/io/model_writer.hpp"
#include "attnpos/io/weight_files.hpp"

// GPT-2 as Hugging Face folders: config.json and safetensors files. Weights are [in, out] on both sides.
namespace attnpos::io {
namespace detail {

/// Where a parameter lies in the file: `c_attn` has queries, keys and values side by side.
struct Gpt2Place {
  std::string tensor;  // without the prefix "transformer."
  Index part = 0;
  Index parts = 1;

  Indices stored_shape(Shape shape) const {
    const bool is_vector = tensor.ends_with(".bias") || tensor.find("ln_") != std::string::npos;
    return is_vector ? Indices{shape.cols * parts} : Indices{shape.rows, shape.cols * parts};
  }
  /// The place of the first number in the parameter's row `r`.
  Index offset(Shape shape, Index r) const { return (r * parts + part) * shape.cols; }
};

/// Nothing for the parameter of another encoding.
inline std::optional<Gpt2Place> gpt2_place(const std::string& name) {
  if (name == "learned.table") return Gpt2Place{"wpe.weight"};
  const std::map<std::string, Gpt2Place> modules{
      {"embedding", {"wte"}},         {"unembedding", {"lm_head"}},     {"final_norm", {"ln_f"}},
      {"attention_norm", {"ln_1"}},   {"mlp_norm", {"ln_2"}},           {"query", {"attn.c_attn", 0, 3}},
      {"key", {"attn.c_attn", 1, 3}}, {"value", {"attn.c_attn", 2, 3}}, {"output", {"attn.c_proj"}},
      {"mlp_in", {"mlp.c_fc"}},       {"mlp_out", {"mlp.c_proj"}}};
  const ParameterName parts(name);
  const auto found = modules.find(parts.module);
  if (found == modules.end()) return {};
  Gpt2Place place = found->second;
  place.tensor = (parts.block.empty() ? "" : "h." + parts.block) + place.tensor + parts.kind;
  return place;
}

template <class Scalar>
std::vector<Scalar> read_gpt2_parameter(WeightFiles& files, const std::string& name, Shape shape) {
  const auto place = gpt2_place(name);
  if (!place) return {};
  std::vector<Scalar> stored = files.read<Scalar>(place->tensor, place->stored_shape(shape));
  if (place->parts == 1) return stored;
  std::vector<Scalar> values;
  for (Index r = 0; r < shape.rows; ++r) {
    const auto row = stored.begin() + place->offset(shape, r);
    values.insert(values.end(), row, row + shape.cols);
  }
  return values;
}

}  // namespace detail

/// The folder's weights in a decoder with `options`, which may differ from the folder's in dropout, seed,
/// window, or by having fewer layers. The position table is read only for an encoding that has one; any
/// other encoding's parameters get their usual first values.
template <class Encoding, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_gpt2(const std::filesystem::path& folder, const Encoding& encoding,
                                     DecoderOptions options) {
  detail::WeightFiles files(folder, "transformer.", "wte.weight");
  options.tied_embeddings = files.ties_output(options.tied_embeddings);
  Decoder<Encoding, Backend> model(options, encoding, [&](const std::string& name, Shape shape) {
    return detail::read_gpt2_parameter<typename Backend::Scalar>(files, name, shape);
  });
  files.require_all_used([&](const std::string& name) {
    return name == "wpe.weight" || name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
           detail::in_later_layer(name, "h.", options.layers);
  });
  return model;
}

template <class Encoding, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_gpt2(const std::filesystem::path& folder, const Encoding& encoding) {
  return load_gpt2<Encoding, Backend>(folder, encoding, read_gpt2_config(folder).decoder);
}

/// By default the model as it was trained.
template <class Encoding = LearnedAbsolute, class Backend = Cpu<float>>
Decoder<Encoding, Backend> load_gpt2(const std::filesystem::path& folder) {
  const Gpt2Config config = read_gpt2_config(folder);
  Encoding encoding{};
  if constexpr (std::is_same_v<Encoding, LearnedAbsolute>) encoding.positions = config.decoder.trained_length;
  return load_gpt2<Encoding, Backend>(folder, encoding, config.decoder);
}

/// Writes a folder that transformers loads, in F32. With no `end_tokens` in the options, the last token ends
/// a text, as in GPT-2.
template <class Backend>
void save_gpt2(const std::filesystem::path& folder, const Decoder<LearnedAbsolute, Backend>& model) {
  DecoderOptions options = model.options();
  options.trained_length = model.parameters().at("learned.table").shape().rows;
  const detail::ConfigWriter config{
      detail::gpt2_config_json(options),
      [](const nlohmann::json& stored) {
        return detail::gpt2_config_json(detail::parse_gpt2_config(stored).decoder);
      },
      {{"n_layer", "num_hidden_layers"},
       {"n_positions", "max_position_embeddings"},
       {"n_head", "num_attention_heads"}}};
  std::map<std::string, detail::StoredArray<float>> arrays;
  for (const auto& [name, parameter] : model.parameters()) {
    const auto place = detail::gpt2_place(name);
    require(place.has_value(), "GPT-2 has no place for the parameter ", name, "; use io::save");
    const Shape shape = parameter.shape();
    auto& array = arrays[(place->tensor == detail::head_tensor ? "" : "transformer.") + place->tensor];
    array.shape = place->stored_shape(shape);
    array.values.resize(static_cast<std::size_t>(shape.rows * shape.cols * place->parts));
    const auto values = parameter.value().to_vector();
    for (Index r = 0; r < shape.rows; ++r)
      std::copy_n(values.begin() + r * shape.cols, shape.cols,
                  array.values.begin() + place->offset(shape, r));
  }
  detail::write_model_folder(folder, arrays, config, options.source_files);
}

}  // namespace attnpos::io
