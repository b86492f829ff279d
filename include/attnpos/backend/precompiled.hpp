#pragma once

#include "attnpos/backend/cpu.hpp"
#ifdef ATTNPOS_PRECOMPILED_CUDA
#include "attnpos/backend/cuda/declaration.hpp"
#endif

// ATTNPOS_PRECOMPILE(LIST, ...) spares a file that links attnpos::kernels the templates in
// LIST(PREFIX, Backend, ...). The one file that defines ATTNPOS_LIBRARY_OF as a backend compiles them.
// Nothing listed may hold an Eigen object, whose alignment follows each file's own flags.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#ifdef ATTNPOS_PRECOMPILED_CUDA
#define ATTNPOS_DECLARE_PRECOMPILED(LIST, ...)      \
  LIST(extern template, Cuda<float>, __VA_ARGS__);  \
  LIST(extern template, Cuda<double>, __VA_ARGS__); \
  LIST(extern template, Cpu<float>, __VA_ARGS__);   \
  LIST(extern template, Cpu<double>, __VA_ARGS__)
#elif defined(ATTNPOS_KERNELS)
#define ATTNPOS_DECLARE_PRECOMPILED(LIST, ...)    \
  LIST(extern template, Cpu<float>, __VA_ARGS__); \
  LIST(extern template, Cpu<double>, __VA_ARGS__)
#else
#define ATTNPOS_DECLARE_PRECOMPILED(...) static_assert(true)
#endif

#ifdef ATTNPOS_LIBRARY_OF
#define ATTNPOS_PRECOMPILE(LIST, ...) LIST(template, ATTNPOS_LIBRARY_OF, __VA_ARGS__)
#else
#define ATTNPOS_PRECOMPILE ATTNPOS_DECLARE_PRECOMPILED
#endif

// For a rule, given the arguments of its BoundRule.
#define ATTNPOS_SWEEP(PREFIX, B, ...)                                          \
  PREFIX void detail::Engine<B>::sweep<detail::rules::BoundRule<__VA_ARGS__>>( \
      const void*, const detail::RuleCalls<B::Scalar>&)
#define ATTNPOS_TILES(PREFIX, B, ...)                                                 \
  PREFIX const char* detail::Engine<B>::tiles<detail::rules::BoundRule<__VA_ARGS__>>( \
      const void*, const detail::gpu::TileLaunch&)

#define ATTNPOS_ONE_CLASS(PREFIX, B, Name) PREFIX class Name<B>
#define ATTNPOS_ONE_STRUCT(PREFIX, B, Name) PREFIX struct Name<B>
#define ATTNPOS_PRECOMPILE_CLASS(Name) ATTNPOS_PRECOMPILE(ATTNPOS_ONE_CLASS, Name)
#define ATTNPOS_PRECOMPILE_STRUCT(Name) ATTNPOS_PRECOMPILE(ATTNPOS_ONE_STRUCT, Name)
// NOLINTEND(bugprone-macro-parentheses)
