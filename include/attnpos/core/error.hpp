#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "attnpos/core/config.hpp"

namespace attnpos {

/// What the library throws on bad input, in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// Refers to anything printable, so that a stream's code is compiled once and not for each message.
class Piece {
 public:
  Piece(const char* text)
      : value_(text),
        print_([](std::ostream& out, const void* of) { out << static_cast<const char*>(of); }) {}
  /// Such as std::fixed.
  Piece(std::ios_base& (*manipulator)(std::ios_base&)) : manipulator_(manipulator) {}
  template <class T>
  requires(!std::is_function_v<T>) Piece(const T& value)
      : value_(static_cast<const void*>(&value)),
        print_([](std::ostream& out, const void* of) { out << *static_cast<const T*>(of); }) {}

  void print(std::ostream& out) const {
    if (manipulator_ != nullptr) out << manipulator_;
    if (print_ != nullptr) print_(out, value_);
  }

 private:
  const void* value_ = nullptr;
  void (*print_)(std::ostream&, const void*) = nullptr;
  std::ios_base& (*manipulator_)(std::ios_base&) = nullptr;
};

[[gnu::noinline]] inline std::string join(std::initializer_list<Piece> pieces) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(12);
  out << std::boolalpha;
  for (const Piece& piece : pieces) piece.print(out);
  return out.str();
}

[[noreturn, gnu::cold, gnu::noinline]] inline void raise(std::initializer_list<Piece> pieces) {
  throw Error(join(pieces));
}

}  // namespace detail

/// The pieces as a stream prints them, in any locale.
template <class... Pieces>
std::string to_text(const Pieces&... pieces) {
  return detail::join({pieces...});
}

template <class... Pieces>
[[noreturn]] void throw_error(const Pieces&... pieces) {
  detail::raise({pieces...});
}

/// Throws an Error made of `pieces` unless `condition` holds.
template <class... Pieces>
void require(bool condition, const Pieces&... pieces) {
  if (!condition) detail::raise({pieces...});
}

/// Returns `size`, if it is from `least` to 2^30: a product of two such sizes cannot overflow.
inline Index checked_size(const char* name, Index size, Index least = 1) {
  constexpr Index most = Index{1} << 30;
  require(size >= least, name, least == 0 ? " must not be negative" : " must be positive", ", got ", size);
  require(size <= most, name, " is ", size, ", above the limit of ", most);
  return size;
}

/// Reads the exponent's bits, because -ffast-math turns std::isfinite into `true`.
inline bool is_finite(double x) { return ((std::bit_cast<std::uint64_t>(x) >> 52) & 0x7ff) != 0x7ff; }

}  // namespace attnpos
