// A Hugging Face folder is read as transformers reads it, and saving it loses nothing.
#include <boost/test/unit_test.hpp>
#include <fstream>

#include "attnpos/attnpos.hpp"
#include "attnpos/io.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "support/compare.hpp"

namespace attnpos::testing::folders_test {

using nlohmann::json;

struct Folder : TemporaryFolder {
  explicit Folder(bool bias = false) {
    Decoder<RoPE<Halves>> model({.vocabulary = 300,
                                 .width = 16,
                                 .layers = 2,
                                 .heads = 2,
                                 .rms_norm = true,
                                 .gated_mlp = true,
                                 .bias = bias});
    shake(model.parameters(), Random(1));
    io::save_llama(path, model);
    io::Tokenizer::bytes().save(path);
  }

  json read(const std::string& name) const { return json::parse(read_bytes(path / name)); }
  void change(const std::string& name, const json& keys) const {
    json all = std::filesystem::exists(path / name) ? read(name) : json::object();
    all.update(keys);
    write(name, all.dump());
  }

  /// Ids 0 to 255 are the bytes, and each merge of two letters gets the next.
  io::Tokenizer tokenizer(const std::string& pattern, const std::vector<std::string>& merges,
                          const json& more = json::object()) const {
    json vocabulary = read("vocab.json");
    for (std::string merge : merges) vocabulary.emplace(merge.erase(merge.find(' '), 1), vocabulary.size());
    const json split{{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
    const json steps = json::array({split, {{"type", "ByteLevel"}, {"use_regex", false}}});
    change("tokenizer.json", {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
                              {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}});
    change("tokenizer.json", more);
    change("tokenizer_config.json", {{"tokenizer_class", "PreTrainedTokenizerFast"}});
    return io::Tokenizer(path);
  }
};

const Indices text{1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3};

BOOST_AUTO_TEST_SUITE(folders)

BOOST_AUTO_TEST_CASE(every_pairing_gets_the_trained_pairs) {
  const Folder folder(true);
  const auto logits = [&](const AnyEncoding<>& encoding) {
    return io::load_llama(folder.path, encoding)(text);
  };
  const Matrix own = io::load_llama(folder.path)(text).cast<double>();
  BOOST_TEST(relative_error(logits(RoPE<>{}), own) < 1e-5);
  BOOST_TEST(relative_error(logits(XPos{.scale_base = 1e9}), own) < 1e-5);
  BOOST_TEST(relative_error(logits(Combine<FadeIn<RoPE<>>, RoPE<Halves>>{}), own) < 1e-5);
  // The two fastest of four pairs, with their own frequencies.
  const Matrix fastest = logits(RoPE<Halves>{.turning_share = 0.5}).cast<double>();
  BOOST_TEST(relative_error(logits(RoPE<Halves>{.base = 100, .rotary_size = 4}), fastest) < 1e-5);
}

BOOST_AUTO_TEST_CASE(what_is_not_ours_comes_back_unchanged) {
  const Folder folder;
  json config = folder.read("config.json");
  for (const char* key : {"rope_theta", "rope_scaling", "head_dim"}) config.erase(key);
  config.update({{"rope_parameters", {{"rope_type", "default"}, {"rope_theta", 500}}},
                 {"mine", {1, 2}},
                 {"eos_token_id", 2}});
  folder.write("config.json", config.dump());
  folder.write("generation_config.json",
               R"({"do_sample": true, "temperature": 0.5, "eos_token_id": [2, 7], "mine": 1})");
  folder.change("tokenizer_config.json",
                {{"chat_template", "{{ m }}"}, {"pad_token", "<p>"}, {"model_max_length", 77}});
  folder.write("special_tokens_map.json", R"({"bos_token": "<s>"})");
  for (const char* name : {"chat_template.jinja", "LICENSE", "README.md"}) folder.write(name, name);
  std::map<std::string, std::string> before;
  for (const auto& file : std::filesystem::directory_iterator(folder.path))
    before[file.path().filename()] = read_bytes(file);

  const TemporaryFolder other;
  for (const auto& target : {other.path, folder.path}) {
    io::save_llama(target, io::load_llama(folder.path));
    io::Tokenizer(folder.path).save(target);
    for (const auto& [name, bytes] : before) {
      const std::string now = read_bytes(target / name);
      BOOST_TEST((name == "config.json" ? json::parse(now) == config : now == bytes), name);
    }
  }
  BOOST_TEST(throws([&] { io::Tokenizer::bytes().save(folder.path); }, {"chat template"}));

  folder.change("config.json", {{"dtype", "bfloat16"}});
  io::save_llama(other.path, io::load_llama(folder.path, RoPE<Halves>{.base = 9}));
  const json changed = json::parse(read_bytes(other.path / "config.json"));
  BOOST_TEST((changed["mine"] == config["mine"] && changed["dtype"] == "float32" &&
              !changed.contains("rope_parameters")));
  BOOST_TEST(io::read_llama_config(other.path).rope.base == 9);
}

BOOST_AUTO_TEST_CASE(a_tensor_with_no_place_is_refused) {
  const Folder folder(true);
  DecoderOptions fewer = io::read_llama_config(folder.path).decoder;
  fewer.layers = 1;
  BOOST_TEST(io::load_llama(folder.path, RoPE<>{}, fewer)(text).allFinite());
  folder.change("config.json", {{"attention_bias", false}});
  BOOST_TEST(throws([&] { io::load_llama(folder.path); }, {"k_proj.bias", "model_type"}));
}

BOOST_AUTO_TEST_CASE(ordinary_settings_are_taken) {
  const Folder folder;
  folder.change("generation_config.json", {{"max_length", 8}});
  folder.change("config.json", {{"layer_types", json::array({"full_attention", "full_attention"})}});
  const auto count = [&] {
    return generate(io::load_llama(folder.path), {3, 9, 27}, io::read_generation_config(folder.path)).size();
  };
  BOOST_TEST(count() == 5U);
  folder.change("generation_config.json", {{"max_new_tokens", 9}});
  BOOST_TEST(count() == 9U);

  // Pairs of 1, 0.1, 0.01 and 0.001 turn 15.9, 1.59, 0.16 and 0.02 times in 100 tokens.
  const auto frequencies = [](const RoPE<>& rope) {
    return Matrix(Eigen::RowVector4d(rope.frequencies(8).data()));
  };
  const RoPE<> step{
      .scaling = RopeScaling::llama3, .factor = 2, .original_length = 100, .high_frequency_factor = 1};
  BOOST_TEST(relative_error(frequencies(step), matrix({{1, 0.1, 0.005, 0.0005}})) < 1e-12);
  // The ramp falls from pair 2 to pair 0.
  const RoPE<> falling{
      .scaling = RopeScaling::yarn, .factor = 2, .original_length = 100, .beta_fast = 0.1, .beta_slow = 32};
  BOOST_TEST(relative_error(frequencies(falling), matrix({{0.5, 0.075, 0.01, 0.001}})) < 1e-12);
}

BOOST_AUTO_TEST_CASE(tokens_and_patterns_are_those_of_transformers) {
  const auto same = boost::test_tools::per_element();
  const json added =
      json::array({{{"id", 256}, {"content", "\n\n"}, {"special", false}, {"normalized", true}},
                   {{"id", 257}, {"content", "\n<obs>"}, {"special", true}, {"normalized", false}}});
  const json nothing{{"type", "Sequence"}, {"normalizers", json::array()}};
  BOOST_TEST(Folder().tokenizer(".", {}, {{"added_tokens", added}, {"normalizer", nothing}})
                     .encode("a\n\n<obs>\n\n") == (Indices{97, 10, 257, 256}),
             same);
  BOOST_TEST(Folder().tokenizer(".+", {"a b", "b c", "a b"}).encode("abc") == (Indices{97, 257}), same);
  BOOST_TEST(Folder().tokenizer(R"(\w+|\W)", {"e \u00cc"}).encode("e\u0301") == (Indices{256, 0x81}), same);
  BOOST_TEST(
      Folder().tokenizer(R"(\b)", {"e \u00cc", "a -"}).encode("e\u0301a-") == (Indices{256, 0x81, 97, 45}),
      same);
  BOOST_TEST((Folder().tokenizer(R"((?:\p{L}\p{M}*)+|\P{L})", {"a a"}).encode(std::string(60000, 'a')) ==
              Indices(30000, 256)));

  const Folder folder;
  folder.write("tokenizer_config.json",
               R"({"video_token": "<v>", "image_token": "<i>", "add_bos_token": false, "pad_token": "<p>"})");
  BOOST_TEST(io::Tokenizer(folder.path).encode("<i><v><p>") == (Indices{258, 257, 256}), same);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace attnpos::testing::folders_test
