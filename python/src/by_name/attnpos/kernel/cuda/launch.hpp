#pragma once

#include <string>
#include <string_view>

#include "attnpos/kernel/cuda/gemm_call.hpp"

// Takes the place of the header of the same name, so that the kernel's host side compiles with no CUDA
// Toolkit. Kernels are named to attnpos/cuda.py, which has NVRTC compile them. Only the tiles run this way.
namespace attnpos::detail::gpu {

int most_shared_bytes();
void launch_by_name(const std::string& kernel, Index blocks, int threads, int shared_bytes,
                    const void* argument);

template <class T>
std::string spelling() {
  const std::string_view all = __PRETTY_FUNCTION__;
  const std::size_t first = all.find("T = ") + 4;
  return std::string(all.substr(first, all.find_first_of(";]", first) - first));
}

template <class Element>
void launch(void*, Index rows, Index cols, const Element& element) {
  constexpr int threads = 256;
  const struct {
    Element element;
    Index count, cols;
  } places{element, rows * cols, cols};
  if (rows > 0 && cols > 0)
    launch_by_name("at_places<" + spelling<Element>() + ">", divide_up(rows * cols, threads), threads, 0,
                   &places);
}

// For the strips, which are planned and then refused.
template <class S>
void gemm(void*, const GemmCall<S>&) {
  throw_error("the Python package has no cuBLAS");
}

}  // namespace attnpos::detail::gpu
