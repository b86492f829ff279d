#pragma once

#include "attnpos/kernel/cpu/conversions.hpp"
#include "attnpos/kernel/cpu/rows.hpp"

// AVX512-BF16 multiplies two pairs of bfloat16 in each lane, and adds both products to a float. A pair has
// the size of a float, so a matrix of pairs is kept as one of floats, with half the depth.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

#if defined(__AVX512F__) && defined(ATTNPOS_X86_ASSEMBLY)

template <class S>
inline constexpr bool has_pairs = std::is_same_v<S, float>;

/// Intel's processors take longer for the pairs than for floats.
inline bool pairs_are_faster() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
}

struct PairProducts {
  using V = Vector<float>;
  using R = Registers<V::size>;
  static constexpr bool scales = true;

  static V broadcast(const float* pair) { return R::vector_of(R::Words{} + R::load<std::uint32_t>(pair)); }

  static V add_product(const V& a, const V& b, const V& sum) {
    R::Words words = R::words_of(sum);
    asm("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(words) : "v"(R::words_of(a)), "v"(R::words_of(b)));
    return R::vector_of(words);
  }

  /// The 32 numbers of `first` and `second`, rounded, with each two neighbours as a pair.
  static V of_neighbours(const V& first, const V& second) {
    R::Words words;
    asm("vcvtne2ps2bf16 {%1, %2, %0|%0, %2, %1}"
        : "=v"(words)
        : "v"(R::words_of(first)), "v"(R::words_of(second)));
    return R::vector_of(words);
  }

  /// Lane l has the pair of first[l] and second[l], rounded.
  static V of_lanes(const V& first, const V& second) {
    const R::Words lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const R::Words order = lanes | (lanes + 16) << 16;
    R::Words words;
    asm("vpermw {%2, %1, %0|%0, %1, %2}"
        : "=v"(words)
        : "v"(order), "v"(R::words_of(of_neighbours(first, second))));
    return R::vector_of(words);
  }
};

#else

template <class S>
inline constexpr bool has_pairs = false;
inline bool pairs_are_faster() { return false; }
struct PairProducts;

#endif

/// Names the products for S, so that they are needed only where they exist.
template <class S>
using PairsOf = std::conditional_t<sizeof(S) != 0, PairProducts, void>;

/// Row n of `to` gets the pairs of the rows 2n and 2n + 1 of `from`, which begins `before` rows of zeros
/// earlier, and ends in zeros too. Its columns are whole vectors.
template <class S>
void pair_rows(Rows<S> to, ConstRows<S> from, Index before = 0) {
  using V = Vector<S>;
  for (Index n = 0; 2 * n < before + from.rows; ++n) {
    const Index first = 2 * n - before;
    for (Index c = 0; c < from.cols; c += V::size) {
      const V low = first >= 0 ? V::load(&from(first, c)) : V(0);
      const V high = first + 1 < from.rows ? V::load(&from(first + 1, c)) : V(0);
      PairsOf<S>::of_lanes(low, high).store(&to(n, c));
    }
  }
}

/// Column n of `to` gets the pairs of the columns 2n and 2n + 1 of `from`, whose columns are whole vectors.
template <class S>
void pair_columns(Rows<S> to, ConstRows<S> from) {
  using V = Vector<S>;
  for (Index r = 0; r < from.rows; ++r) {
    for (Index c = 0; c < from.cols; c += 2 * V::size) {
      const V second = c + V::size < from.cols ? V::load(&from(r, c + V::size)) : V(0);
      PairsOf<S>::of_neighbours(V::load(&from(r, c)), second).store(&to(r, c / 2));
    }
  }
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
