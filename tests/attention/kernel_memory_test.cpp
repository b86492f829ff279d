// What kernel.hpp makes of the memory that a host gives it.
#include "support/kernel_case.hpp"

namespace kernel_memory_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<double>;

constexpr kernel::Axes shape{2, 2, 10, 4};

/// Columns 8 part to 8 part + 7 of a matrix with a column for each token, as a fused projection leaves them.
kernel::MutableView part_of(Matrix& fused, Index part) {
  return {&fused(8 * part, 0), shape, {10 * fused.rows(), 4, fused.rows(), 1}};
}

BOOST_AUTO_TEST_SUITE(kernel_memory)

BOOST_AUTO_TEST_CASE(results_may_lie_between_the_inputs_but_not_over_them) {
  Random random(1);
  Matrix fused = noise(32, 20, random), apart(8, 20);
  const kernel::ProblemOn<B> problem{
      .queries = part_of(fused, 0), .keys = part_of(fused, 1), .values = part_of(fused, 2)};
  const kernel::Sizes sizes = kernel::plan(problem);
  std::vector<std::byte> scratch(std::max(sizes.scratch, sizes.most_saved));
  kernel::forward(problem, part_of(apart, 0), {}, {scratch});
  kernel::forward(problem, part_of(fused, 3), {}, {scratch});
  BOOST_TEST((fused.bottomRows(8) == apart));

  kernel::MutableView shifted = part_of(fused, 3);
  shifted.data = &fused(23, 0);
  BOOST_TEST(
      throws([&] { kernel::forward(problem, shifted, {}, {scratch}); }, {"output", "overlap", "values"}));
  BOOST_TEST(throws([&] { kernel::forward(problem, part_of(fused, 1), {}, {scratch}); }, {"output", "keys"}));
  BOOST_TEST(
      throws([&] { kernel::forward(problem, part_of(apart, 0), scratch, {scratch}); }, {"scratch", "saved"}));
  BOOST_TEST(throws(
      [&] {
        kernel::backward(problem, part_of(fused, 3), part_of(apart, 0), {}, {.queries = part_of(apart, 0)},
                         {scratch});
      },
      {"gradient of queries", "output's gradient"}));
}

BOOST_AUTO_TEST_CASE(backward_computes_again_what_this_forward_pass_did_not_save) {
  Random random(1);
  Matrix x = noise(8, 20, random), y(8, 20);
  const kernel::View view = part_of(x, 0);
  const kernel::ProblemOn<B> problem{.queries = view, .keys = view, .values = view};
  const kernel::Sizes sizes = kernel::plan(problem);
  std::vector<std::byte> scratch(sizes.scratch), zeros(sizes.most_saved), earlier(sizes.most_saved);
  kernel::forward(problem, part_of(y, 0), earlier, {scratch});
  x(1, 16) += 1;
  kernel::forward(problem, part_of(y, 0), {}, {scratch});
  const auto gradient = [&](kernel::Bytes saved) {
    Matrix dx = Matrix::Zero(8, 20);
    kernel::backward(problem, part_of(y, 0), view, saved, {.queries = part_of(dx, 0)}, {scratch});
    return dx;
  };
  BOOST_TEST(
      (gradient({}).norm() > 1 && gradient(zeros) == gradient({}) && gradient(earlier) == gradient({})));
}

BOOST_AUTO_TEST_CASE(a_lone_offset_is_refused) {
  Matrix x(4, 8);
  const kernel::View view(x.data(), {1, 1, 8, 4});
  const std::vector<int> offsets{8};
  const kernel::ProblemOn<B> problem{
      .queries = view, .keys = view, .values = view, .query_offsets = offsets, .key_offsets = offsets};
  BOOST_TEST(throws([&] { kernel::plan(problem); }, {"from 0 to 8"}));
}

BOOST_AUTO_TEST_CASE(padded_keys_mask_the_queries_only_in_causal_attention_or_if_asked) {
  const bool real[] = {true, true, true, false, false};
  const auto output = [&](bool causal, std::optional<bool> masks_queries) {
    KernelCase<B> c;
    c.start({1, 1, 3, 4}, 1, 5);
    c.problem.causal = causal;
    c.problem.key_mask = {real, 5};
    c.problem.masks_queries = masks_queries;
    const Matrix odds = (c.inputs[0] * c.inputs[1].topRows(3).transpose() / 2).array().exp();
    const Matrix wanted =
        (odds.array().colwise() / odds.rowwise().sum().array()).matrix() * c.inputs[2].topRows(3);
    return std::pair{c.run(false)[0], wanted};
  };
  for (const auto& [found, wanted] : {output(false, {}), output(true, false)})
    BOOST_TEST(relative_error(found, wanted) < 1e-12);
  for (const auto& [found, wanted] : {output(true, {}), output(false, true)})
    BOOST_TEST((found.row(0).isApprox(wanted.row(0)) && found.bottomRows(2).isZero(0)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace kernel_memory_test
