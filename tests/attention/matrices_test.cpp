// Eigen matrices on their way into and out of the library, and the vectors that rules run on.
#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace matrices_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<float>;
using ByRow = RowMajorMatrix<float>;

/// Notes where the hook's input lies, and uses it in another shape.
struct Spy {
  const float** keys;

  static constexpr std::string_view name = "spy";
  static constexpr Hooks hooks = Hooks::encode_heads;

  template <class Backend>
  struct Layer {
    const float** keys;
    Layer(const Spy& options, const EncodingScope<Backend>&) : keys(options.keys) {}
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      if (tokens.role == Role::keys) *keys = detail::read(x).data;
      BOOST_TEST((Eigen::Map<const ByRow>(x.to_vector().data(), x.rows(), x.cols()) == x.to_matrix()));
      return reshape(reshape(x, {x.size(), 1}), x.shape());
    }
  };
};

BOOST_AUTO_TEST_SUITE(matrices)

BOOST_AUTO_TEST_CASE(a_matrix_of_any_shape_and_order_comes_back_unchanged) {
  for (const Shape shape : {Shape{0, 3}, {1, 1}, {1, 40}, {40, 1}, {19, 21}, {700, 37}, {37, 700}}) {
    const Eigen::MatrixXf x = Eigen::MatrixXf::Random(shape.rows + 2, shape.cols + 2);
    const auto block = x.block(1, 2, shape.rows, shape.cols);
    const ByRow rows = block;
    BOOST_TEST((Tensor<B>(block).to_vector() == std::vector<float>(rows.data(), rows.data() + rows.size())));
    BOOST_TEST((Tensor<B>(rows).to_matrix() == rows));
    BOOST_TEST((Tensor<B>(x.row(1)).to_matrix<ByRow>() == x.row(1)));
    BOOST_TEST((Tensor<B>(block.transpose()).to_matrix() == rows.transpose()));
  }
}

BOOST_AUTO_TEST_CASE(a_call_reads_strided_rows_in_place_and_forward_owns_a_copy) {
  const float* keys = nullptr;
  const AttentionFunction<Combine<Spy, CoPE<>>> attend({.heads = 2, .head_size = 8}, {Spy{&keys}, CoPE<>{}});
  ByRow all = ByRow::Random(50, 48);
  const auto part = [&](Index n) { return all.middleCols(16 * n, 16); };
  const auto copy = [&](Index n) { return Eigen::MatrixXf(part(n)); };
  const Eigen::MatrixXf wanted = attend(copy(0), copy(1), copy(2));
  const Eigen::MatrixXf gradient = attend.forward(copy(0), copy(1), copy(2)).backward(copy(0)).keys;
  BOOST_TEST((attend(part(0), part(1), part(2)) == wanted));
  BOOST_TEST(keys == &all(0, 16));

  auto call = attend.forward(part(0), part(1), part(2));
  all.rightCols(32).setZero();
  BOOST_TEST((call.backward(part(0)).keys == gradient));
}

BOOST_AUTO_TEST_CASE(the_instruction_set_is_the_one_that_the_environment_names) {
  const char* const forced = std::getenv("ATTNPOS_INSTRUCTION_SET");
  BOOST_TEST(
      (forced == nullptr ? !cpu_info().instruction_set.empty() : cpu_info().instruction_set == forced));
  BOOST_TEST(cpu_info().threads == thread_count());
}

BOOST_AUTO_TEST_CASE(a_rules_exponential_and_logarithm_are_exact_to_a_float) {
  using V = detail::cpu::Vector<float, 32>;
  for (int n = -399; n < 880; ++n) {
    const float x = static_cast<float>(n) / 10;
    BOOST_TEST(std::abs(detail::exponential(V(x)).least() / std::exp(double{x}) - 1) < 6e-6);
  }
  for (const float x : {1e-42F, 1e-30F, 0.3F, 0.749F, 0.75F, 0.9999F, 1.0001F, 1.499F, 1.5F, 7.0F, 3e38F})
    BOOST_TEST(std::abs(logarithm(V(x)).least() / std::log(double{x}) - 1) < 1e-6);
  constexpr float infinity = std::numeric_limits<float>::infinity();
  BOOST_TEST(detail::exponential(V(-infinity)).least() == 0);
  BOOST_TEST(logarithm(V(0)).least() == -infinity);
  BOOST_TEST(logarithm(V(infinity)).least() == infinity);
  BOOST_TEST((std::isnan(logarithm(V(-1)).least()) && std::isnan(logarithm(V(std::nanf(""))).least())));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace matrices_test
