#include "pretrained/model.hpp"

#include "attnpos/io/gpt2.hpp"
#include "attnpos/io/llama.hpp"
#include "support/downloads.hpp"

namespace attnpos::examples {

PretrainedModel::PretrainedModel(const std::string& name)
    : folder(name.empty() ? std::filesystem::path() : model_folder(name, ModelParts::descriptions)),
      options{.vocabulary = 256,
              .width = 16,
              .layers = 2,
              .heads = 2,
              .kv_heads = 1,
              .activation = Activation::silu,
              .rms_norm = true,
              .gated_mlp = true,
              .bias = false,
              .trained_length = 512},
      rope(RoPE<Halves>{}),
      tokenizer(io::Tokenizer::bytes()) {
  if (name.empty()) return;
  if (const std::string type = io::read_model_type(folder); type == "llama") {
    const io::LlamaConfig config = io::read_llama_config(folder);
    options = config.decoder;
    rope = config.rope;
  } else {
    require(type.empty() || type == "gpt2", name, " has the model_type \"", type,
            "\", but only gpt2 and llama are supported");
    options = io::read_gpt2_config(folder).decoder;
    rope.reset();
  }
  tokenizer = io::Tokenizer(folder);
  folder = model_folder(name, ModelParts::weights);
}

Encoding PretrainedModel::own_encoding() const {
  return rope ? Encoding(*rope) : Encoding(LearnedAbsolute{options.trained_length});
}

AnyDecoder PretrainedModel::load(const Encoding& encoding, Index window, std::uint64_t seed) const {
  DecoderOptions changed = options;
  changed.window = window;
  if (folder.empty()) return AnyDecoder(changed, encoding);
  changed.seed = seed;  // of an encoding's first values
  return rope ? io::load_llama<Encoding, Backend>(folder, encoding, changed)
              : io::load_gpt2<Encoding, Backend>(folder, encoding, changed);
}

AnyDecoder PretrainedModel::miniature(const Encoding& encoding, Index window) const {
  return AnyDecoder({.vocabulary = 16,
                     .width = 8,
                     .layers = options.layers,
                     .heads = options.heads,
                     .kv_heads = options.kv_heads,
                     .window = window,
                     .tied_embeddings = false,
                     .rms_norm = options.rms_norm,
                     .gated_mlp = options.gated_mlp,
                     .head_size = sizes(0).head_size},
                    encoding);
}

EncodingSizes PretrainedModel::sizes(Index tokens) const {
  return {.tokens = tokens,
          .head_size = options.head_size > 0 ? options.head_size : options.width / options.heads,
          .heads = options.heads,
          .kv_heads = options.kv_heads,
          .pretrained_rope = rope.value_or(RoPE<Halves>{})};
}

void PretrainedModel::check_length(Index tokens, const std::string& cause) const {
  if (tokens <= options.trained_length) return;
  require(rope.has_value(), cause, ", but the model has ", options.trained_length, " positions");
  say("{}, which goes beyond the model's {} positions", cause, options.trained_length);
}

}  // namespace attnpos::examples
