#include <attnpos/attnpos.hpp>

/// With all scores equal, causal attention gives the running mean of the values.
int main() try {
  const attnpos::AttentionFunction<attnpos::CoPE<>> attend({.width = 1});
  const Eigen::VectorXf zeros = Eigen::VectorXf::Zero(40);
  const Eigen::VectorXf values = Eigen::VectorXf::LinSpaced(40, 0, 39);
  return (attend(zeros, zeros, values) - values / 2).norm() < 1e-3F ? 0 : 1;
} catch (const std::exception&) {
  return 2;
}
