#include "attnpos/io/tokenizer.hpp"

#include "support/compare.hpp"

namespace tokenizer_test {

using namespace attnpos;
using namespace attnpos::testing;

namespace fs = std::filesystem;
using nlohmann::json;

/// The bytes, then "ab", "abc", "aa", "aaaa" and " a" as 256 to 260, and the end token.
struct TokenizerFiles : TemporaryFolder {
  TokenizerFiles() {
    io::Tokenizer::bytes().save(path);
    vocabulary = json::parse(read_bytes(path / "vocab.json"));
    for (const char* token : {"ab", "abc", "aa", "aaaa", "Ġa", "<|endoftext|>"})
      vocabulary.emplace(token, vocabulary.size());
    write("vocab.json", vocabulary.dump());
    write("merges.txt", "#version: 0.2\na b\nab c\na a\naa aa\nĠ a\n");
  }

  json vocabulary;
};

BOOST_FIXTURE_TEST_SUITE(tokenizer, TokenizerFiles)

BOOST_AUTO_TEST_CASE(merges_go_by_rank_then_from_the_left_and_stay_within_words) {
  const io::Tokenizer tokenizer(path);
  BOOST_TEST(tokenizer.encode("aabc") == Indices({'a', 257}));
  BOOST_TEST(tokenizer.encode("aaaaaaa") == Indices({259, 258, 'a'}));
  BOOST_TEST(tokenizer.encode("b  a") == Indices({'b', ' ', 260}));
  BOOST_TEST(tokenizer.encode("a<|endoftext|>b") == Indices({'a', 261, 'b'}));
  BOOST_TEST(tokenizer.encode("").empty());
  BOOST_TEST(tokenizer.encode(std::string(100'000, 'a')) == Indices(25'000, 259));
  const std::string mixed = std::string("é 東京 🦙\r\n\t<|endoftext|>") + '\0';
  BOOST_TEST(tokenizer.decode(tokenizer.encode(mixed)) == mixed);
  BOOST_TEST(throws([&] { tokenizer.encode("ab<|endoftext|>caf\xE9"); }, {"UTF-8", "byte 18"}));
  BOOST_TEST(throws([&] { tokenizer.decode({262}); }, {"262", "0 to 261"}));
}

BOOST_AUTO_TEST_CASE(the_files_load_as_people_save_them) {
  const std::string sample = "aabc aaaaa a";
  const Indices wanted = io::Tokenizer(path).encode(sample);
  io::Tokenizer(path).save(path / "saved");
  BOOST_TEST(io::Tokenizer(path / "saved").encode(sample) == wanted);
  write("vocab.json", "\xEF\xBB\xBF" + vocabulary.dump(1, ' ', true));
  write("merges.txt",
        "\xEF\xBB\xBF"
        "a b\r\n\r\nab c\r\na a \r\naa aa\r\nĠ a");
  BOOST_TEST(io::Tokenizer(path).encode(sample) == wanted);
  const json merges = json::parse(R"([["a", "b"], ["ab", "c"], "a a", "aa aa", "Ġ a"])");
  write("one/tokenizer.json", json{{"pre_tokenizer", {{"type", "ByteLevel"}}},
                                   {"model", {{"vocab", vocabulary}, {"merges", merges}}}}
                                  .dump());
  BOOST_TEST(io::Tokenizer(path / "one").encode(sample) == wanted);
}

BOOST_AUTO_TEST_CASE(bad_files_are_named) {
  const auto load = [&] { return io::Tokenizer(path).size(); };
  write("merges.txt", "a b\nab x\n");
  BOOST_TEST(throws(load, {"merges.txt, line 2", "abx"}));
  write("merges.txt", "a b\n");
  BOOST_TEST(throws(load, {"merges.txt", "cut off", "abc"}));
  vocabulary["ab"] = 4'000'000'000;
  write("vocab.json", vocabulary.dump());
  BOOST_TEST(throws(load, {"vocab.json", "4000000000"}));
  write("vocab.json", R"({"the": 0})");
  BOOST_TEST(throws(load, {"vocab.json", "byte-level"}));
}

BOOST_AUTO_TEST_CASE(added_tokens_and_settings_are_honoured_and_saved) {
  write("tokenizer_config.json", R"({"add_prefix_space": true, "add_bos_token": true, "pad_token": "<pad>",
      "added_tokens_decoder": {"262": {"content": "<b>"}, "263": {"content": "<b>c", "lstrip": true, "rstrip": true}}})");
  io::Tokenizer(path).save(path / "saved");
  for (const fs::path& folder : {path, path / "saved"}) {
    const io::Tokenizer tokenizer(folder);
    BOOST_TEST(tokenizer.encode("a<b>a \u00a0<b>c\n<pad>") == Indices({261, 260, 262, 260, 263, 264}));
    BOOST_TEST(tokenizer.decode({262, 264}) == "<b><pad>");
  }
  write("tokenizer_config.json", "{}");
  write("added_tokens.json", R"({"<b>": 262})");
  BOOST_TEST(io::Tokenizer(path).encode("<b>") == Indices{262});
}

BOOST_AUTO_TEST_CASE(tokenizer_json_comes_first_and_what_it_changes_is_honoured_or_named) {
  const json plain{{"pre_tokenizer", {{"type", "ByteLevel"}}},
                   {"model", {{"vocab", vocabulary}, {"merges", {"a a"}}}}};
  const auto with = [&](const char* change) {
    json changed = plain;
    changed.merge_patch(json::parse(change));
    write("tokenizer.json", changed.dump());
    return io::Tokenizer(path).encode("aab");
  };
  BOOST_TEST(with("{}") == Indices({258, 'b'}));
  BOOST_TEST(
      with(R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"e": {"ids": [261]}},
      "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "e"}}]}})") == Indices({258, 'b', 261}));
  BOOST_TEST(
      throws([&] { with(R"({"pre_tokenizer": {"type": "Digits"}})"); }, {"pre_tokenizer", "ByteLevel"}));
  BOOST_TEST(throws([&] { with(R"({"pre_tokenizer": {"type": "Metaspace"}})"); }, {"Metaspace"}));
  BOOST_TEST(throws([&] { with(R"({"normalizer": {"type": "NFC"}})"); }, {"normalizer", "NFC"}));
  BOOST_TEST(throws([&] { with(R"({"model": {"dropout": 0.1}})"); }, {"dropout"}));
  BOOST_TEST(throws([&] { with(R"({"added_tokens": [{"id": 262, "content": "x", "single_word": true}]})"); },
                    {"single_word"}));
}

