#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/io/bpe_table.hpp"
#include "attnpos/io/word_splitter.hpp"

// Reads the tokenizer of a Hugging Face folder as transformers 5 does. A setting that would change the ids is
// honoured, or refused by name.
namespace attnpos::io::detail {

inline constexpr std::string_view end_of_text = "<|endoftext|>";

/// Found in a text before that is cut into words.
struct AddedToken {
  std::string text;
  bool lstrip = false;  // it swallows the white space before it
  bool rstrip = false;
  bool normalized = false;  // it is sought only in what the others have left
};

struct TokenizerData {
  BpeTable table;
  std::map<Index, AddedToken> added = {};
  WordSplitter splitter = WordSplitter::of_gpt2(false);
  std::optional<Index> first = {}, last = {};  // put around every text
  std::optional<Index> end = {};
  FolderFiles files = {};              // that describe it, for saving
  std::string config_with_class = {};  // tokenizer_config.json, if that does not name the class itself

  Index size() const { return larger(table.size(), added.empty() ? 0 : added.rbegin()->first + 1); }

  std::optional<Index> find(const std::string& text) const {
    for (const auto& [id, token] : added) {
      if (token.text == text) return id;
    }
    const auto found = table.ids.find(text);
    return found == table.ids.end() ? std::nullopt : std::optional(found->second);
  }

  /// `token` is a text, or an object with its `content`. With no `id` it keeps the one it has, or gets the
  /// next.
  Index add(const nlohmann::json& token, std::optional<Index> id = {}) {
    const auto text = (token.is_object() ? token.at("content") : token).get<std::string>();
    require(!text.empty(), "an added token is empty");
    require_only(token, "single_word", false);
    const Index expected = find(text).value_or(size());
    require(id.value_or(expected) == expected, "the added token \"", text, "\" has the id ", id.value_or(0),
            ", but its place is ", expected);
    if (id || !added.contains(expected))
      added[expected] = {text, field_of(token, "lstrip") == true, field_of(token, "rstrip") == true,
                         field_of(token, "normalized").is_null() ? field_of(token, "special") == false
                                                                 : token["normalized"] == true};
    return expected;
  }

  void add_in_order(const std::map<Index, nlohmann::json>& tokens) {
    for (const auto& [id, token] : tokens) add(token, id);
  }
};

inline Index token_id(const nlohmann::json& id) {
  require(is_whole(id), "the token id ", id, " is not a whole number");
  return id.get<Index>();
}

inline BpeTable parse_vocabulary(const nlohmann::json& json) {
  for (const auto& item : json.items())
    require(is_whole(item.value()), "the id of \"", item.key(), "\" is ", item.value(),
            ", not a whole number");
  return BpeTable(json.get<std::unordered_map<std::string, Index>>());
}

inline void add_merges(TokenizerData& data, std::string_view contents, const std::filesystem::path& path) {
  BpeTable& table = data.table;
  if (contents.starts_with("\xEF\xBB\xBF")) contents.remove_prefix(3);
  std::istringstream lines{std::string(contents)};
  std::string line;
  for (Index number = 1; std::getline(lines, line); ++number) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty() || line.starts_with("#version")) continue;
    try {
      table.add_merge(line);
    } catch (const Error& error) {
      throw_error(path.string(), ", line ", number, ": ", error.what(),
                  ". Give the merges of this vocabulary");
    }
  }
  std::vector<bool> merged(table.bytes.size());
  for (const auto& merge : table.merges) merged[merge.second.result] = true;
  for (Index id = 0; id < table.size(); ++id) {
    const std::string& token = table.bytes[id];
    const bool special = data.added.contains(id) || token.starts_with('<') || token.starts_with('[');
    require(merged[id] || token.size() == 1 || special, path.string(), " has no merge for the token \"",
            token, "\", so it is cut off or belongs to another vocabulary. Download it again");
  }
}

