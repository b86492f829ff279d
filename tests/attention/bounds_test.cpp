// A rule's values lie within its bounds, and its saturation is proved.
#include "attnpos/kernel/rules/bounds.hpp"
#include "attnpos/kernel/cpu/float_functions.hpp"
#include "support/kernel_case.hpp"

namespace bounds_test {

using namespace attnpos;
using detail::Interval;
using detail::rules::Dual;

constexpr Index functions = 41;

template <class V>
Dual<V, 0> apply(Index function, const Dual<V, 0>& a, const Dual<V, 0>& b) {
  using D = Dual<V, 0>;
  const std::function<D()> each[functions] = {[&] { return a + b; },
                                              [&] { return a - b; },
                                              [&] { return a * b; },
                                              [&] { return a / b; },
                                              [&] { return -a; },
                                              [&] { return abs(a); },
                                              [&] { return minimum(a, b); },
                                              [&] { return maximum(a, b); },
                                              [&] { return where(a < b, a, 3); },
                                              [&] { return where(a >= b || a == 2, b, -1); },
                                              [&] { return where(a != b && !(a > 0), 5, b); },
                                              [&] { return exp(a); },
                                              [&] { return exp2(a); },
                                              [&] { return expm1(a); },
                                              [&] { return log(a); },
                                              [&] { return log2(a); },
                                              [&] { return log10(a); },
                                              [&] { return log1p(a); },
                                              [&] { return sqrt(a); },
                                              [&] { return pow(a, b); },
                                              [&] { return pow(a, 3); },
                                              [&] { return pow(a, -2); },
                                              [&] { return D(sigmoid(a)); },
                                              [&] { return softplus(a); },
                                              [&] { return log(sigmoid(a)); },
                                              [&] { return log(1 - sigmoid(a)); },
                                              [&] { return logaddexp(a, b); },
                                              [&] { return tanh(a) + atan(a) + erf(detach(b)); },
                                              [&] { return sinh(a); },
                                              [&] { return cosh(a); },
                                              [&] { return sin(a); },
                                              [&] { return cos(a); },
                                              [&] { return tan(a); },
                                              [&] { return floor(a); },
                                              [&] { return ceil(a); },
                                              [&] { return trunc(a); },
                                              [&] { return rint(a); },
                                              [&] { return floor_divide(a, b); },
                                              [&] { return modulo(a, b); },
                                              [&] { return fmod(a, b); },
                                              [&] { return a * b + 1; }};
  return each[function]();
}

/// Three functions, of which the last takes the results of the others.
template <class V>
V expression(const Indices& drawn, const V& x, const V& y) {
  const Dual<V, 0> a(x), b(y);
  return apply(drawn[2], drawn[3] == 0 ? a : apply(drawn[0], a, b), drawn[4] == 0 ? b : apply(drawn[1], b, a))
      .value;
}

template <class S>
Interval<S> drawn_range(Random& random) {
  const double sizes[] = {1e-30, 1e-3, 1, 1, 10, 100, 1e6, 1e30};
  const double size = sizes[random.below(8)];
  const auto end = [&] {
    return static_cast<S>(random.below(2) == 0 ? std::round(size * random.normal()) : size * random.normal());
  };
  const S first = end(), infinity = std::numeric_limits<S>::infinity();
  const S others[] = {
      first, first + 1, first * S(1.01), end(), end(), end(), 0, random.below(2) == 0 ? infinity : -infinity};
  const S second = others[random.below(8)];
  return {std::min(first, second), std::max(first, second)};
}

template <class S>
S drawn_within(const Interval<S>& range, Random& random) {
  const S low = std::max(range.low, S(-1e37)), high = std::min(range.high, S(1e37));
  const auto inner = static_cast<S>(std::lerp(low, high, random.uniform()));
  const S each[] = {range.low, range.high, inner, inner, std::round(inner), 0};
  return std::clamp(each[random.below(6)], range.low, range.high);
}

template <class S>
void check_drawn_expressions() {
  Random random(1);
  Index bounded = 0;
  constexpr Index draws = 20000;
  for (Index draw = 0; draw < draws; ++draw) {
    const Indices drawn{random.below(functions), random.below(functions), random.below(functions),
                        random.below(2), random.below(2)};
    const Interval<S> x = drawn_range<S>(random), y = drawn_range<S>(random),
                      bounds = expression(drawn, x, y);
    bounded += bounds.may_be_nan ? 0 : 1;
    for (int sample = 0; !bounds.may_be_nan && sample < 6; ++sample) {
      const S a = drawn_within(x, random), b = drawn_within(y, random);
      for (const S value : {expression<detail::cpu::Vector<S>>(drawn, a, b).first(),
                            expression<detail::OneLane<S>>(drawn, a, b).value}) {
        if (bounds.low <= value && value <= bounds.high) continue;
        BOOST_ERROR(to_text("functions ", drawn[0], ", ", drawn[1], ", ", drawn[2], " (", drawn[3], drawn[4],
                            ") give ", value, " at ", a, " and ", b, ", beyond ", bounds.low, " to ",
                            bounds.high, " for ", x.low, " to ", x.high, " and ", y.low, " to ", y.high));
        sample = 6;
        break;
      }
    }
  }
  BOOST_TEST(bounded > draws / 2);
}

/// Its form is chosen by a number, since a rule cannot branch on a pair.
struct Counting {
  double step_shift = 0, direction = 1, beside = 0, cap = 1e9;
  double saturation = 1;  // an old promise, which nothing reads

