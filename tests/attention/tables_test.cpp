// Rules on whole numbers and indexed tables, against a plain loop.
#include "support/table_case.hpp"

namespace tables_test {

using namespace attnpos;
using namespace attnpos::testing;
using Case = TableCase<Cpu<double>>;

/// A query's output, and then its lse, for the inputs `in`. The rows of its sequence's real keys are `keys`.
Eigen::RowVectorXd by_hand(const Case& c, const std::vector<Matrix>& in, TableShape n, Index b, Index h,
                           Index i, Index place, const Indices& keys) {
  const Index w = Case::width;
  Eigen::RowVectorXd result = Eigen::RowVectorXd::Zero(17);
  double total = std::exp(in[3](h, 0));
  for (const Index step : {-1, 1}) {
    double sum = 0;
    for (Index key = step < 0 ? place : place + 1;
         key >= 0 && key < std::ssize(keys) && (step < 0 || !n.causal); key += step) {
      const Index j = keys[key];
      const bool is_near = std::abs(i / w - j / w) <= Case::reach && (i ^ j) / 2 % 4 != 2;
      if (j >= c.prefixes[b] && (!is_near || c.documents[b * n.keys + i] != c.documents[b * n.keys + j]))
        continue;
      sum += 1 / (1 + std::exp(-in[6](0, key % 7)));
      const Index row = (std::clamp<Index>(place / w - key / w, -3, 3) + 7) % 7;
      const double weight =
          std::exp(in[0].row((2 * b + h) * n.queries + i).dot(in[1].row(b * n.keys + j)) / 4 - sum / 64 +
                   in[4](7 * h + row, place % w - key % w + w - 1) + in[5](b * n.queries + i, j));
      result.head(16) += weight * in[2].row(b * n.keys + j);
      total += weight;
    }
  }
  result /= total;
  result(16) = std::log(total);
  return result;
}

Matrix by_hand(const Case& c, const std::vector<Matrix>& in, TableShape n) {
  Matrix all = Matrix::Zero(4 * n.queries, 17);
  all.col(16).setConstant(-1000);
  for (const Index b : {0, 1}) {
    Indices keys;
    for (Index j = 0; j < n.keys; ++j) {
      if (c.real[b * n.keys + j] != 0) keys.push_back(j);
    }
    for (Index i = 0; i < n.queries; ++i) {
      const Index slot = n.keys - n.queries + i,
                  place = std::ranges::upper_bound(keys, slot) - keys.begin() - 1;
      if (n.causal && c.real[b * n.keys + slot] == 0) continue;
      for (const Index h : {0, 1})
        all.row((2 * b + h) * n.queries + i) = by_hand(c, in, n, b, h, i, place, keys);
    }
  }
  return all;
}

BOOST_AUTO_TEST_SUITE(tables)

BOOST_AUTO_TEST_CASE(outputs_lse_and_gradients_agree_with_a_plain_loop) {
  for (const TableShape n :
       {TableShape{70, 70, false, Padding::none}, TableShape{300, 300, true, Padding::holes},
        TableShape{2, 400, true, Padding::holes}}) {
    Case c(n, kernel::Type::float64);
    const std::vector<Matrix> found = c.run();
    const Matrix wanted = by_hand(c, c.inputs, n);
    BOOST_TEST(relative_error(found[0], wanted.leftCols(16)) < 1e-12);
    BOOST_TEST(relative_error(found[1], wanted.rightCols(1)) < 1e-12);

    Matrix direction(wanted.rows(), 17);
    direction << c.direction,
        Eigen::Map<const Eigen::VectorXd>(static_cast<const double*>(c.gradients.of_lse.data), wanted.rows());
    Random random(1);
    for (std::size_t input = 0; n.keys < 100 && input < c.inputs.size(); ++input) {
      const Matrix along = noise(c.inputs[input].rows(), c.inputs[input].cols(), random);
      const auto loss = [&](double step) {
        std::vector<Matrix> moved = c.inputs;
        moved[input] += step * along;
        return by_hand(c, moved, n).cwiseProduct(direction).sum();
      };
      const double slope = found[2 + input].cwiseProduct(along).sum();
      BOOST_TEST(std::abs((loss(1e-5) - loss(-1e-5)) / 2e-5 - slope) < 1e-5 * (1 + std::abs(slope)),
                 "input " << input);
    }

    const std::vector<Matrix> in_float = TableCase<Cpu<float>>(n, kernel::Type::float32).run();
    for (std::size_t result = 0; result < found.size(); ++result)
      BOOST_TEST(relative_error(in_float[result], found[result]) < 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(a_read_outside_a_table_is_an_error_unless_its_pair_is_hidden) {
  for (const Index queries : {40, 1}) {
    BOOST_TEST(stray<Cpu<float>>(8, queries).allFinite());
    BOOST_TEST(throws([&] { stray<Cpu<float>>(9, queries); }, {"index 8 along an axis of 8", "key row"}));
  }
}

struct ReadsTwice {
  static auto score(auto pair, auto table) { return table(pair.query) + table(pair.key); }
};

BOOST_AUTO_TEST_CASE(a_table_that_does_not_fit_its_reads_is_refused) {
  KernelCase<Cpu<float>> c;
  c.start({1, 1, 4, 16}, 1, 4);
  const kernel::View table = c.input({1, 1, 2, 8}).first;
  BOOST_TEST(throws([&] { c.problem.terms = {kernel::score_rule(ReadsTwice{}, kernel::indexed(table))}; },
                    {"read 2 times"}));
  c.problem.terms = {kernel::score_rule(Straying{8}, kernel::indexed(table))};
  BOOST_TEST(throws([&] { c.run(); }, {"[1, 1, 2, 8]", "only 1 indices"}));
  c.problem.terms = {};
  const std::vector<int> wholes(64);
  c.problem.keys = kernel::WholeView(wholes.data(), {1, 1, 4, 16});
  BOOST_TEST(throws([&] { c.run(); }, {"keys", "int32"}));
}

struct ByOffsetRule {
  static auto score(auto pair, auto table) {
    return pair.score + table(minimum(pair.query - pair.key, 5), pair.head);
  }
};
struct ByCurveRule {
  static auto score(auto pair, auto curve) { return pair.score + curve(pair.offset); }
};

template <bool Indexed>
struct ByOffset {
  static constexpr std::string_view name = "by-offset";
  static constexpr Hooks hooks = Hooks::score_terms;
  template <class Backend>
  struct Layer {
    Parameter<Backend> table;
    Layer(const ByOffset&, const EncodingScope<Backend>& scope)
        : table(scope.parameter("table", {6, scope.attention.heads}, init::normal(1))) {
      scope.require_causal();
    }
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      if constexpr (Indexed) return {score_rule(ByOffsetRule{}, indexed(in.use(table)))};
      return {score_rule(ByCurveRule{}, head_curve(in.use(table)))};
    }
  };
};

BOOST_AUTO_TEST_CASE(an_encoding_may_index_a_parameter) {
  const EncodingCheck check = check_encoding(ByOffset<true>{});
  BOOST_TEST(static_cast<bool>(check), check);
  Random random(1);
  const HostMatrix<float> x = noise(30, 8, random).cast<float>();
  const AttentionOptions options{.width = 8, .heads = 2};
  const Matrix wanted = Attention<ByOffset<false>>(options)(x).cast<double>();
  BOOST_TEST(relative_error(HostMatrix<float>(Attention<ByOffset<true>>(options)(x)), wanted) < 1e-6);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tables_test
