#include "attnpos/ops/ops.hpp"

#include "attnpos/train/check_gradients.hpp"
#include "support/compare.hpp"

namespace ops_test {

using namespace attnpos;
using namespace attnpos::testing;

using T = Tensor<Precise>;
using Inputs = std::vector<T>;
using Matrices = std::vector<Matrix>;

/// Checks the operation's values against `wanted`, and its gradients against finite differences.
void check(const std::string& name, const std::vector<Shape>& shapes,
           const std::function<T(const Inputs&)>& operation,
           const std::function<Matrix(const Matrices&)>& wanted) {
  Parameters<Precise> parameters;
  std::vector<Parameter<Precise>> inputs;
  Matrices values;
  for (const Shape shape : shapes) {
    inputs.push_back(
        Scope<Precise>(parameters, 1).parameter(to_text("input ", inputs.size()), shape, init::normal(1)));
    values.push_back(inputs.back().value().to_matrix());
  }
  const auto apply = [&](Tape<Precise>& tape) {
    Inputs used;
    for (const auto& input : inputs) used.push_back(tape.use(input));
    return operation(used);
  };
  Tape<Precise> plain(Gradients::off);
  const Matrix output = apply(plain).to_matrix();
  BOOST_TEST(relative_error(output, wanted(values)) < 1e-12, name << ": wrong values");
  Random random(2);
  const T direction(noise(output.rows(), output.cols(), random));
  const GradientCheck gradients =
      check_gradients(parameters, [&](Tape<Precise>& tape) { return sum(apply(tape) * direction); });
  BOOST_TEST(gradients.passed(), name << ": " << gradients);
}

void check_unary(const std::string& name, const std::function<T(const T&)>& operation,
                 double (*wanted)(double)) {
  check(
      name, {{3, 11}}, [&](const Inputs& x) { return operation(x[0]); },
      [&](const Matrices& x) { return Matrix(x[0].unaryExpr(wanted)); });
}

/// The matrix whose element (r, c) is `element(r, c)`.
Matrix tabulate(Index rows, Index cols, const std::function<double(Index, Index)>& element) {
  Matrix out(rows, cols);
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < cols; ++c) out(r, c) = element(r, c);
  }
  return out;
}

double total(Index count, const std::function<double(Index)>& term) {
  double sum = 0;
  for (Index n = 0; n < count; ++n) sum += term(n);
  return sum;
}

Matrix naive_product(const Matrix& a, const Matrix& b) {
  Matrix out = Matrix::Zero(a.rows(), b.cols());
  for (Index n = 0; n < out.size() * a.cols(); ++n) {
    const Index r = n % a.rows();
    const Index k = n / a.rows() % a.cols();
    const Index c = n / a.size();
    out.data()[c * a.rows() + r] += a.data()[k * a.rows() + r] * b.data()[c * a.cols() + k];
  }
  return out;
}

template <class Scalar>
void check_large_product(Index rows, Index inputs, Index outputs, double tolerance) {
  Random random(3);
  const Matrix x = noise(rows, inputs, random);
  const Matrix w = noise(inputs, outputs, random);
  const Matrix b = noise(1, outputs, random);
  const Matrix dy = noise(rows, outputs, random);
  Tape<Tested<Scalar>> tape;
  const std::array in{tape.variable(x), tape.variable(w), tape.variable(b)};
  const auto y = linear(in[0], in[1], in[2]) + matmul(in[0], in[1]);  // twice, so gradients also accumulate
  tape.backward(y, tape.constant(dy));
  const Matrix ones = Matrix::Ones(rows, 1);
  BOOST_TEST_CONTEXT(rows << " x " << inputs << " x " << outputs) {
    BOOST_TEST(relative_error(y.to_matrix(), 2 * naive_product(x, w) + naive_product(ones, b)) < tolerance);
    BOOST_TEST(relative_error(tape.gradient(in[0]).to_matrix(), 2 * naive_product(dy, w.transpose())) <
               tolerance);
    BOOST_TEST(relative_error(tape.gradient(in[1]).to_matrix(), 2 * naive_product(x.transpose(), dy)) <
               tolerance);
    BOOST_TEST(relative_error(tape.gradient(in[2]).to_matrix(), naive_product(ones.transpose(), dy)) <
               tolerance);
  }
}

BOOST_AUTO_TEST_SUITE(ops)

