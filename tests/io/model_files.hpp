#pragma once

#include "attnpos/io/safetensors.hpp"
#include "support/compare.hpp"

namespace attnpos::testing {

/// A tiny model's two files, taken apart to be changed and written again.
struct ModelFiles : TemporaryFolder {
  struct Stored {
    Indices shape;
    std::vector<float> values;
  };

  explicit ModelFiles(const std::filesystem::path& tiny)
      : config(nlohmann::json::parse(read_bytes(tiny / "config.json"))) {
    io::SafetensorsReader file(tiny / "model.safetensors");
    for (const std::string& name : file.names()) tensors[name] = {file.shape(name), file.values<float>(name)};
  }

  template <class Number = float>
  const std::filesystem::path& written(const std::string& type = "F32") {
    nlohmann::json header;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      const std::size_t begin = data.size();
      for (const float value : tensor.values) {
        const auto number = static_cast<Number>(value);
        data.append(reinterpret_cast<const char*>(&number), sizeof number);
      }
      header[name] = {{"dtype", type}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
    }
    std::string head = header.dump();
    if (head.size() % 2 == 0) head += ' ';  // an odd length is valid
    const std::uint64_t length = head.size();
    write("model.safetensors",
          std::string(reinterpret_cast<const char*>(&length), sizeof length) + head + data);
    write("config.json", config.dump());
    return path;
  }

  nlohmann::json config;
  std::map<std::string, Stored> tensors;
};

/// Checks logits, the loss and every gradient against the folder's expected.safetensors. `save` writes the
/// model, which by then holds its gradients, into `scratch`.
template <class Model, class Save>
void check_against_reference(Model model, const std::filesystem::path& tiny,
                             const std::filesystem::path& scratch, const Save& save) {
  io::SafetensorsReader expected(tiny / "expected.safetensors");
  const Matrix ids = expected.matrix<double>("input_ids");
  TokenBatch whole;
  TokenBatch scored;
  for (Index r = 0; r < ids.rows(); ++r) {
    const Indices row(ids.row(r).begin(), ids.row(r).end());
    whole.add(row);
    scored.add_text(row);
  }
  Tape<Cpu<float>> tape;
  BOOST_TEST(relative_error(model.logits(tape, whole).to_matrix(), expected.matrix<double>("logits")) < 2e-5);
  const auto loss = model.loss(tape, scored);
  BOOST_TEST(relative_error(loss.to_matrix(), expected.matrix<double>("loss")) < 2e-5);

  tape.backward(loss);
  for (auto& [name, parameter] : model.parameters()) parameter.assign(tape.gradient(parameter).to_matrix());
  save(scratch, model);
  io::SafetensorsReader gradients(scratch / "model.safetensors");
  BOOST_TEST(gradients.names().size() == expected.names().size() - 3);
  for (const std::string& name : gradients.names()) {
    BOOST_TEST((gradients.shape(name) == expected.shape("grad." + name)), name);
    BOOST_TEST(relative_error(gradients.matrix<double>(name), expected.matrix<double>("grad." + name)) < 2e-5,
               name);
  }
}

}  // namespace attnpos::testing
