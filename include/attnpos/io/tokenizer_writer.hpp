#pragma once

#include <string>

#include "attnpos/io/tokenizer_files.hpp"

// Writes a tokenizer so that transformers gives the same ids.
namespace attnpos::io::detail {

inline std::string token_text(const TokenizerData& data, Index id) {
  return data.added.contains(id) ? data.added.at(id).text : data.table.bytes[id];
}

inline nlohmann::json added_token_json(const AddedToken& token) {
  return {{"content", token.text}, {"lstrip", token.lstrip}, {"rstrip", token.rstrip},
          {"single_word", false},  {"normalized", false},    {"special", token.special}};
}

inline nlohmann::json post_processor_json(const TokenizerData& data) {
  nlohmann::json json{{"type", "TemplateProcessing"}, {"special_tokens", nlohmann::json::object()}};
  const auto add_piece = [&](const char* kind, const std::string& id) {
    json["single"].push_back({{kind, {{"id", id}, {"type_id", 0}}}});
  };
  const auto add_token = [&](Index id) {
    const std::string text = token_text(data, id);
    add_piece("SpecialToken", text);
    json["special_tokens"][text] = {
        {"id", text}, {"ids", nlohmann::json::array({id})}, {"tokens", nlohmann::json::array({text})}};
  };
  if (data.first) add_token(*data.first);
  add_piece("Sequence", "A");
  if (data.last) add_token(*data.last);
  json["pair"] = json["single"];
  json["pair"].push_back({{"Sequence", {{"id", "B"}, {"type_id", 1}}}});
  return json;
}

inline nlohmann::json tokenizer_json(const TokenizerData& data) {
  nlohmann::json added = nlohmann::json::array();
  for (const auto& [id, token] : data.added) added.emplace_back(added_token_json(token))["id"] = id;
  return {{"version", "1.0"},
          {"added_tokens", added},
          {"pre_tokenizer", data.splitter.json()},
          {"post_processor", post_processor_json(data)},
          {"decoder", WordSplitter::of_gpt2(false).json()},
          {"model",
           {{"type", "BPE"},
            {"ignore_merges", !data.table.whole_words.empty()},
            {"vocab", data.table.ids},
            {"merges", data.table.merge_lines}}}};
}

inline void write_tokenizer(const std::filesystem::path& folder, const TokenizerData& data) {
  const bool gpt2s = data.splitter.is_gpt2s() && data.table.whole_words.empty();
  nlohmann::json config{{"tokenizer_class", gpt2s ? "GPT2Tokenizer" : "PreTrainedTokenizerFast"},
                        {"add_prefix_space", data.splitter.prefix_space()},
                        {"add_bos_token", data.first.has_value()},
                        {"add_eos_token", data.last.has_value()}};
  for (const auto& [id, token] : data.added)
    config["added_tokens_decoder"][to_text(id)] = added_token_json(token);
  if (data.first) config["bos_token"] = token_text(data, *data.first);
  if (const auto end = data.last ? data.last : data.end) config["eos_token"] = token_text(data, *end);
  require(!std::filesystem::exists(folder / "tokenizer.json") ||
              read_tokenizer(folder).table.ids == data.table.ids,
          folder.string(), " has the tokenizer.json of another vocabulary; choose another folder");
  std::filesystem::create_directories(folder);
  if (gpt2s) {
    std::string merges = "#version: 0.2\n";
    for (const std::string& line : data.table.merge_lines) merges += line + '\n';
    write_atomically(folder / "vocab.json", {nlohmann::json(data.table.ids).dump()});
    write_atomically(folder / "merges.txt", {merges});
  } else {
    write_atomically(folder / "tokenizer.json", {tokenizer_json(data).dump()});
  }
  write_atomically(folder / "tokenizer_config.json", {config.dump(2), "\n"});
}

}  // namespace attnpos::io::detail
