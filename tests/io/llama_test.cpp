#include "attnpos/io/llama.hpp"

#include <cstdlib>

#include "attnpos/attnpos.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "io/model_files.hpp"

namespace llama_test {

using namespace attnpos;
using namespace attnpos::testing;

namespace fs = std::filesystem;
using nlohmann::json;
using Any = AnyEncoding<>;

const fs::path tiny = ATTNPOS_TEST_DATA "/reference/llama-tiny";
const Indices text{3, 14, 15, 92, 65, 35, 89, 79, 32, 38, 46, 26};

struct LlamaFiles : ModelFiles {
  LlamaFiles() : ModelFiles(tiny) {}

  Matrix logits() { return io::load_llama(written())(text).cast<double>(); }
  static Matrix logits_with(const Any& encoding) {
    return io::load_llama(tiny, encoding)(text).cast<double>();
  }
};

BOOST_FIXTURE_TEST_SUITE(llama, LlamaFiles)

BOOST_AUTO_TEST_CASE(the_tiny_model_matches_in_logits_loss_and_every_gradient) {
  check_against_reference(io::load_llama(tiny), tiny, path,
                          [](const fs::path& folder, const auto& model) { io::save_llama(folder, model); });
}

BOOST_AUTO_TEST_CASE(each_scaling_loads_in_both_spellings_and_survives_saving) {
  using R = RoPE<Halves>;
  for (
      const auto& [scaling, rope] : std::vector<std::pair<std::string, R>>{
          {R"({"type": "default"})", {}},
          {R"({"type": "linear", "factor": 2})", {.scaling = RopeScaling::linear, .factor = 2}},
          {R"({"rope_type": "proportional", "partial_rotary_factor": 0.5})", {.turning_share = 0.5}},
          {R"({"type": "yarn", "factor": 4})",
           {.scaling = RopeScaling::yarn, .factor = 4, .original_length = 64}},
          {R"({"rope_type": "yarn", "factor": null, "original_max_position_embeddings": 32, "truncate": false, "beta_fast": 3, "beta_slow": 0.5, "attention_factor": 1.5})",
           {.scaling = RopeScaling::yarn,
           .factor = 2,
           .original_length = 32,
           .truncate = false,
           .beta_fast = 3,
           .beta_slow = 0.5,
           .attention_factor = 1.5}},
          {R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 2, "high_freq_factor": 5})",
           {.scaling = RopeScaling::llama3,
           .factor = 8,
           .original_length = 64,
           .low_frequency_factor = 2,
           .high_frequency_factor = 5}}}) {
    R wanted = rope;
    wanted.base = 50;
    config.update({{"rope_parameters", nullptr}, {"rope_scaling", json::parse(scaling)}, {"rope_theta", 50}});
    BOOST_TEST((logits() == logits_with(wanted)), scaling);
    config["rope_parameters"] = std::exchange(config["rope_scaling"], nullptr);
    config["rope_parameters"]["rope_theta"] = std::exchange(config["rope_theta"], 7);
    BOOST_TEST((logits() == logits_with(wanted)), scaling);
    io::save_llama(path / "saved", io::load_llama(path));
    BOOST_TEST((io::load_llama(path / "saved")(text).cast<double>() == logits_with(wanted)), scaling);
  }
}

BOOST_AUTO_TEST_CASE(ntk_and_interleaved_pairs_are_saved_as_what_transformers_has) {
  config.update({{"attention_bias", true}});
  const Decoder<Any> model(io::read_llama_config(written()).decoder,
                           RoPE<>{.scaling = RopeScaling::ntk, .factor = 4});
  io::save_llama(path / "saved", model);
  BOOST_TEST(relative_error(io::load_llama(path / "saved")(text), model(text).cast<double>()) < 1e-5);
  BOOST_TEST((model.parameters().contains("block.0.key.bias") &&
              !model.parameters().contains("block.0.mlp_in.bias")));
  BOOST_TEST(
      throws([&] { io::save_llama(path, io::load_llama(tiny, Any(ALiBi{}))); }, {"alibi", "io::save"}));
  BOOST_TEST(throws([&] { io::save_llama(path, io::load_llama(tiny, Any(RoPE<>{.rotary_size = 4}))); },
                    {"rotary_size"}));
}

