#pragma once

#include "emulation/tally.hpp"
#include "support/kernel_case.hpp"

namespace attnpos::testing {

template <class B>
void add_cope(KernelCase<B>& c, Index rows) {
  const auto [table, gradient] = c.input({1, 1, rows, c.problem.queries.shape.size}, 1.0 / 64);
  c.problem.terms = {
      kernel::score_rule(CountedTableRule{}, kernel::query_curve(c.problem.queries, table, 0.125))};
  c.gradients.terms = {{c.gradients.queries, gradient}};
}

/// Builds one case on the CPU in double and one on the device, and compares them.
void compare_with_cpu(kernel::Type type, double tolerance, const auto& build, bool backward = true,
                      bool tiles = true) {
  KernelCase<Cpu<double>> host;
  KernelCase<Cuda<float>> device;
  device.type = type;
  build(host);
  build(device);
  const std::vector<Matrix> wanted = host.run(backward), found = device.run(backward);
  BOOST_TEST((device.sizes.why_not_tiles == nullptr) == tiles);
  for (std::size_t n = 0; n < wanted.size(); ++n)
    BOOST_TEST(relative_error(found[n], wanted[n], 1e-3) < tolerance,
               "result " << n << ": " << relative_error(found[n], wanted[n], 1e-3));
  ++detail::gpu::emulated_order;
}

}  // namespace attnpos::testing
