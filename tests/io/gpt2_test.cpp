#include "attnpos/io/gpt2.hpp"

#include <cstdlib>

#include "attnpos/encodings/combine.hpp"
#include "attnpos/encodings/cope.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "io/model_files.hpp"

namespace gpt2_test {

using namespace attnpos;
using namespace attnpos::testing;

namespace fs = std::filesystem;
using nlohmann::json;

const fs::path tiny = ATTNPOS_TEST_DATA "/reference/gpt2-tiny";
const Indices text{3, 14, 15, 92, 65, 35};

struct Gpt2Files : ModelFiles {
  Gpt2Files() : ModelFiles(tiny) {}
};

BOOST_FIXTURE_TEST_SUITE(gpt2, Gpt2Files)

BOOST_AUTO_TEST_CASE(the_tiny_model_matches_in_logits_loss_and_every_gradient) {
  check_against_reference(io::load_gpt2(tiny), tiny, path,
                          [](const fs::path& folder, const auto& model) { io::save_gpt2(folder, model); });
  BOOST_TEST(std::abs(gelu(Tensor<Cpu<float>>(matrix({{1}}))).item() - 0.841192) < 1e-6);
}

BOOST_AUTO_TEST_CASE(the_prefix_mask_buffers_and_a_stored_head_change_nothing) {
  const auto wanted = io::load_gpt2(tiny)(text);
  tensors["transformer.h.0.attn.bias"] = {{1, 1, 2, 2}, {1, 0, 1, 1}};
  tensors["transformer.h.0.attn.masked_bias"] = {{}, {-1e4}};
  tensors["lm_head.weight"] = tensors.at("transformer.wte.weight");
  BOOST_TEST((io::load_gpt2(written())(text) == wanted));
  for (const auto& [name, tensor] : std::exchange(tensors, {}))
    tensors[name.substr(name.starts_with("transformer.") ? 12 : 0)] = tensor;
  BOOST_TEST((io::load_gpt2(written())(text) == wanted));

  config["tie_word_embeddings"] = false;
  for (float& value : tensors["lm_head.weight"].values) value *= 2;
  io::save_gpt2(path / "saved", io::load_gpt2(written()));
  BOOST_TEST((io::load_gpt2(path / "saved")(text) == 2 * wanted));
}

BOOST_AUTO_TEST_CASE(half_precision_loads_as_the_rounded_weights) {
  const auto check = [&]<class Number>(Number, const std::string& type) {
    const auto loaded = io::load_gpt2(written<Number>(type))(text);
    for (auto& [name, tensor] : tensors) {
      for (float& value : tensor.values) value = static_cast<float>(static_cast<Number>(value));
    }
    BOOST_TEST((loaded == io::load_gpt2(written())(text)), type);
  };
  check(Eigen::half(), "F16");
  check(Eigen::bfloat16(), "BF16");
}

BOOST_AUTO_TEST_CASE(another_encoding_takes_the_other_weights) {
  const auto with_cope = io::load_gpt2<CoPE<>>(tiny);  // its table starts at zero
  std::vector<float>& positions = tensors.at("transformer.wpe.weight").values;
  std::fill(positions.begin(), positions.end(), 0.0F);
  BOOST_TEST(relative_error(with_cope(text), Matrix(io::load_gpt2(written())(text).cast<double>())) < 1e-6);
  BOOST_TEST(with_cope(Indices(40, 1)).rows() == 40);
  const auto with_both = io::load_gpt2(tiny, Combine<LearnedAbsolute, CoPE<>>{{32}, {}});
  BOOST_TEST(relative_error(with_both(text), Matrix(io::load_gpt2(tiny)(text).cast<double>())) < 1e-6);
}

BOOST_AUTO_TEST_CASE(what_is_wrong_is_named) {
  const auto load = [&] { io::load_gpt2(path); };
  BOOST_TEST(throws(load, {"config.json", "No such file"}));
  for (const auto& [field, value, words] : std::vector<std::tuple<std::string, json, std::string>>{
           {"model_type", "bert", "\"bert\""},
           {"n_embd", 3'000'000, "[32,24], but the configuration asks for [32,3000000]"},
           {"n_layer", 1'000'000, "h.2.attn.c_attn.weight"},
           {"n_head", 5, "5 heads"},
           {"n_head", "3", "n_head must be a whole number"},
           {"activation_function", "mish", "activation_function is \"mish\""},
           {"quantization_config", {{"bits", 4}}, "quantization_config"},
           {"eos_token_id", "end", "eos_token_id"}}) {
    const json before = std::exchange(config[field], value);
    written();
    BOOST_TEST(throws(load, {words}));
    config[field] = before;
  }
  tensors.erase("transformer.h.1.mlp.c_fc.bias");
  written();
  BOOST_TEST(throws(load, {"model.safetensors", "h.1.mlp.c_fc.bias"}));
  fs::resize_file(path / "model.safetensors", 20'000);
  BOOST_TEST(throws(load, {"model.safetensors", "cut off", "download it again"}));
  write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  BOOST_TEST(throws(load, {"model.safetensors", "another kind of file"}));
  write("config.json", config.dump().substr(0, 50));
  BOOST_TEST(throws(load, {"config.json", "column 51", "download it again"}));
  write("config.json", "");
  BOOST_TEST(throws(load, {"config.json", "empty"}));

  const Decoder<LearnedAbsolute> post_norm({.vocabulary = 50257, .width = 2, .norm = Norm::post});
  BOOST_TEST(throws([&] { io::save_gpt2(path, post_norm); }, {"post-norm"}));
  BOOST_TEST(throws([&] { post_norm({50257}); }, {"token id 50257", "0 to 50256"}));
  BOOST_TEST(throws([&] { post_norm(Indices(1025, 0)); }, {"1024", "1025"}));
}

BOOST_AUTO_TEST_CASE(weights_load_from_shards_and_from_the_head_alone) {
  const auto wanted = io::load_gpt2(tiny)(text);
  tensors["lm_head.weight"] = tensors.extract("transformer.wte.weight").mapped();
  BOOST_TEST((io::load_gpt2(written())(text) == wanted));
  json index;
  for (const auto& [name, tensor] : std::exchange(tensors, {})) {
    tensors = {{name, tensor}};
    fs::rename(written() / "model.safetensors", path / name);
    index["weight_map"][name] = name;
  }
  write("model.safetensors.index.json", index.dump());
  BOOST_TEST((io::load_gpt2(path)(text) == wanted));
  write("adapter_config.json", "{}");
  BOOST_TEST(throws([&] { io::load_gpt2(path); }, {"adapter_config.json"}));
}

BOOST_AUTO_TEST_CASE(a_stored_head_that_differs_is_used_though_the_configuration_ties_it) {
  for (float& value : (tensors["lm_head.weight"] = tensors.at("transformer.wte.weight")).values) value *= 2;
  BOOST_TEST((io::load_gpt2(written())(text) == 2 * io::load_gpt2(tiny)(text)));
}

BOOST_AUTO_TEST_CASE(settings_under_any_spelling_survive_loading_and_saving) {
  config.update({{"num_hidden_layers", 1},
                 {"num_attention_heads", 4},
                 {"activation_function", "gelu"},
                 {"layer_norm_epsilon", 1e-3},
                 {"bos_token_id", 3},
                 {"eos_token_id", {7, 8}}});
  io::save_gpt2(path / "saved", io::load_gpt2(written()));
  const DecoderOptions o = io::read_gpt2_config(path / "saved").decoder;
  BOOST_TEST(
      (o.layers == 1 && o.heads == 4 && o.activation == Activation::gelu_exact && o.norm_epsilon == 1e-3));
  BOOST_TEST((o.begin_token == 3 && o.end_tokens == Indices{7, 8}));
}

BOOST_AUTO_TEST_CASE(the_generation_configuration_is_honoured_or_refused_by_name) {
  written();
  write("generation_config.json",
        R"({"eos_token_id": [4, 5], "do_sample": true, "top_p": 0.5, "num_beams": 1})");
  const GenerateOptions options = io::read_generation_config(path);
  BOOST_TEST((options.stop_tokens == Indices{4, 5} && options.temperature == 1 && options.top_k == 50 &&
              options.top_p == 0.5));
  BOOST_TEST((io::read_gpt2_config(path).decoder.end_tokens == Indices{4, 5}));
  const auto model = io::load_gpt2(path);
  const Index first = generate(model, text, {.max_tokens = 1})[0];
  BOOST_TEST(generate(model, text, {.max_tokens = 9, .stop_tokens = {first + 1, first}}) == Indices{first});
  write("generation_config.json", R"({"repetition_penalty": 1.2})");
  BOOST_TEST(throws([&] { io::read_generation_config(path); },
                    {"generation_config.json", "repetition_penalty is 1.2"}));
}

BOOST_AUTO_TEST_SUITE_END()

// tests/programs/test_gpt2.py fills that folder from transformers, runs this, and reads what it saves.
BOOST_AUTO_TEST_CASE(a_real_model_matches_transformers, *boost::unit_test::disabled()) {
  const char* const variable = std::getenv("ATTNPOS_GPT2_FOLDER");
  const fs::path folder = variable != nullptr ? variable : ".";
  io::SafetensorsReader expected(folder / "expected.safetensors");
  const auto model = io::load_gpt2(folder);
  const HostMatrix<float> difference =
      model(expected.values<Index>("input_ids")) - expected.matrix<float>("logits");
  const float largest = difference.cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  BOOST_TEST_MESSAGE("largest difference in logits: " << largest);
  BOOST_TEST(largest < 1e-3);
  io::save_gpt2(folder / "saved", model);
  io::Tokenizer(folder).save(folder / "saved");
}

}  // namespace gpt2_test
