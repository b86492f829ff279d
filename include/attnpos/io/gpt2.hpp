#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "attnpos/encodings/learned.hpp"
#include "attnpos/io/gpt2_config.hpp"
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
  const std::string_view block = "block.";
  const std::size_t begin = name.starts_with(block) ? name.find('.', block.size()) + 1 : 0;
  const std::size_t end = name.rfind('.');
  const auto found = modules.find(name.substr(begin, end - begin));
  if (found == modules.end()) return {};
  Gpt2Place place = found->second;
  place.tensor = (begin > 0 ? "h." + name.substr(block.size(), begin - block.size()) : "") + place.tensor +
                 name.substr(end);
  return place;
}

inline std::string stored_name(const WeightFiles& files, const std::string& tensor) {
  if (files.contains("transformer." + tensor)) return "transformer." + tensor;
  // Tied weights may be stored under either name.
  return tensor == "wte.weight" && !files.contains(tensor) && files.contains("lm_head.weight")
             ? "lm_head.weight"
             : tensor;
}

/// transformers ties the output to the embeddings only if no other is stored.
inline bool has_own_head(WeightFiles& files) {
  const std::string head = "lm_head.weight";
  const std::string embeddings = stored_name(files, "wte.weight");
  return files.contains(head) && embeddings != head &&
         files.file_with(head).values<float>(head) != files.file_with(embeddings).values<float>(embeddings);
}

template <class Scalar>
std::vector<Scalar> read_gpt2_parameter(WeightFiles& files, const std::string& name, Shape shape, bool tied) {
  const auto place = gpt2_place(name);
  if (!place) return {};
  const std::string tensor = stored_name(files, place->tensor);
  require(tied || place->tensor != "wte.weight" || tensor != "lm_head.weight",
          "tie_word_embeddings is false, but the folder has no tensor named wte.weight");
  SafetensorsReader& file = files.file_with(tensor);
  require(file.shape(tensor) == place->stored_shape(shape), file.path().string(), ": ", tensor, " is ",
          nlohmann::json(file.shape(tensor)), ", but the configuration asks for ",
          nlohmann::json(place->stored_shape(shape)));
  std::vector<Scalar> stored = file.values<Scalar>(tensor);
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
  detail::WeightFiles files(folder);
  options.tied_embeddings = options.tied_embeddings && !detail::has_own_head(files);
  return Decoder<Encoding, Backend>(options, encoding, [&](const std::string& name, Shape shape) {
    return detail::read_gpt2_parameter<typename Backend::Scalar>(files, name, shape, options.tied_embeddings);
  });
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
  if constexpr (std::is_same_v<Encoding, LearnedAbsolute>) encoding.positions = config.positions;
  return load_gpt2<Encoding, Backend>(folder, encoding, config.decoder);
}

/// Writes a folder that transformers loads, in F32. The end token is by default that of the folder that
/// the model came from, or else the last, as in GPT-2.
template <class Backend>
void save_gpt2(const std::filesystem::path& folder, const Decoder<LearnedAbsolute, Backend>& model,
               std::optional<Index> end_token = {}) {
  const Index positions = model.parameters().at("learned.table").shape().rows;
  const auto config = detail::gpt2_config_json({model.options(), positions, end_token});
  std::map<std::string, detail::StoredArray<float>> arrays;
  for (const auto& [name, parameter] : model.parameters()) {
    const auto place = detail::gpt2_place(name);
    require(place.has_value(), "GPT-2 has no place for the parameter ", name, "; use io::save");
    const Shape shape = parameter.shape();
    auto& array = arrays[(place->tensor == "lm_head.weight" ? "" : "transformer.") + place->tensor];
    array.shape = place->stored_shape(shape);
    array.values.resize(static_cast<std::size_t>(shape.rows * shape.cols * place->parts));
    const auto values = parameter.value().to_vector();
    for (Index r = 0; r < shape.rows; ++r)
      std::copy_n(values.begin() + r * shape.cols, shape.cols,
                  array.values.begin() + place->offset(shape, r));
  }
  std::filesystem::create_directories(folder);
  detail::write_arrays(folder / "model.safetensors", arrays, {{"format", "pt"}});
  write_atomically(folder / "config.json", {config.dump(2), "\n"});
  if (!std::filesystem::exists(folder / "generation_config.json")) return;
  // It would override the end token just written.
  auto generation = detail::read_json_object(folder / "generation_config.json",
                                             [](const nlohmann::json& json) { return json; });
  generation["eos_token_id"] = config["eos_token_id"];
  write_atomically(folder / "generation_config.json", {generation.dump(2), "\n"});
}

}  // namespace attnpos::io