BOOST_AUTO_TEST_CASE(unary) {
  // clang-format off
  check_unary("exp", [](const T& x) { return exp(x); }, [](double x) { return std::exp(x); });
  check_unary("log, abs", [](const T& x) { return log(abs(x)); }, [](double x) { return std::log(std::abs(x)); });
  check_unary("sin, cos", [](const T& x) { return sin(cos(x)); }, [](double x) { return std::sin(std::cos(x)); });
  check_unary("tanh", [](const T& x) { return tanh(x); }, [](double x) { return std::tanh(x); });
  check_unary("sigmoid", [](const T& x) { return sigmoid(x); }, [](double x) { return 1 / (1 + std::exp(-x)); });
  check_unary("softplus", [](const T& x) { return softplus(x); }, [](double x) { return std::log1p(std::exp(x)); });
  check_unary("pow", [](const T& x) { return pow(x, 3); }, [](double x) { return x * x * x; });
  check_unary("numbers", [](const T& x) { return 2 / (9 - -x / 4 * 3) - 1; },
              [](double x) { return 2 / (9 + 0.75 * x) - 1; });
  check_unary("relu", [](const T& x) { return relu(x); }, [](double x) { return std::max(x, 0.0); });
  check_unary("gelu", [](const T& x) { return gelu(x); }, [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  });
  check_unary("a gradient that two branches share", [](const T& x) { return relu(x) + tanh(x) + x; },
              [](double x) { return std::max(x, 0.0) + std::tanh(x) + x; });
  // clang-format on
  BOOST_TEST(std::abs(gelu(T(matrix({{1}}))).item() - 0.841192) < 1e-6);
}

BOOST_AUTO_TEST_CASE(broadcasting) {
  for (const auto& shapes : std::vector<std::vector<Shape>>{
           {{3, 4}, {3, 4}}, {{3, 1}, {1, 4}}, {{1, 1}, {3, 4}}, {{3, 4}, {1, 4}}}) {
    const auto both = [&](const std::string& name, const std::function<T(const T&, const T&)>& operation,
                          const std::function<double(double, double)>& wanted) {
      check(
          name, shapes, [&](const Inputs& x) { return operation(x[0], x[1]); },
          [&](const Matrices& x) {
            return tabulate(3, 4, [&](Index r, Index c) {
              return wanted(x[0](r % x[0].rows(), c % x[0].cols()), x[1](r % x[1].rows(), c % x[1].cols()));
            });
          });
    };
    both("add", std::plus{}, std::plus{});
    both("subtract", std::minus{}, std::minus{});
    both("multiply", std::multiplies{}, std::multiplies{});
    both("divide", std::divides{}, std::divides{});
    both("maximum", maximum<Precise>, [](double a, double b) { return std::max(a, b); });
  }
  BOOST_TEST(throws([] { T(Matrix(2, 3)) * T(Matrix(3, 3)); }, {"2 x 3", "3 x 3"}));
}

BOOST_AUTO_TEST_CASE(sums_and_rearrangements) {
  const auto one = [](const std::string& name, const std::function<T(const T&)>& operation, Shape shape,
                      const std::function<double(const Matrix&, Index, Index)>& element) {
    check(
        name, {{300, 3}}, [&](const Inputs& x) { return operation(x[0]); },
        [&](const Matrices& x) {
          return tabulate(shape.rows, shape.cols, [&](Index r, Index c) { return element(x[0], r, c); });
        });
  };
  Indices rows;
  for (Index n = 0; n < 300; ++n) rows.push_back(n * n % 3);
  // clang-format off
  one("sum", [](const T& x) { return sum(x); }, {1, 1}, [](const Matrix& x, Index, Index) { return x.sum(); });
  one("sum of rows", [](const T& x) { return sum(x, 0); }, {1, 3},
      [](const Matrix& x, Index, Index c) { return x.col(c).sum(); });
  one("sum of columns", [](const T& x) { return sum(x, 1); }, {300, 1},
      [](const Matrix& x, Index r, Index) { return x.row(r).sum(); });
  one("take_rows", [&](const T& x) { return take_rows(x, rows); }, {300, 3},
      [&](const Matrix& x, Index r, Index c) { return x(rows[r], c); });
  one("segment_sum", [&](const T& x) { return segment_sum(x, rows, 4); }, {4, 3},
      [&](const Matrix& x, Index r, Index c) { return total(300, [&](Index n) { return rows[n] == r ? x(n, c) : 0; }); });
  one("slice", [](const T& x) { return slice(x, 2, 1, {5, 2}); }, {5, 2},
      [](const Matrix& x, Index r, Index c) { return x(r + 2, c + 1); });
  one("stack_rows", [](const T& x) { return stack_rows(x, -x); }, {600, 3},
      [](const Matrix& x, Index r, Index c) { return r < 300 ? x(r, c) : -x(r - 300, c); });
  one("transpose", [](const T& x) { return transpose(x); }, {3, 300},
      [](const Matrix& x, Index r, Index c) { return x(c, r); });
  one("reshape", [](const T& x) { return reshape(x, {100, 9}); }, {100, 9},
      [](const Matrix& x, Index r, Index c) { return x(3 * r + c / 3, c % 3); });
  // clang-format on
  BOOST_TEST(throws([] { take_rows(T(Matrix(2, 3)), {2}); }, {"row 2", "2 rows"}));
}

