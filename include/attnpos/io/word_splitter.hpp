#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/io/json_file.hpp"
#include "attnpos/io/pattern.hpp"

namespace attnpos::io::detail {

/// Unicode's White_Space.
inline constexpr std::string_view white_space[] = {
    " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\u0085", "\u00a0", "\u1680",
    "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008",
    "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};

inline std::string_view without_first_spaces(std::string_view text) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view space : white_space)
      text.remove_prefix(text.starts_with(space) ? space.size() : 0);
  }
  return text;
}

inline std::string_view without_last_spaces(std::string_view text) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view space : white_space)
      text.remove_suffix(text.ends_with(space) ? space.size() : 0);
  }
  return text;
}

/// One step of a pre-tokenizer: what becomes of a pattern's matches.
struct Split {
  enum Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

  Pattern pattern;
  Behavior behavior = isolated;
  bool invert = false;

  void apply(std::string_view text, std::vector<std::string_view>& words) const {
    const std::vector<Pattern::Piece> pieces = pattern.pieces(text);
    std::size_t begin = 0;
    for (std::size_t n = 0; n < pieces.size(); ++n) {
      const bool matches = pieces[n].matches != invert;
      if (n + 1 < pieces.size() && joins(matches, pieces[n + 1].matches != invert)) continue;
      if (pieces[n].end > begin && (!matches || behavior != removed))
        words.push_back(text.substr(begin, pieces[n].end - begin));
      begin = pieces[n].end;
    }
  }

  bool joins(bool matches, bool next_matches) const {
    return behavior == (matches == next_matches ? contiguous
                        : matches               ? merged_with_next
                                                : merged_with_previous);
  }
};

/// The `pre_tokenizer` of tokenizer.json: cuts text into the pieces within which bytes merge. It has any
/// number of Digits and Split, and then ByteLevel.
class WordSplitter {
 public:
  static WordSplitter of_gpt2(bool prefix_space) {
    return WordSplitter({{"type", "ByteLevel"},
                         {"add_prefix_space", prefix_space},
                         {"trim_offsets", true},
                         {"use_regex", true}});
  }

  explicit WordSplitter(const nlohmann::json& json) {
    add(json);
    require(has_byte_level_, "its pre_tokenizer is ", json.dump().substr(0, 120),
            ", but it must end with ByteLevel");
  }

  template <class Take>
  void for_each_word(std::string_view text, const Take& take) const {
    if (text.empty()) return;
    std::vector<std::string_view> pieces{text};
    for (const Split& split : splits_) {
      for (const std::string_view piece : std::exchange(pieces, {})) split.apply(piece, pieces);
    }
    for (std::string_view piece : pieces) {
      const std::string prefixed = prefix_space_ && piece[0] != ' ' ? " " + std::string(piece) : "";
      if (!prefixed.empty()) piece = prefixed;
      std::vector<std::string_view> words;
      last_split_ ? last_split_->apply(piece, words) : words.push_back(piece);
      for (const std::string_view word : words) take(word);
    }
  }

 private:
  static Split parse_split(const nlohmann::json& step) {
    const std::vector<std::string> behaviors{"Isolated", "Removed", "Contiguous", "MergedWithPrevious",
                                             "MergedWithNext"};
    const auto behavior =
        std::find(behaviors.begin(), behaviors.end(), step.at("behavior").get<std::string>());
    require(behavior != behaviors.end(), "its Split has the unknown behavior ", step.at("behavior"));
    const nlohmann::json& pattern = step.at("pattern");
    return {pattern.contains("String") ? Pattern::literal(pattern["String"])
                                       : Pattern::regex(pattern.at("Regex")),
            static_cast<Split::Behavior>(behavior - behaviors.begin()), field_of(step, "invert") == true};
  }

  void add(const nlohmann::json& step) {
    const nlohmann::json& type = field_of(step, "type");
    require(!has_byte_level_, "its pre_tokenizer has ", type, " after ByteLevel, which is not supported");
    if (type == "Sequence") {
      for (const nlohmann::json& inner : step.at("pretokenizers")) add(inner);
    } else if (type == "Digits") {
      splits_.push_back({Pattern::regex(R"(\p{N})"),
                         field_of(step, "individual_digits") == true ? Split::isolated : Split::contiguous});
    } else if (type == "Split") {
      splits_.push_back(parse_split(step));
    } else {
      require(type == "ByteLevel", "its pre_tokenizer has ", type,
              ", but only Digits, Split and ByteLevel are supported");
      has_byte_level_ = true;
      prefix_space_ = field_of(step, "add_prefix_space") == true;
      if (field_of(step, "use_regex") != false)
        last_split_ = Split{
            Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)")};
    }
  }

  std::vector<Split> splits_;
  bool has_byte_level_ = false;
  bool prefix_space_ = false;
  std::optional<Split> last_split_;  // ByteLevel's own
};

}  // namespace attnpos::io::detail
