#pragma once

// A rule's sweep must become one function, to get that function's instruction set. GCC's `flatten` does
// that; Clang's reaches only one level of calls.
#if defined(__clang__) && defined(__OPTIMIZE__) && !defined(__CUDACC__)
#define ATTNPOS_BEGIN_INLINED                                                          \
  _Pragma("clang attribute push(__attribute__((always_inline)), apply_to = function)") \
      _Pragma("clang attribute push(__attribute__((flatten)), apply_to = function)")
#define ATTNPOS_END_INLINED _Pragma("clang attribute pop") _Pragma("clang attribute pop")
#else
#define ATTNPOS_BEGIN_INLINED
#define ATTNPOS_END_INLINED
#endif
