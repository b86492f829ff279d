// The README's first example, for `benchmarks/run build`.
#include <attnpos/attnpos.hpp>
using namespace attnpos;

int main() try {
  Attention<CoPE<PerHead>> attention({.width = 256, .heads = 4}, {.positions = 64});
  Eigen::MatrixXf x = Eigen::MatrixXf::Random(128, 256);
  Eigen::MatrixXf y = attention(x);
  return y.allFinite() ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
