#pragma once

#include <type_traits>

#include "attnpos/kernel/cpu/instruction_set.hpp"

// The widths of the sets that attnpos::kernels was built with, in bytes, added up.
#ifndef ATTNPOS_VECTOR_WIDTHS
#define ATTNPOS_VECTOR_WIDTHS (16 | 32 | 64)
#endif

// Code that is a template of the user's, such as a rule, cannot be precompiled. It is inlined into one
// function for each instruction set, so it needs no flag, and what is not inlined keeps the file's own set.
namespace attnpos::detail::cpu::inline ATTNPOS_CPU_NAMESPACE {

template <int Bytes>
using VectorBytes = std::integral_constant<int, Bytes>;

template <int Bytes, class Body>
[[gnu::flatten]] void with_own_flags(const Body& body) {
  body(VectorBytes<Bytes>{});
}

#if defined(ATTNPOS_KERNELS) && defined(__x86_64__) && defined(__OPTIMIZE__) && !defined(__CUDACC__)

template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Body& body) {
  body(VectorBytes<32>{});
}

template <class Body>
[[gnu::target("avx2,fma,avx512f,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(const Body& body) {
  body(VectorBytes<64>{});
}

/// Calls `body(VectorBytes<n>{})`, compiled for the instruction set in use, whose vectors have `bytes`.
template <class Body>
void on_widest_vectors([[maybe_unused]] int bytes, const Body& body) {
  if constexpr ((ATTNPOS_VECTOR_WIDTHS & 64) != 0) {
    if (bytes == 64) return with_avx512(body);
  }
  if constexpr ((ATTNPOS_VECTOR_WIDTHS & 32) != 0) {
    if (bytes == 32) return with_avx2(body);
  }
  if constexpr ((ATTNPOS_VECTOR_WIDTHS & 16) != 0) with_own_flags<16>(body);
}

#else

template <class Body>
void on_widest_vectors(int, const Body& body) {
  with_own_flags<own_vector_bytes>(body);
}

#endif

}  // namespace attnpos::detail::cpu::inline ATTNPOS_CPU_NAMESPACE
