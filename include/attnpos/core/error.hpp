#pragma once

#include <bit>
#include <cstdint>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace attnpos {

/// What the library throws on bad input, in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(12);
  out << std::boolalpha;
  (out << ... << pieces);
  return out.str();
}

template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
  throw Error(text(pieces...));
}

/// Reads the exponent's bits, because -ffast-math turns std::isfinite into `true`.
inline bool is_finite(double x) { return ((std::bit_cast<std::uint64_t>(x) >> 52) & 0x7ff) != 0x7ff; }

}  // namespace detail

/// Throws an Error made of `pieces` unless `condition` holds.
template <class... Pieces>
void require(bool condition, const Pieces&... pieces) {
  if (!condition) detail::fail(pieces...);
}

}  // namespace attnpos
