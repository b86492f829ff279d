// kernel.hpp on a device or in emulation, against the CPU in double and against dense matrices.
#include "support/device_case.hpp"
#include "support/probe_rules.hpp"

namespace device_kernel_test {

using namespace attnpos;
using namespace attnpos::testing;
using enum kernel::Type;

/// Causal CoPE of one head, with every matrix rounded as plain bfloat16 arithmetic rounds it, or not at all.
std::vector<Matrix> dense_cope(const std::vector<Matrix>& in, const Matrix& dy, bool rounds) {
  const auto r = [=](const Matrix& x) -> Matrix {
    return rounds ? x.unaryExpr(
                        [](double a) { return static_cast<double>(Eigen::bfloat16(static_cast<float>(a))); })
                  : x;
  };
  const Matrix &q = in[0], &k = in[1], &v = in[2], &table = in[3];
  const Index n = q.rows(), last = table.rows() - 1;
  const double scale = 1 / std::sqrt(q.cols());
  const Matrix seen = Matrix::Ones(n, n).triangularView<Eigen::Lower>();
  const Matrix s = r(scale * q * k.transpose()), z = r(0.125 * q * table.transpose());
  const Matrix gates = r(seen.array() / (1 + (-s).array().exp()));
  const Matrix p = r(gates * seen).cwiseMin(static_cast<double>(last));
  const auto low = [&](Index i, Index j) { return std::min(static_cast<Index>(p(i, j)), last - 1); };
  const Matrix share =
      Matrix::NullaryExpr(n, n, [&](Index i, Index j) { return p(i, j) - static_cast<double>(low(i, j)); });
  const Matrix rise =
      Matrix::NullaryExpr(n, n, [&](Index i, Index j) { return z(i, low(i, j) + 1) - z(i, low(i, j)); });
  const Matrix below = Matrix::NullaryExpr(n, n, [&](Index i, Index j) { return z(i, low(i, j)); });
  const Matrix e = r(s + r(below + share.cwiseProduct(rise))).array().exp() * seen.array();
  const Matrix w = r(e.array().colwise() / e.rowwise().sum().array()), dw = r(dy * v.transpose());
  const Matrix ds = r(w.cwiseProduct(dw.colwise() - w.cwiseProduct(dw).rowwise().sum()));
  const Matrix dp = r((p.array() < static_cast<double>(last)).select(ds.cwiseProduct(rise), 0));
  const Matrix dc = r(ds.array() + r(dp * seen.transpose()).array() * gates.array() * (1 - gates.array()));
  Matrix dz = Matrix::Zero(n, last + 1);
  for (Index at = 0; at < n * n; ++at) {
    const Index i = at / n, j = at % n;
    dz(i, low(i, j)) += ds(i, j) * (1 - share(i, j));
    dz(i, low(i, j) + 1) += ds(i, j) * share(i, j);
  }
  return {r(w * v), r(scale * dc * k + 0.125 * r(dz) * table), r(scale * dc.transpose() * q),
          r(w.transpose() * dy), r(0.125 * r(dz).transpose() * q)};
}

BOOST_AUTO_TEST_SUITE(device_kernel)

BOOST_AUTO_TEST_CASE(bfloat16_is_within_twice_the_error_of_plain_bfloat16_arithmetic) {
  for (const auto& [tokens, size, rows] :
       {std::array<Index, 3>{150, 64, 2}, {391, 64, 17}, {270, 32, 513}, {200, 128, 40}}) {
    KernelCase<Cuda<float>> c;
    c.type = bfloat16;
    c.start({1, 1, tokens, size}, 1, tokens);
    add_cope(c, rows);
    const std::vector<Matrix> ours = c.run(), exact = dense_cope(c.inputs, c.direction, false),
                              plain = dense_cope(c.inputs, c.direction, true);
    for (std::size_t n = 0; n < ours.size(); ++n)
      BOOST_TEST(relative_error(ours[n], exact[n]) < 2 * relative_error(plain[n], exact[n]));
    ++detail::gpu::emulated_order;
  }
}

BOOST_AUTO_TEST_CASE(lengths_offsets_windows_and_a_sink_reach_the_inner_loops) {
  for (const bool causal : {true, false}) {
    compare_with_cpu(bfloat16, 1e-2, [=](auto& c) {
      c.gradients.overwrite = causal;
      c.start({2, 2, 300, 32}, 1, 330);
      c.problem.causal = causal;
      c.problem.window = causal ? 260 : 0;
      c.problem.query_lengths = {c.place(std::vector<int>{300, 7}), 2};
      c.problem.key_lengths = {c.place(std::vector<int>{330, 200}), 2};
      std::tie(c.problem.sink, c.gradients.sink) = c.input({1, 2, 1, 1}, 0.125);
    });
    compare_with_cpu(bfloat16, 2e-2, [=](auto& c) {
      c.start({1, 1, 340, 64}, 1, 340);
      c.problem.causal = causal;
      c.problem.query_offsets = c.problem.key_offsets = {c.place(std::vector<Index>{0, 9, 9, 340}), 4};
      const auto [steps, gradient] = c.input({1, 1, 340, 1}, 1.0 / 256);
      c.problem.terms = {kernel::score_rule(SpanSumRule{}, kernel::per_key(steps))};
      c.gradients.terms = {{gradient}};
    });
  }
}

BOOST_AUTO_TEST_CASE(two_rules_run_together_in_float16) {
  compare_with_cpu(float16, 3e-3, [](auto& c) {
    c.start({1, 2, 270, 32}, 2, 270);
    const auto [rate, gradient] = c.input({1, 2, 1, 1}, 1.0 / 1024);
    c.problem.terms = kernel::together(kernel::score_rule(SoftCapRule{2}),
                                       kernel::score_rule(Fading{}, kernel::per_head(rate)));
    c.gradients.terms = {{}, {gradient}};
  });
}

BOOST_AUTO_TEST_CASE(a_rule_that_no_shortcut_fits_and_a_key_mask_keep_floats_accuracy) {
  for (const Index size : {10, 260}) {  // on the tiles, and on the strips
    for (const bool causal : {true, false}) {
      compare_with_cpu(
          float32, 1e-4,
          [=](auto& c) {
            c.gradients.overwrite = causal;
            c.start({2, 2, 40, size}, 1, 70);
            c.problem.causal = causal;
            std::vector<char> mask(140);
            for (std::size_t n = 0; n < mask.size(); ++n) mask[n] = static_cast<char>(n % 9 != 4 && n > 11);
            c.problem.key_mask = {reinterpret_cast<const bool*>(c.place(mask)), 140};
            const auto [narrow, of_narrow] = c.input({1, 2, 40, 3});
            const auto [table, of_table] = c.input({1, 1, 12, 3}, 1.0 / 64);
            const auto [bias, of_bias] = c.input({1, 2, 1, 20});
            c.problem.terms = {
                kernel::score_rule(Wild{}, kernel::query_curve(narrow, table), kernel::head_curve(bias))};
            c.gradients.terms = {{of_narrow, of_table, of_bias}};
          },
          true, size < 256);
    }
  }
}

BOOST_AUTO_TEST_CASE(queries_beside_padded_keys_and_a_curve_with_minus_infinity_match_the_cpu) {
  for (const bool masks_queries : {true, false}) {
    compare_with_cpu(bfloat16, 2e-2, [=](auto& c) {
      c.start({2, 1, 140, 16}, 1, 150);
      c.problem.causal = !masks_queries;
      c.problem.masks_queries = masks_queries;
      std::vector<char> mask(300);
      for (std::size_t n = 0; n < mask.size(); ++n) mask[n] = static_cast<char>(n % 7 != 3 && n > 20);
      c.problem.key_mask = {reinterpret_cast<const bool*>(c.place(mask)), 300};
      std::vector<float> bias(40, 0.5F);
      bias[0] = bias[9] = bias[39] = -std::numeric_limits<float>::infinity();
      const auto [table, of_table] = c.input({1, 1, 12, 16}, 1.0 / 512);
      c.problem.terms = {kernel::score_rule(Wild{}, kernel::query_curve(c.problem.queries, table),
                                            kernel::head_curve({c.place(bias), {1, 1, 1, 40}}))};
      c.gradients.terms = {{c.gradients.queries, of_table, {}}};
    });
  }
}

BOOST_AUTO_TEST_CASE(saved_bytes_that_forward_did_not_fill_give_nan_and_not_zeros) {
  KernelCase<Cuda<float>> c;
  c.start({1, 1, 20, 16}, 1, 20);
  c.forgets_to_save = true;
  const std::vector<Matrix> found = c.run();
  BOOST_TEST((found[0].allFinite() && found[1].array().isNaN().all()));
}

BOOST_AUTO_TEST_CASE(decoding_splits_the_keys_with_and_without_a_sum) {
  for (const Index rows : {0, 9, 400}) {
    compare_with_cpu(
        rows == 9 ? bfloat16 : float32, rows == 9 ? 1e-2 : 1e-4,
        [=](auto& c) {
          c.start({2, 1, 2, 32}, 1, 800);
          c.problem.key_lengths = {c.place(std::vector<int>{800, 30}), 2};
          std::tie(c.problem.sink, c.gradients.sink) = c.input({1, 1, 1, 1});
          if (rows > 0) add_cope(c, rows);
        },
        false);
  }
}

BOOST_AUTO_TEST_CASE(a_step_of_minus_infinity_forgets_all_before_it) {
  compare_with_cpu(float32, 1e-4, [](auto& c) {
    c.start({1, 1, 200, 8}, 1, 200);
    std::vector<float> steps(200, -0.01F);
    steps[70] = -std::numeric_limits<float>::infinity();
    steps[150] = -1e30F;
    c.problem.terms = {kernel::score_rule(SpanSumRule{}, kernel::per_key({c.place(steps), {1, 1, 200, 1}}))};
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace device_kernel_test
