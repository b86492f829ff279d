// Chooses among the instruction sets, and compiles the element functions and the shipped rules for each.
#include <cstdlib>
#include <string>

#include "attnpos/precompiled/rules.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of names
#define ATTNPOS_JOIN(prefix, bytes) prefix##bytes
#define ATTNPOS_ENTRY(prefix, bytes) ATTNPOS_JOIN(prefix, bytes)
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
namespace detail::cpu {

using S = ATTNPOS_SCALAR;
extern "C" void ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 16)(KernelTable<S>*);
extern "C" void ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 32)(KernelTable<S>*);
extern "C" void ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 64)(KernelTable<S>*);

/// Those that were built and that the processor has, from narrow to wide.
static std::vector<KernelTable<S>> usable_sets() {
  std::vector<KernelTable<S>> sets;
#if ATTNPOS_VECTOR_WIDTHS & 16
  ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 16)(&sets.emplace_back());
#endif
#if ATTNPOS_VECTOR_WIDTHS & (32 | 64)
  __builtin_cpu_init();  // a host may call from a static object's constructor
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
#endif
#if ATTNPOS_VECTOR_WIDTHS & 32
  ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 32)(&sets.emplace_back());
#endif
#if ATTNPOS_VECTOR_WIDTHS & 64
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    ATTNPOS_ENTRY(ATTNPOS_ENTRIES, 64)(&sets.emplace_back());
#endif
  return sets;
}

static KernelTable<S> choose_set() {
  const std::vector<KernelTable<S>> sets = usable_sets();
  require(
      !sets.empty(),
      "attnpos::kernels was built for no instruction set that this processor has; see ATTNPOS_KERNEL_SETS");
  const char* const wanted = std::getenv("ATTNPOS_INSTRUCTION_SET");
  if (wanted == nullptr || *wanted == '\0') return sets.back();
  std::string names;
  for (const KernelTable<S>& set : sets) {
    if (std::string_view(set.name) == wanted) return set;
    names += to_text(" ", set.name);
  }
  throw_error("ATTNPOS_INSTRUCTION_SET is '", wanted,
              "', but this build and this processor have only:", names);
}

template <>
const KernelTable<S>& chosen_kernels() {
  static const KernelTable<S> chosen = choose_set();
  return chosen;
}

}  // namespace detail::cpu

template <>
const detail::AttentionKernels<ATTNPOS_SCALAR>& detail::chosen_attention() {
  return cpu::chosen_kernels<ATTNPOS_SCALAR>().attention;
}

ATTNPOS_ELEMENTS(template, Cpu<ATTNPOS_SCALAR>, );
ATTNPOS_RULES(template, Cpu<ATTNPOS_SCALAR>, ATTNPOS_SWEEP);

}  // namespace attnpos
