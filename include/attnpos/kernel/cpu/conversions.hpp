#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "attnpos/kernel/cpu/vector.hpp"
#include "attnpos/kernel/view.hpp"

// An instruction that is written out needs no compiler flag. Every processor with AVX2 has F16C.
#if defined(__AVX2__) && !defined(__CUDACC__)
#define ATTNPOS_X86_ASSEMBLY
#endif

// Vectors from and to memory of another element type.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Calls `body(T{})` for the element type.
template <class Body>
[[gnu::always_inline]] inline void with_element(kernel::Type type, const Body& body) {
  switch (type) {
    case kernel::Type::float32:
      return body(float{});
    case kernel::Type::float64:
      return body(double{});
    case kernel::Type::bfloat16:
      return body(kernel::BFloat16{});
    default:
      return body(kernel::Float16{});
  }
}

template <class To, class From>
To converted(From x) {
  return To(static_cast<std::conditional_t<sizeof(From) == 2 || sizeof(To) == 2, float, To>>(x));
}

/// The registers that hold `Count` numbers of 32 and of 16 bits.
template <Index Count>
struct Registers {
  using Words [[gnu::vector_size(4 * Count)]] = std::uint32_t;
  using Halves [[gnu::vector_size(2 * Count)]] = std::uint16_t;

  template <class Register>
  static Register load(const void* from) {
    Register x;
    std::memcpy(&x, from, sizeof x);
    return x;
  }
  static Words words_of(const Vector<float, 4 * Count>& x) {
    Words words;
    x.store(reinterpret_cast<float*>(&words));
    return words;
  }
  static Vector<float, 4 * Count> vector_of(const Words& words) {
    return Vector<float, 4 * Count>::load(reinterpret_cast<const float*>(&words));
  }
};

template <class V, class T>
inline constexpr bool converts_at_once =
#ifdef ATTNPOS_X86_ASSEMBLY
    std::is_same_v<typename V::Scalar, float> && sizeof(T) == 2 && V::size >= 8;
#else
    false;
#endif

template <class V, class T>
[[gnu::always_inline]] inline V load_as(const T* from) {
  using S = typename V::Scalar;
  if constexpr (std::is_same_v<T, S>) {
    return V::load(from);
  } else if constexpr (converts_at_once<V, T>) {
#ifdef ATTNPOS_X86_ASSEMBLY
    using R = Registers<V::size>;
    const auto halves = R::template load<typename R::Halves>(from);
    typename R::Words words;
    if constexpr (std::is_same_v<T, kernel::Float16>) {
      asm("vcvtph2ps {%1, %0|%0, %1}" : "=v"(words) : "v"(halves));
      return R::vector_of(words);
    }
    asm("vpmovzxwd {%1, %0|%0, %1}" : "=v"(words) : "v"(halves));  // GCC would widen each half apart
    return R::vector_of(words << 16);
#endif
  } else {
    S lanes[V::size];
    for (Index l = 0; l < V::size; ++l) lanes[l] = converted<S>(from[l]);
    return V::load(lanes);
  }
}

/// It rounds as the constructor of T does.
template <class V, class T>
[[gnu::always_inline]] inline void store_as(T* to, const V& x) {
  using S = typename V::Scalar;
  if constexpr (std::is_same_v<T, S>) {
    x.store(to);
  } else if constexpr (converts_at_once<V, T>) {
#ifdef ATTNPOS_X86_ASSEMBLY
    using R = Registers<V::size>;
    const typename R::Words words = R::words_of(x);
    typename R::Halves halves;
    if constexpr (std::is_same_v<T, kernel::Float16>) {
      asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=v"(halves) : "v"(words));
    } else {
      const typename R::Words rounded = (words + 0x7fffU + (words >> 16 & 1)) >> 16;
      halves = __builtin_convertvector((words & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : rounded,
                                       typename R::Halves);
    }
    std::memcpy(static_cast<void*>(to), &halves, sizeof halves);
#endif
  } else {
    S lanes[V::size];
    x.store(lanes);
    for (Index l = 0; l < V::size; ++l) to[l] = converted<T>(lanes[l]);
  }
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
