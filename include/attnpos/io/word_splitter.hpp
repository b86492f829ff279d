#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/core/error.hpp"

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

/// Cuts UTF-8 text into the pieces within which GPT-2 merges bytes.
class WordSplitter {
 public:
  WordSplitter() {
    const std::string space = R"(\t-\r\x{85}\p{Z})";  // Unicode's White_Space, which PCRE2's \s is not
    const std::string pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^)" + space +
                                R"(\p{L}\p{N}]+|[)" + space + "]+(?![^" + space + "])|[" + space + "]+";
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile_8(bytes(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
        pcre2_code_free_8);
    require(code_ != nullptr, "the tokenizer needs a PCRE2 with Unicode support; it gave error ", error);
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // without it, matching is only slower
  }

  /// `first_byte` is where `text` begins in what the caller was given.
  std::vector<std::string_view> split(std::string_view text, std::size_t first_byte) const {
    const std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> match(
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    std::vector<std::string_view> words;
    for (std::size_t at = 0; at < text.size(); at += words.back().size()) {
      // The first match checks the whole text; checking it again each time would be quadratic.
      const std::uint32_t options = at == 0 ? 0 : PCRE2_NO_UTF_CHECK;
      const int result =
          pcre2_match_8(code_.get(), bytes(text), text.size(), at, options, match.get(), nullptr);
      if (PCRE2_ERROR_UTF8_ERR21 <= result && result <= PCRE2_ERROR_UTF8_ERR1)
        throw_error("the text is not valid UTF-8 at byte ", first_byte + pcre2_get_startchar_8(match.get()),
                    "; save it as UTF-8");
      require(result >= 0, "splitting the text failed at byte ", first_byte + at, " with PCRE2 error ",
              result);
      words.push_back(text.substr(at, pcre2_get_ovector_pointer_8(match.get())[1] - at));
    }
    return words;
  }

 private:
  static PCRE2_SPTR8 bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace attnpos::io::detail