  auto step(auto pair, auto /*z*/) const { return sigmoid(pair.content) + step_shift; }
  auto score(auto pair, auto sum, auto z) const {
    return z(direction * sum) + where(pair.offset * 0 + beside > 0, minimum(sum, cap), 0);
  }
};

/// CoPE's sum, with any score.
template <class Score>
struct Scoring {
  auto step(auto pair, auto... /*inputs*/) const { return sigmoid(pair.content); }
  auto score(auto pair, auto sum, auto z, auto of_query, auto product) const {
    return Score()(pair, z(sum), of_query, product);
  }
};

BOOST_AUTO_TEST_SUITE(bounds)

BOOST_AUTO_TEST_CASE(every_value_lies_within_its_interval) {
  check_drawn_expressions<float>();
  check_drawn_expressions<double>();
}

BOOST_AUTO_TEST_CASE(only_a_rule_that_adds_one_number_to_a_querys_far_scores_ends_in_a_bias) {
  const auto ends_in_a_bias = [](auto score) {
    const detail::rules::BoundRule<Scoring<decltype(score)>, true, kernel::InputKind::query_curve,
                                   kernel::InputKind::per_query, kernel::InputKind::pair_product>
        bound{};
    const auto find = [&](detail::BoundsCall<float>& call) { detail::rules::find_bounds(bound, call); };
    return detail::rules::ends_in_a_bias<float>(find, {9}, {false, false, true},
                                                detail::rules::find_saturation<float>(find, {9}, true));
  };
// NOLINTNEXTLINE(bugprone-macro-parentheses): it stands alone
#define ENDS_IN_A_BIAS(score)                                                                            \
  ends_in_a_bias([]([[maybe_unused]] auto pair, [[maybe_unused]] auto z, [[maybe_unused]] auto of_query, \
                    [[maybe_unused]] auto product) { return score; })
  for (const bool right :
       {ENDS_IN_A_BIAS(pair.score + z), ENDS_IN_A_BIAS(tanh(of_query) * z + pair.score - 1),
        ENDS_IN_A_BIAS(where(pair.offset >= 0, pair.score + z, product)),
        ENDS_IN_A_BIAS(pair.score + z + pair.head)})
    BOOST_TEST(right);
  for (const bool wrong :
       {ENDS_IN_A_BIAS(z - pair.score), ENDS_IN_A_BIAS(2 * pair.score + z),
        ENDS_IN_A_BIAS(pair.score + pair.score + z), ENDS_IN_A_BIAS(z + of_query),
        ENDS_IN_A_BIAS(pair.score + z + floor(pair.content)), ENDS_IN_A_BIAS(pair.score + z * product),
        ENDS_IN_A_BIAS(pair.score + z - pair.distance),
        ENDS_IN_A_BIAS(pair.score + z + where(pair.offset > 900, 1, 0)),
        ENDS_IN_A_BIAS(pair.score + z + pair.key % 2), ENDS_IN_A_BIAS(pair.score + z + pair.key_row),
        ENDS_IN_A_BIAS(maximum(pair.score + z, -5)), ENDS_IN_A_BIAS(abs(pair.score + z)),
        ENDS_IN_A_BIAS(tanh(pair.score) + z), ENDS_IN_A_BIAS(hide(of_query > 0, pair.score + z))})
    BOOST_TEST(!wrong);
#undef ENDS_IN_A_BIAS
}

BOOST_AUTO_TEST_CASE(saturation_is_proved_and_never_assumed) {
  const std::vector<float> x(64);
  const kernel::View view(x.data(), {1, 1, 9, 1});
  const auto saturation = [&](const auto& rule, bool causal = true) {
    const kernel::Problem problem{.queries = view,
                                  .keys = view,
                                  .values = view,
                                  .causal = causal,
                                  .terms = {kernel::score_rule(rule, kernel::query_curve(view, view))}};
    return detail::Engine<Cpu<float>>::check(problem).problem.terms[0].rule.saturation;
  };
  constexpr float never = detail::never_saturates<float>;
  BOOST_TEST(saturation(CountedTableRule{}) == 8);
  BOOST_TEST(saturation(TwoWayCopeRule{4}, false) == 5);
  BOOST_TEST(saturation(Counting{.direction = 0.5}) == 17);
  BOOST_TEST(saturation(Counting{.direction = -1}) == 1);
  BOOST_TEST(saturation(Counting{.beside = 1, .cap = 20.5}) == 21);
  BOOST_TEST(saturation(Counting{.beside = 1}) == never);
  BOOST_TEST(saturation(Counting{.step_shift = -0.01}) == never);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace bounds_test
