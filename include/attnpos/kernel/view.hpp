#pragma once

#include <cstdint>
#include <type_traits>

#include "attnpos/kernel/half_floats.hpp"

namespace attnpos::kernel {

/// The whole numbers are for `indexed` tables alone.
enum class Type { float32, float64, bfloat16, float16, uint8, int8, int16, int32, int64 };

ATTNPOS_HOST_DEVICE constexpr bool is_whole(Type type) { return type >= Type::uint8; }

template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, BFloat16> ||
    std::is_same_v<T, Float16>;

template <Element T>
inline constexpr Type type_of = std::is_same_v<T, float>      ? Type::float32
                                : std::is_same_v<T, double>   ? Type::float64
                                : std::is_same_v<T, BFloat16> ? Type::bfloat16
                                                              : Type::float16;

ATTNPOS_HOST_DEVICE constexpr int bytes_of(Type type) {
  if (type == Type::float64 || type == Type::int64) return 8;
  if (type == Type::float32 || type == Type::int32) return 4;
  return type == Type::uint8 || type == Type::int8 ? 1 : 2;
}

/// A shape, or strides in elements.
struct Axes {
  Index batch = 0, heads = 0, tokens = 0, size = 0;
  bool operator==(const Axes&) const = default;
};

/// The strides of a shape whose elements follow one another.
ATTNPOS_HOST_DEVICE constexpr Axes without_gaps(Axes n) {
  return {n.heads * n.tokens * n.size, n.tokens * n.size, n.size, 1};
}

/// The host's numbers, in the backend's memory. An axis of length 1 or stride 0 broadcasts, and fewer heads
/// each serve as many of the queries'. A default view stands for "absent".
template <class Void>
struct ViewOf {
  Void* data = nullptr;
  Type type = Type::float32;
  Axes shape, strides;

  ViewOf() = default;
  ViewOf(Void* first, Type of, Axes lengths, Axes steps)
      : data(first), type(of), shape(lengths), strides(steps) {}
  template <class T>
  requires Element<std::remove_const_t<T>> ViewOf(T* first, Axes lengths, Axes steps)
      : ViewOf(first, type_of<std::remove_const_t<T>>, lengths, steps) {}
  template <class T>
  requires Element<std::remove_const_t<T>> ViewOf(T* first, Axes n) : ViewOf(first, n, without_gaps(n)) {}
  template <class Other>
  requires(std::is_const_v<Void> && !std::is_const_v<Other>) ViewOf(const ViewOf<Other>& other)
      : ViewOf(other.data, other.type, other.shape, other.strides) {}

  ATTNPOS_HOST_DEVICE explicit operator bool() const { return data != nullptr || shape.heads != 0; }
};

using View = ViewOf<const void>;
using MutableView = ViewOf<void>;

/// A view of signed whole numbers, bytes or bools.
struct WholeView : View {
  template <class T>
  requires(std::is_integral_v<T> && (std::is_signed_v<T> || sizeof(T) == 1))
      WholeView(const T* first, Axes lengths, Axes steps)
      : View(first,
             !std::is_signed_v<T> ? Type::uint8
             : sizeof(T) == 1     ? Type::int8
             : sizeof(T) == 2     ? Type::int16
             : sizeof(T) == 4     ? Type::int32
                                  : Type::int64,
             lengths, steps) {}
  template <class T>
  requires std::is_integral_v<T> WholeView(const T* first, Axes n) : WholeView(first, n, without_gaps(n)) {}
};

/// Numbers in a row, in the backend's memory.
template <class T>
struct List {
  const T* data = nullptr;
  Index size = 0;

  List() = default;
  List(const T* first, Index count) : data(first), size(count) {}
  template <class Container>
  requires requires(const Container& all) { static_cast<const T*>(all.data()); }
  List(const Container& all) : List(all.data(), static_cast<Index>(all.size())) {}
  template <class Container>
  requires requires(const Container& all) { all.capacity(); }
  List(const Container&& temporary) = delete;

  ATTNPOS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  ATTNPOS_HOST_DEVICE const T& operator[](Index n) const { return data[n]; }
};

/// Likewise whole numbers, of 32 or 64 bits.
struct Wholes {
  const void* data = nullptr;
  Index size = 0;
  bool wide = false;

  Wholes() = default;
  template <class T>
  requires(std::is_integral_v<T> && sizeof(T) >= 4) Wholes(const T* first, Index count)
      : data(first), size(count), wide(sizeof(T) == 8) {}
  template <class Container>
  requires requires(const Container& all) { all.data(); }
  Wholes(const Container& all) : Wholes(all.data(), static_cast<Index>(all.size())) {}
  template <class Container>
  requires requires(const Container& all) { all.capacity(); }
  Wholes(const Container&& temporary) = delete;

  ATTNPOS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  ATTNPOS_HOST_DEVICE Index operator[](Index n) const {
    return wide ? static_cast<const std::int64_t*>(data)[n] : static_cast<const std::int32_t*>(data)[n];
  }
};

}  // namespace attnpos::kernel