inline void parse_post_processor(const nlohmann::json& json, TokenizerData& data) {
  if (json.is_null() || json.at("type") == "ByteLevel") return;
  if (json.at("type") == "Sequence") {
    for (const auto& part : json.at("processors")) parse_post_processor(part, data);
    return;
  }
  require(json.at("type") == "TemplateProcessing", "its post_processor is ", json.at("type"),
          ", which is not supported");
  std::optional<Index>* place = &data.first;
  for (const auto& piece : json.at("single")) {
    if (piece.contains("Sequence")) {
      place = &data.last;
      continue;
    }
    const auto& ids =
        json.at("special_tokens").at(piece.at("SpecialToken").at("id").get<std::string>()).at("ids");
    require(ids.size() == 1 && !*place,
            "its post_processor puts several tokens at one end of a text, which is not supported");
    *place = token_id(ids[0]);
    require(*place >= 0 && *place < data.size(), "its post_processor has the unknown token ", ids[0]);
  }
}

inline void require_no_normalizer(const nlohmann::json& json) {
  require(json.is_null() || field_of(json, "type") == "Sequence", "its normalizer is ",
          json.dump().substr(0, 80), ", but none is supported");
  for (const auto& part : field_of(json, "normalizers")) require_no_normalizer(part);
}

inline TokenizerData parse_tokenizer_json(const nlohmann::json& json) {
  const nlohmann::json& model = json.at("model");
  require_no_normalizer(field_of(json, "normalizer"));
  WordSplitter splitter(json.at("pre_tokenizer"));
  require_only(model, "type", "BPE");
  require_only(model, "dropout", 0);
  require_only(model, "continuing_subword_prefix", "");
  require_only(model, "end_of_word_suffix", "");
  TokenizerData data{parse_vocabulary(model.at("vocab")), {}, std::move(splitter)};
  if (field_of(model, "ignore_merges") == true) data.table.keep_words_whole();
  if (!data.table.has_every_byte()) {
    require_only(model, "unk_token", nullptr);
    require_only(model, "byte_fallback", false);
  }
  for (const auto& merge : model.at("merges"))
    data.table.add_merge(merge.is_array()
                             ? merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>()
                             : merge.get<std::string>());
  std::map<Index, nlohmann::json> added;
  for (const auto& token : field_of(json, "added_tokens")) added[token_id(token.at("id"))] = token;
  data.add_in_order(added);
  parse_post_processor(field_of(json, "post_processor"), data);
  return data;
}

/// Every token that a configuration names, in the order in which transformers adds them. `keys` are the
/// configuration's, as they stand in its file.
inline std::vector<nlohmann::json> special_tokens(const nlohmann::json& config,
                                                  const std::vector<std::string>& keys) {
  std::vector<nlohmann::json> tokens;
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (const nlohmann::json token = field_of(config, to_text(role, "_token")); !token.is_null())
      tokens.push_back(token);
  }
  for (const std::string& key : keys) {
    const nlohmann::json& token = field_of(config, key);
    if (key.ends_with("_token") && (token.is_string() || token.contains("content"))) tokens.push_back(token);
  }
  for (const char* list :
       {"model_specific_special_tokens", "additional_special_tokens", "extra_special_tokens"}) {
    for (const auto& token : field_of(config, list)) tokens.push_back(token);
  }
  return tokens;
}

inline std::vector<std::string> keys_in_order(const FolderFiles& files) {
  std::vector<std::string> keys;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!files.contains(name)) continue;
    const auto json = nlohmann::ordered_json::parse(files.at(name), nullptr, false);
    for (const auto& item : json.items()) keys.push_back(item.key());
  }
  return keys;
}

/// GPT-2's class takes only the vocabulary, the merges and the post-processor from tokenizer.json. The
/// generic class takes it as stored, and has no special tokens of its own.
enum class TokenizerClass { unnamed, gpt2, generic };

inline TokenizerClass tokenizer_class(const std::filesystem::path& folder, const nlohmann::json& config,
                                      bool has_one_file) {
  const nlohmann::json model =
      read_optional_json_object(folder / "config.json", [](const nlohmann::json& json) { return json; });
  const nlohmann::json& kind =
      field_of(field_of(config, "tokenizer_class").is_null() ? model : config, "tokenizer_class");
  if (kind == "GPT2Tokenizer" || kind == "GPT2TokenizerFast") return TokenizerClass::gpt2;
  if (kind.is_null() && model.empty())
    return config.contains("add_prefix_space") ? TokenizerClass::gpt2 : TokenizerClass::unnamed;
  if (kind.is_null())
    return field_of(model, "model_type") == "llama" ? TokenizerClass::generic : TokenizerClass::gpt2;
  const bool llamas = has_one_file && (kind == "LlamaTokenizer" || kind == "LlamaTokenizerFast");
  require(llamas || kind == "PreTrainedTokenizerFast" || kind == "TokenizersBackend", "tokenizer_class is ",
          kind, ", but only GPT-2's and the generic one are supported");
  return TokenizerClass::generic;
}

