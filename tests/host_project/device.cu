#include <attnpos/attnpos.hpp>
#include <attnpos/backend/cuda.hpp>
#include <iostream>
using namespace attnpos;

int main() {
  try {
    Attention<CoPE<PerHead>, Cuda<float>> attention({.width = 256, .heads = 4}, {.positions = 64});
    const Eigen::MatrixXf x = Eigen::MatrixXf::Random(128, 256);
    const bool agrees = attention(x).isApprox(Attention<CoPE<PerHead>>({.width = 256, .heads = 4})(x), 1e-4F);
    std::cout << (agrees ? "agrees with the CPU\n" : "differs from the CPU\n");
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
}