BOOST_AUTO_TEST_CASE(products) {
  check(
      "matmul_transposed", {{5, 3}, {7, 3}}, [](const Inputs& x) { return matmul_transposed(x[0], x[1]); },
      [](const Matrices& x) { return naive_product(x[0], x[1].transpose()); });
  check(
      "linear in groups", {{5, 6}, {3, 10}, {1, 10}},
      [](const Inputs& x) { return linear(x[0], x[1], x[2], 2); },
      [](const Matrices& x) {
        return tabulate(5, 10, [&](Index r, Index c) {
          return x[2](0, c) + total(3, [&](Index k) { return x[0](r, c / 5 * 3 + k) * x[1](k, c); });
        });
      });
  for (const Indices& s : {Indices{1, 1, 1},
                           {7, 9, 17},
                           {13, 300, 8},
                           {401, 70, 19},
                           {20, 3, 530},
                           {1100, 5, 33},
                           {1, 37, 45},
                           {1, 700, 300},
                           {270, 60, 290},
                           {790, 530, 21},
                           {300, 100, 144},
                           {9, 270, 530}}) {
    check_large_product<double>(s[0], s[1], s[2], 1e-13);
    check_large_product<float>(s[0], s[1], s[2], 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(a_tensor_may_have_several_roles_in_a_product_or_be_constant) {
  const auto affine = [](const Matrix& x, const Matrix& weight, const Matrix& bias) {
    return Matrix(naive_product(x, weight).rowwise() + bias.row(0));
  };
  check(
      "input and weight", {{70, 70}}, [](const Inputs& x) { return matmul(x[0], x[0]); },
      [](const Matrices& x) { return naive_product(x[0], x[0]); });
  check(
      "weight and bias", {{9, 1}, {1, 20}}, [](const Inputs& x) { return linear(x[0], x[1], x[1]); },
      [&](const Matrices& x) { return affine(x[0], x[1], x[1]); });
  check(
      "input and bias", {{1, 20}, {20, 20}}, [](const Inputs& x) { return linear(x[0], x[1], x[0]); },
      [&](const Matrices& x) { return affine(x[0], x[1], x[0]); });
  Random random(4);
  const Matrix fixed = noise(20, 20, random);
  check(
      "a constant weight", {{9, 20}, {1, 20}}, [&](const Inputs& x) { return linear(x[0], T(fixed), x[1]); },
      [&](const Matrices& x) { return affine(x[0], fixed, x[1]); });
  check(
      "only a bias", {{1, 20}}, [&](const Inputs& x) { return linear(T(fixed), T(fixed), x[0]); },
      [&](const Matrices& x) { return affine(fixed, fixed, x[0]); });
}

BOOST_AUTO_TEST_CASE(normalisation_and_loss) {
  check(
      "layer_norm", {{260, 37}, {1, 37}, {1, 37}},
      [](const Inputs& x) { return layer_norm(x[0], x[1], x[2]); },
      [](const Matrices& x) {
        Matrix y = x[0];
        for (Index r = 0; r < y.rows(); ++r) {
          const double mean = total(37, [&](Index c) { return y(r, c); }) / 37;
          const double variance = total(37, [&](Index c) { return std::pow(y(r, c) - mean, 2); }) / 37;
          for (Index c = 0; c < 37; ++c)
            y(r, c) = (y(r, c) - mean) / std::sqrt(variance + 1e-5) * x[1](0, c) + x[2](0, c);
        }
        return y;
      });
  const Indices targets{0, 40, 5};
  for (const double smoothing : {0.0, 0.2}) {
    check(
        "cross_entropy", {{3, 41}}, [&](const Inputs& x) { return cross_entropy(x[0], targets, smoothing); },
        [&](const Matrices& x) {
          return matrix({{total(3, [&](Index r) {
            const double odds = total(41, [&](Index c) { return std::exp(x[0](r, c)); });
            return total(41,
                         [&](Index c) {
                           return (smoothing / 41 + (c == targets[r] ? 1 - smoothing : 0)) *
                                  (std::log(odds) - x[0](r, c));
                         }) /
                   3;
          })}});
        });
  }
  for (const Index most_logits : {1, 2 * 41, 1000}) {
    check(
        "projected_cross_entropy", {{3, 5}, {41, 5}},
        [&](const Inputs& x) { return projected_cross_entropy(x[0], x[1], targets, most_logits); },
        [&](const Matrices& x) {
          const Matrix logits = x[0] * x[1].transpose();
          return matrix({{total(3,
                                [&](Index r) {
                                  return std::log(logits.row(r).array().exp().sum()) - logits(r, targets[r]);
                                }) /
                          3}});
        });
  }
  BOOST_TEST(throws([] { cross_entropy(T(Matrix(1, 4)), {4}); }, {"target 4", "4 classes"}));
}

BOOST_AUTO_TEST_CASE(dropout_depends_only_on_its_coordinates) {
  const auto mask = [](const Indices& lengths, Index first_example, Index step, const std::string& site) {
    Layout layout = Layout::packed(lengths);
    layout.first_example = first_example;
    Tape<Precise> tape;
    tape.enable_dropout(9, step);
    const T ones = tape.variable(Matrix::Ones(layout.query_rows(), 100));
    const T y = dropout(tape, ones, {site, 0.25}, layout);
    tape.backward(sum(y));
    BOOST_TEST(relative_error(tape.gradient(ones).to_matrix(), y.to_matrix()) == 0);
    return y.to_matrix();
  };
  const Matrix whole = mask({60, 40}, 0, 0, "a");
  BOOST_TEST(std::abs(whole.mean() - 1) < 0.02);
  BOOST_TEST(whole.maxCoeff() == 1 / 0.75);
  BOOST_TEST(relative_error(mask({40}, 1, 0, "a"), whole.bottomRows(40)) == 0);
  BOOST_TEST(relative_error(mask({60, 40}, 0, 1, "a"), whole) > 0.5);
  BOOST_TEST(relative_error(mask({60, 40}, 0, 0, "b"), whole) > 0.5);
}

BOOST_AUTO_TEST_CASE(choosing_operations_take_tensors_and_numbers) {
  check_unary(
      "minimum", [](const T& x) { return minimum(0.2, x); }, [](double x) { return std::min(x, 0.2); });
  check_unary(
      "maximum", [](const T& x) { return maximum(x, 0); }, [](double x) { return std::max(x, 0.0); });
  check_unary(
      "clamp", [](const T& x) { return clamp(x, -0.5, abs(x) / 2); },
      [](double x) { return std::min(std::max(x, -0.5), std::abs(x) / 2); });
  check_unary(
      "where", [](const T& x) { return where(x > 0, x * x, where(-1 <= x, 7, x)); },
      [](double x) { return x > 0     ? x * x
                            : x >= -1 ? 7
                                      : x; });
  check_unary(
      "power of a number", [](const T& x) { return pow(3, x) + sqrt(x * x + 1); },
      [](double x) { return std::pow(3, x) + std::hypot(x, 1); });
  check(
      "where, broadcast", {{3, 1}, {1, 4}, {3, 4}},
      [](const Inputs& x) { return where(x[0] < x[1], x[1], x[2]); },
      [](const Matrices& x) {
        return tabulate(3, 4, [&](Index r, Index c) { return x[0](r) < x[1](c) ? x[1](c) : x[2](r, c); });
      });
  BOOST_TEST(where(T(matrix({{0}})), std::nan(""), 2).item() == 2);
}

BOOST_AUTO_TEST_CASE(further_activations_match_their_definitions) {
  check_unary(
      "silu", [](const T& x) { return silu(x); }, [](double x) { return x / (1 + std::exp(-x)); });
  check_unary(
      "exact gelu", [](const T& x) { return activate(x, Activation::gelu_exact); },
      [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; });
}

BOOST_AUTO_TEST_CASE(operations_within_heads_keep_the_heads_apart) {
  check(
      "softmax", {{3, 6}}, [](const Inputs& x) { return softmax(x[0] + 1000, 2); },
      [](const Matrices& x) {
        return tabulate(3, 6, [&](Index r, Index c) {
          return 1 / total(3, [&](Index k) { return std::exp(x[0](r, c / 3 * 3 + k) - x[0](r, c)); });
        });
      });
  check(
      "sum_per_head", {{3, 6}}, [](const Inputs& x) { return sum_per_head(x[0], 2); },
      [](const Matrices& x) {
        return tabulate(
            3, 2, [&](Index r, Index h) { return total(3, [&](Index k) { return x[0](r, 3 * h + k); }); });
      });
  check(
      "join_columns", {{3, 4}, {3, 2}}, [](const Inputs& x) { return join_columns(x[0], x[1], 2); },
      [](const Matrices& x) {
        return tabulate(
            3, 6, [&](Index r, Index c) { return c % 3 < 2 ? x[0](r, c / 3 * 2 + c % 3) : x[1](r, c / 3); });
      });
  check(
      "repeat_columns", {{3, 4}}, [](const Inputs& x) { return repeat_columns(x[0], 3, 2); },
      [](const Matrices& x) {
        return tabulate(3, 12, [&](Index r, Index c) { return x[0](r, c / 6 * 2 + c % 2); });
      });
  check(
      "rms_norm", {{3, 10}, {1, 5}}, [](const Inputs& x) { return rms_norm(x[0], x[1], 0.1); },
      [](const Matrices& x) {
        return tabulate(3, 10, [&](Index r, Index c) {
          return x[1](c % 5) * x[0](r, c) /
                 std::sqrt(0.1 + total(5, [&](Index k) { return std::pow(x[0](r, c / 5 * 5 + k), 2); }) / 5);
        });
      });
}

BOOST_AUTO_TEST_CASE(a_running_sum_starts_again_in_each_sequence) {
  check(
      "running_sum", {{5, 19}},
      [](const Inputs& x) {
        return running_sum(x[0], Layout::packed({2, 0, 3}));
      },
      [](const Matrices& x) {
        return tabulate(5, 19, [&](Index r, Index c) {
          return total(r < 2 ? r + 1 : r - 1, [&](Index k) { return x[0](r - k, c); });
        });
      });
}

BOOST_AUTO_TEST_CASE(rotate_is_differentiable_in_its_input_and_its_angles) {
  for (const bool interleaved : {true, false}) {
    for (const Shape angles :
         {Shape{3, 6}, Shape{3, 3}, Shape{3, 2}, Shape{1, 6}}) {  // per head, shared, partial
      check(
          "rotate", {{3, 12}, angles},
          [&](const Inputs& x) {
            return rotate(x[0], x[1], {6, interleaved});
          },
          [&](const Matrices& x) {
            const Index pairs = std::min<Index>(angles.cols, 3);
            return tabulate(3, 12, [&](Index r, Index c) {
              if (c % 6 >= 2 * pairs) return x[0](r, c);
              const Index pair = interleaved ? c % 6 / 2 : c % 6 % pairs;
              const Index gap = interleaved ? 1 : pairs;
              const bool first = interleaved ? c % 2 == 0 : c % 6 < pairs;
              const double angle = x[1](r % angles.rows, angles.cols == 6 ? c / 6 * 3 + pair : pair);
              return x[0](r, c) * std::cos(angle) +
                     (first ? -x[0](r, c + gap) : x[0](r, c - gap)) * std::sin(angle);
            });
          });
    }
  }
}

BOOST_AUTO_TEST_CASE(a_custom_operation_uses_its_own_backward_pass) {
  const auto cube = [](const T& x) {
    return custom_operation({x}, pow(stop_gradient(x), 3),
                            [x](const T& dy) { return Inputs{3 * x * x * dy}; });
  };
  check_unary(
      "cube", [&](const T& x) { return cube(x) + x; }, [](double x) { return x * x * x + x; });
  Tape<Precise> tape;
  const T x = tape.variable(matrix({{1, 2}}));
  const T wrong = custom_operation({x}, T(matrix({{3}})), [](const T& dy) { return Inputs{dy}; });
  BOOST_TEST(throws([&] { tape.backward(wrong); }, {"1 x 2", "1 x 1"}));
}

BOOST_AUTO_TEST_CASE(long_float_sums_keep_their_digits) {
  using Single = Tensor<Tested<float>>;
  const auto row = [](Index count, double value) {
    return Single(Matrix(Matrix::Constant(1, count, value)));
  };
  BOOST_TEST(layer_norm(row(768, 1234.5678), row(768, 1), row(768, 0)).to_vector() ==
             std::vector<float>(768, 0));
  BOOST_TEST(std::abs(sum(row(1'000'000, 0.1)).item() - 1e5) < 0.01);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace ops_test