// With ignore_merges and a token for every piece of the text, the ids show how it was cut.
BOOST_AUTO_TEST_CASE(each_pre_tokenizer_cuts_as_defined_and_survives_saving) {
  using Words = std::vector<std::string>;
  const std::string sample = "x-12--y3";
  for (std::size_t begin = 0; begin < sample.size(); ++begin) {
    for (std::size_t size = 2; begin + size <= sample.size(); ++size)
      vocabulary.emplace(sample.substr(begin, size), vocabulary.size());
  }
  const auto words = [&](const json& steps) {
    json sequence{{"type", "Sequence"}, {"pretokenizers", steps}};
    sequence["pretokenizers"].push_back({{"type", "ByteLevel"}, {"use_regex", false}});
    write("one/tokenizer.json",
          json{{"pre_tokenizer", sequence},
               {"model", {{"vocab", vocabulary}, {"merges", json::array()}, {"ignore_merges", true}}}}
              .dump());
    const io::Tokenizer tokenizer(path / "one");
    tokenizer.save(path / "two");
    BOOST_TEST(io::Tokenizer(path / "two").encode(sample) == tokenizer.encode(sample));
    Words found;
    for (const Index id : tokenizer.encode(sample)) found.push_back(tokenizer.decode({id}));
    return found;
  };
  const auto split = [](const char* behavior, const char* pattern = "-", bool invert = false) {
    return json{
        {"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", behavior}, {"invert", invert}};
  };
  const auto one = [&](const json& step) { return words(json::array({step})); };
  const json digits{{"type", "Digits"}, {"individual_digits", true}};
  BOOST_TEST(one(digits) == Words({"x-", "1", "2", "--y", "3"}));
  BOOST_TEST(one({{"type", "Digits"}, {"individual_digits", false}}) == Words({"x-", "12", "--y", "3"}));
  BOOST_TEST(one(split("Isolated")) == Words({"x", "-", "12", "-", "-", "y3"}));
  BOOST_TEST(one(split("Removed")) == Words({"x", "12", "y3"}));
  BOOST_TEST(one(split("Removed", R"(\p{N}+)", true)) == Words({"12", "3"}));
  BOOST_TEST(one(split("Contiguous")) == Words({"x", "-", "12", "--", "y3"}));
  BOOST_TEST(one(split("MergedWithPrevious")) == Words({"x-", "12-", "-", "y3"}));
  BOOST_TEST(one(split("MergedWithNext")) == Words({"x", "-12", "-", "-y3"}));
  BOOST_TEST(one(split("Isolated", "(?=y)")) == Words({"x-12--", "y3"}));
  BOOST_TEST(words(json::array({split("MergedWithNext"), digits})) ==
             Words({"x", "-", "1", "2", "-", "-y", "3"}));
  BOOST_TEST(throws([&] { one(split("Isolated", "(")); }, {"tokenizer.json", "parenthesis"}));
  BOOST_TEST(throws([&] { one(split("Isolated", R"(\d{1,3}+)")); }, {"Split", "}+"}));
  BOOST_TEST(throws([&] { one({{"type", "ByteLevel"}}); }, {"after ByteLevel"}));

  one(digits);
  write("one/tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  BOOST_TEST(io::Tokenizer(path / "one").encode(sample) == Indices(sample.begin(), sample.end()));
}

BOOST_AUTO_TEST_CASE(a_byte_with_no_token_is_left_out_as_in_transformers) {
  vocabulary["<spare>"] = vocabulary["Ą"];
  vocabulary.erase("Ą");
  write("vocab.json", vocabulary.dump());
  BOOST_TEST(io::Tokenizer(path).encode("!\x04?") == Indices({'!', '?'}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tokenizer_test
