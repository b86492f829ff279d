#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/core/error.hpp"

namespace attnpos::io::detail {

/// Since PCRE2 10.40, \p{Han} also takes the signs that Han shares with other scripts, and \p{sc:Han} does
/// not.
inline std::string as_plain_script(std::string_view item) {
  if (!item.starts_with("\\p{") && !item.starts_with("\\P{")) return std::string(item);
  const std::string script = std::string(item).insert(item.size() > 3 && item[3] == '^' ? 4 : 3, "sc:");
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code_8* const code = pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(script.data()), script.size(),
                                             PCRE2_UTF, &error, &offset, nullptr);
  const bool is_script = code != nullptr;
  pcre2_code_free_8(code);
  return is_script ? script : std::string(item);
}

/// `ruby` in PCRE2's dialect. tokenizer.json has Ruby's; where the two differ it is translated, or
/// else refused.
inline std::string from_ruby_dialect(const std::string& ruby) {
  const std::string space = R"(\t-\r\x{85}\p{Z})";  // Unicode's White_Space, which PCRE2's \s is not
  // Unicode's Alphabetic, marks, digits and connectors. Outside a class Ruby adds six numerals of Latin-1.
  const std::string letter =
      R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})";
  const std::string numerals = R"(\x{b2}\x{b3}\x{b9}\x{bc}-\x{be})";
  const std::string word = "[" + letter + numerals + "]";
  const std::map<std::string, std::string, std::less<>> inside{{"\\s", space}, {"\\w", letter}};
  const std::map<std::string, std::string, std::less<>> outside{
      {"\\s", "[" + space + "]"},
      {"\\S", "[^" + space + "]"},
      {"\\w", word},
      {"\\W", "[^" + letter + numerals + "]"},
      {"\\b", "(?(?<=" + word + ")(?!" + word + ")|(?=" + word + "))"},
      {"\\B", "(?(?<=" + word + ")(?=" + word + ")|(?!" + word + "))"}};
  std::string pattern;
  bool in_class = false;
  for (std::size_t at = 0; at < ruby.size();) {
    const std::string_view rest = std::string_view(ruby).substr(at);
    const bool braced = rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{");
    const std::string_view item = rest.substr(0, braced ? (std::min)(rest.find('}'), rest.size() - 1) + 1
                                                 : rest[0] == '\\' ? 2
                                                                   : 1);
    const bool differs =
        item == "\\h" || item == "\\H" || item == "\\v" ||
        (in_class ? item == "[" || item == "\\W" || rest.starts_with("&&")
                  : rest.starts_with("}+") || rest.starts_with("{,") || rest.starts_with("(?m"));
    require(!differs, "the pattern of its Split is not supported from ", rest.substr(0, 20));
    if (item == "[" || item == "]") in_class = item == "[";
    const auto& translations = in_class ? inside : outside;
    const auto found = translations.find(item);
    pattern += found != translations.end() ? found->second : as_plain_script(item);
    at += item.size();
  }
  return pattern;
}

/// A regular expression on UTF-8. Const calls are safe from several threads.
class Pattern {
 public:
  struct Piece {
    std::size_t begin, end;
    bool matches;
  };

  static Pattern regex(const std::string& ruby) {
    return {from_ruby_dialect(ruby), PCRE2_UCP | PCRE2_MULTILINE};
  }
  static Pattern literal(const std::string& text) { return {text, PCRE2_LITERAL}; }

  /// The matches and what lies between them. `text` must have passed `require_utf8`.
  std::vector<Piece> pieces(std::string_view text) const {
    const Match match = new_match();
    const PCRE2_SIZE* const found = pcre2_get_ovector_pointer_8(match.get());
    std::vector<Piece> all;
    std::size_t at = 0;
    while (at < text.size()) {
      const std::uint32_t options = PCRE2_NO_UTF_CHECK | (all.empty() ? 0 : PCRE2_NOTEMPTY_ATSTART);
      const auto search = [&](std::uint32_t more) {
        return pcre2_match_8(code_.get(), bytes(text), text.size(), at, options | more, match.get(), nullptr);
      };
      int result = search(0);
      // A repeated group takes stack for each turn. The interpreter has the heap for that.
      if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
      if (result == PCRE2_ERROR_NOMATCH) break;
      require(result >= 0, "splitting the text failed with PCRE2 error ", result, " at \"",
              text.substr(at, 20), "\"");
      if (found[0] > at) all.push_back({at, found[0], false});
      all.push_back({found[0], found[1], true});
      at = found[1];
    }
    if (at < text.size()) all.push_back({at, text.size(), false});
    return all;
  }

  static void require_utf8(std::string_view text) {
    static const Pattern anything = literal("");
    const Match match = new_match();
    const int result =
        pcre2_match_8(anything.code_.get(), bytes(text), text.size(), 0, 0, match.get(), nullptr);
    if (PCRE2_ERROR_UTF8_ERR21 <= result && result <= PCRE2_ERROR_UTF8_ERR1)
      throw_error("the text is not valid UTF-8 at byte ", pcre2_get_startchar_8(match.get()),
                  "; save it as UTF-8");
  }

 private:
  using Match = std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)>;

  Pattern(const std::string& pattern, std::uint32_t options) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile_8(bytes(pattern), pattern.size(), PCRE2_UTF | options, &error, &offset, nullptr),
        pcre2_code_free_8);
    if (code_ == nullptr) {
      PCRE2_UCHAR8 reason[200];
      pcre2_get_error_message_8(error, reason, sizeof reason);
      throw_error("PCRE2 refuses the pattern ", pattern.substr(0, 200), " at byte ", offset, ": ",
                  reinterpret_cast<const char*>(reason));
    }
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // without it, matching is only slower
  }

  static Match new_match() { return {pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8}; }
  static PCRE2_SPTR8 bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace attnpos::io::detail