/// Lays tokenizer_config.json, and the files that came before it, over the vocabulary.
inline void configure(const std::filesystem::path& folder, nlohmann::json config, bool has_one_file,
                      TokenizerData& data) {
  const TokenizerClass kind = tokenizer_class(folder, config, has_one_file);
  if (kind != TokenizerClass::unnamed && field_of(config, "tokenizer_class").is_null()) {
    // Saved elsewhere, it may have no config.json beside it to tell its class.
    nlohmann::json named = config;
    named["tokenizer_class"] = kind == TokenizerClass::gpt2 ? "GPT2Tokenizer" : "PreTrainedTokenizerFast";
    data.config_with_class = named.dump(2);
  }
  require_only(config, "split_special_tokens", false);
  if (kind == TokenizerClass::gpt2) {
    data.splitter = WordSplitter::of_gpt2(field_of(config, "add_prefix_space") == true);
    data.table.whole_words.clear();
  }

  std::map<Index, nlohmann::json> added;
  for (const auto& item : field_of(config, "added_tokens_decoder").items())
    added[token_id(nlohmann::json::parse(item.key()))] = item.value();
  if (!config.contains("added_tokens_decoder")) {
    read_optional_json_object(folder / "special_tokens_map.json",
                              [&](const nlohmann::json& json) { config.update(json); });
    const std::vector<nlohmann::json> specials = special_tokens(config, {});
    read_optional_json_object(folder / "added_tokens.json", [&](const nlohmann::json& json) {
      for (const auto& item : json.items()) {
        const bool special = std::any_of(specials.begin(), specials.end(), [&](const nlohmann::json& token) {
          return token == item.key() || field_of(token, "content") == item.key();
        });
        if (!data.added.contains(token_id(item.value())))
          added[token_id(item.value())] = {{"content", item.key()}, {"special", special}};
      }
    });
  }
  data.add_in_order(added);

  const bool stock = data.find(std::string(end_of_text)) && kind != TokenizerClass::generic;
  for (const char* role : {"bos_token", "eos_token", "unk_token"}) {
    if (stock && !config.contains(role)) config[role] = end_of_text;
  }
  for (const nlohmann::json& token : special_tokens(config, keys_in_order(data.files))) data.add(token);
  if (!field_of(config, "eos_token").is_null()) data.end = data.add(config["eos_token"]);
  if (has_one_file) return;  // its post-processor has said what goes around a text
  for (const auto& [role, place] : {std::pair{"bos_token", &data.first}, {"eos_token", &data.last}}) {
    if (field_of(config, to_text("add_", role)) != true) continue;
    require(!field_of(config, role).is_null(), "add_", role, " is true, but there is no ", role);
    *place = data.add(config[role]);
  }
}

inline std::vector<std::string> tokenizer_file_names(const std::filesystem::path& folder) {
  std::vector<std::string> names{"tokenizer.json",
                                 "vocab.json",
                                 "merges.txt",
                                 "tokenizer.model",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "chat_template.jinja",
                                 "chat_template.json"};
  const std::filesystem::path more = "additional_chat_templates";
  if (!std::filesystem::is_directory(folder / more)) return names;
  for (const auto& entry : std::filesystem::directory_iterator(folder / more))
    names.push_back(more / entry.path().filename());
  return names;
}

/// tokenizer.json comes first, as in transformers.
inline TokenizerData read_tokenizer(const std::filesystem::path& folder) {
  const bool has_one_file = std::filesystem::exists(folder / "tokenizer.json");
  TokenizerData data = has_one_file
                           ? read_json_object(folder / "tokenizer.json", parse_tokenizer_json)
                           : TokenizerData{read_json_object(folder / "vocab.json", parse_vocabulary)};
  data.files = read_files(folder, tokenizer_file_names(folder));
  read_optional_json_object(folder / "tokenizer_config.json", [&](const nlohmann::json& config) {
    configure(folder, config, has_one_file, data);
  });
  if (!has_one_file) add_merges(data, read_description(folder / "merges.txt"), folder / "merges.txt");
  return data;
}

}  // namespace attnpos::io::detail
