#pragma once

#include <filesystem>
#include <string>

#include "attnpos/io/gpt2.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "support/backend.hpp"
#include "support/downloads.hpp"
#include "support/model_fingerprint.hpp"

namespace attnpos::examples {

using Embeddings = RowMajorMatrix<float>;

/// The GPT-2 that --model names. With no name it is a tiny, untrained one that reads bytes.
class BaseModel {
 public:
  explicit BaseModel(const std::string& name)
      : folder_(name.empty() ? std::filesystem::path() : model_folder(name, ModelParts::descriptions)),
        tokenizer_(name.empty() ? io::Tokenizer::bytes() : io::Tokenizer(folder_)),
        config_(name.empty() ? io::Gpt2Config{{.vocabulary = 256,
                                               .width = 16,
                                               .layers = 2,
                                               .heads = 2,
                                               .trained_length = 128}}
                             : io::read_gpt2_config(folder_)) {
    require(tokenizer_.size() <= config_.decoder.vocabulary, "--model: the tokenizer has ", tokenizer_.size(),
            " tokens, but the model only ", config_.decoder.vocabulary);
    if (!name.empty()) folder_ = model_folder(name, ModelParts::weights);
  }

  const io::Tokenizer& tokenizer() const { return tokenizer_; }
  std::string fingerprint() const { return model_fingerprint(folder_); }
  const io::Gpt2Config& config() const { return config_; }

  Decoder<LearnedAbsolute, Backend> load() const {
    if (!folder_.empty()) return io::load_gpt2<LearnedAbsolute, Backend>(folder_);
    return Decoder<LearnedAbsolute, Backend>(config_.decoder, {config_.decoder.trained_length});
  }

  Embeddings embeddings() const { return load().parameters().at("embedding.weight").value().to_matrix(); }

 private:
  std::filesystem::path folder_;
  io::Tokenizer tokenizer_;
  io::Gpt2Config config_;
};

}  // namespace attnpos::examples
