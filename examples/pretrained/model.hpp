#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "attnpos/encodings/rope.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "runner/decoders.hpp"

namespace attnpos::examples {

inline constexpr const char* default_llama = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The GPT-2 or Llama that --model names. With no name it is a tiny, untrained Llama that reads bytes.
struct PretrainedModel {
  std::filesystem::path folder;
  DecoderOptions options;
  std::optional<RoPE<Halves>> rope;  // absent in GPT-2, whose table of positions ends at the trained length
  io::Tokenizer tokenizer;

  explicit PretrainedModel(const std::string& name);

  Encoding own_encoding() const;
  AnyDecoder load(const Encoding& encoding, Index window = 0, std::uint64_t seed = 0) const;
  /// With the same layers and heads, but narrow and untrained: to try an encoding in no time.
  AnyDecoder miniature(const Encoding& encoding, Index window = 0) const;
  /// For inputs of at most `tokens`.
  EncodingSizes sizes(Index tokens) const;

  /// Refuses more `tokens` than GPT-2 has positions for, and remarks on more than a Llama was trained on.
  void check_length(Index tokens, const std::string& cause) const;
};

}  // namespace attnpos::examples