BOOST_AUTO_TEST_CASE(tied_sharded_bfloat16_weights_load) {
  tensors["lm_head.weight"] = tensors.at("model.embed_tokens.weight");
  const Matrix wanted = io::load_llama(written<Eigen::bfloat16>("BF16"))(text).cast<double>();
  BOOST_TEST(relative_error(wanted, logits()) < 0.05);
  config["tie_word_embeddings"] = true;
  tensors.erase("lm_head.weight");
  json index;
  for (const auto& [name, tensor] : std::exchange(tensors, {})) {
    tensors = {{name, tensor}};
    fs::rename(written<Eigen::bfloat16>("BF16") / "model.safetensors", path / name);
    index["weight_map"][name] = name;
  }
  write("model.safetensors.index.json", index.dump());
  const auto model = io::load_llama(path);
  BOOST_TEST((model(text).cast<double>() == wanted && !model.parameters().contains("unembedding.weight")));
}

BOOST_AUTO_TEST_CASE(the_pad_token_gets_no_gradient_from_being_read) {
  config["pad_token_id"] = text[1];
  const auto model = io::load_llama(written());
  TokenBatch batch;
  batch.add_text(text);
  Tape<Cpu<float>> tape;
  tape.backward(model.loss(tape, batch));
  const HostMatrix<float> slopes = tape.gradient(model.parameters().at("embedding.weight")).to_matrix();
  BOOST_TEST((slopes.row(text[1]).norm() == 0 && slopes.row(text[2]).norm() > 0));
}

BOOST_AUTO_TEST_CASE(what_would_change_the_result_is_refused_by_name) {
  for (const auto& [field, value, words] : std::vector<std::tuple<std::string, json, std::string>>{
           {"model_type", "qwen2", "\"qwen2\""},
           {"rope_scaling", {{"type", "dynamic"}, {"factor", 2}}, "\"dynamic\""},
           {"rope_scaling", {{"type", "linear"}}, "factor"},
           {"rope_scaling", "linear", "rope_scaling"},
           {"partial_rotary_factor", 0.5, "partial_rotary_factor"},
           {"sliding_window", 8, "sliding_window"},
           {"quantization_config", {{"bits", 4}}, "quantization_config"},
           {"hidden_act", "mish", "hidden_act"},
           {"rms_norm_eps", "1e-6", "rms_norm_eps"},
           {"pad_token_id", 96, "pad_token_id"},
           {"mlp_bias", true, "up_proj.bias"},
           {"head_dim", 6, "[32,24], but the configuration asks for [24,24]"}}) {
    const json before = config;
    config[field] = value;
    BOOST_TEST(throws([&] { logits(); }, {words}));
    config = before;
  }
}

BOOST_AUTO_TEST_CASE(a_long_text_is_scored_piece_by_piece) {
  const auto model = io::load_llama(tiny);
  Indices tokens;
  for (Index t = 0; t < 901; ++t) tokens.push_back(t * t % 95);
  const Indices targets(tokens.begin() + 1, tokens.end());
  tokens.pop_back();
  Cache<> cache;
  const std::vector<double> losses = model.token_losses(tokens, targets, cache);
  const Matrix all = model(tokens).cast<double>();
  Matrix wanted(900, 1);
  for (Index t = 0; t < 900; ++t) wanted(t) = std::log(all.row(t).array().exp().sum()) - all(t, targets[t]);
  BOOST_TEST(relative_error(Matrix(Eigen::Map<const Matrix>(losses.data(), std::ssize(losses), 1)), wanted) <
             1e-5);
  BOOST_TEST(cache.length() == 900);
}

BOOST_AUTO_TEST_SUITE_END()

// tests/programs/test_pretrained.py fills that folder's subfolders from transformers, and reads what this
// saves.
BOOST_AUTO_TEST_CASE(llamas_are_saved_again, *boost::unit_test::disabled()) {
  const char* const variable = std::getenv("ATTNPOS_LLAMA_FOLDERS");
  for (const fs::path& folder : fs::directory_iterator(variable != nullptr ? variable : ".")) {
    io::Tokenizer(folder).save(folder / "saved");
    if (!fs::exists(folder / "expected.safetensors")) continue;
    io::SafetensorsReader expected(folder / "expected.safetensors");
    const auto model = io::load_llama(folder);
    BOOST_TEST(
        relative_error(model(expected.values<Index>("input_ids")), expected.matrix<double>("logits")) < 2e-5,
        folder);
    io::save_llama(folder / "saved", model);
  }
}

}  // namespace llama_test
