#pragma once

#include "support/kernel_case.hpp"
#include "support/probe_rules.hpp"

// Drawn rules under which far keys may or may not matter.
namespace attnpos::testing {

template <class Backend>
class SkippingCase : public KernelCase<Backend> {
 public:
  std::string description;

  SkippingCase(Index seed, kernel::Type element, Index size) : draw_(seed) {
    this->type = element;
    const bool decodes = draw_.below(4) == 0;
    keys_ = decodes ? 1500 : one_of({520, 700});
    queries_ = decodes ? one_of({1, 3}) : one_of({keys_, keys_, 70});
    auto& p = this->problem;
    this->start({1, 2, queries_, size}, one_of({1, 2}), keys_);
    p.causal = draw_.below(3) > 0;
    p.window = one_of({0, 0, 0, 400});
    if (draw_.below(4) == 0) {
      std::vector<char> real(keys_);
      for (char& is_real : real) is_real = static_cast<char>(draw_.below(10) > 0);
      p.key_mask = {reinterpret_cast<const bool*>(this->place(real)), keys_};
    }
    if (draw_.below(5) == 0) spoil(p.keys, draw_.below(keys_ / 3) * size, 3000);  // one far key of huge norm
    description = to_text("seed ", seed, ", ", queries_, " on ", keys_, p.causal ? ", causal" : "");
    add_terms(draw_.below(7));
  }

 private:
  Index one_of(const Indices& all) { return all[draw_.below(std::ssize(all))]; }
  double seldom(double usual, double other) { return draw_.below(4) == 0 ? other : usual; }

  void spoil(const kernel::View& view, Index at, double number) {
    std::vector<double> room(1);
    detail::store_numbers<double>(room.data(), view.type, 0, {number});
    const Index bytes = kernel::bytes_of(view.type);
    Backend::upload(static_cast<char*>(const_cast<void*>(view.data)) + at * bytes, room.data(), bytes);
  }

  kernel::View numbers(Index count, const std::function<double(Index)>& number) {
    std::vector<float> all(count);
    for (Index n = 0; n < count; ++n) all[n] = static_cast<float>(number(n));
    return {this->place(all), {1, 1, count, 1}};
  }

  /// With `undoes`, its slopes are negative.
  auto shaping(bool undoes = false) {
    const auto [slopes, of_slopes] = this->input({1, 2, 1, 1});
    for (const Index head : {0, 1})
      spoil(slopes, head, undoes ? -0.5 : seldom(0.5 + 0.25 * static_cast<double>(head), 0));
    const auto length = static_cast<double>(one_of({keys_, keys_, 150}));
    const auto document = [=](Index slot) { return std::floor(static_cast<double>(slot) / length); };
    this->gradients.terms.push_back({of_slopes, {}, {}, {}});
    description += undoes ? ", undoing" : ", shaping";
    return kernel::score_rule(
        Shaping{seldom(1e9, 100), seldom(4, 0), 350, seldom(0, 200)}, kernel::per_head(slopes),
        kernel::per_query(numbers(queries_, [&](Index n) { return document(keys_ - queries_ + n); })),
        kernel::per_key(numbers(keys_, document)),
        kernel::per_key(numbers(keys_, [](Index n) { return static_cast<double>(n); })));
  }

  template <Weights Kind>
  auto summing() {
    const auto [steps, of_steps] = this->input({1, 1, keys_, 1});
    for (Index key = 0; key < keys_; ++key)
      spoil(steps, key, 0.375 + 0.125 * static_cast<double>(draw_.below(3)));
    // Steps of either sign bring the far keys back, and a NaN must reach all beyond it.
    const Index hostile = draw_.below(6);
    for (Index key = 40; hostile == 0 && Kind == Weights::softmax && key < 60; ++key) spoil(steps, key, -16);
    if (hostile == 1) spoil(steps, 20, std::nan(""));
    this->gradients.terms.push_back({of_steps});
    description += to_text(", summing ", hostile);
    return kernel::score_rule(Summing<Kind>{seldom(0, 0.5), seldom(1e9, 130)}, kernel::per_key(steps));
  }

  void add_terms(Index order) {
    auto& terms = this->problem.terms;
    if (order <= 1) terms = {shaping()};
    if (order == 2) terms = {summing<Weights::softmax>()};
    if (order == 3) terms = {summing<Weights::exp>()};
    if (order == 4) {
      const auto first = shaping();
      terms = kernel::together(first, summing<Weights::softmax>());
    }
    if (order < 5) return;
    const auto first = summing<Weights::softmax>();
    terms = kernel::together(first, shaping(order == 6));
  }

  Random draw_;
  Index keys_, queries_;
};

/// NaN must be where it is wanted.
inline double error_beside_nan(const Matrix& found, const Matrix& wanted) {
  if ((found.array().isNaN() != wanted.array().isNaN()).any()) return 1;
  const auto real = [](const Matrix& x) -> Matrix { return x.array().isNaN().select(0, x); };
  return (real(found) - real(wanted)).norm() / (real(wanted).norm() + 1);
}

template <class Backend>
void compare_with_and_without(kernel::Type type, detail::Range seeds, double tolerance) {
  Index skipping = 0;
  for (Index seed = seeds.begin; seed < seeds.end; ++seed) {
    SkippingCase<Backend> with(seed, type, 16), without(seed, type, 16);
    without.context.skips = false;
    const std::vector<Matrix> found = with.run(), wanted = without.run();
    for (std::size_t n = 0; n < found.size(); ++n)
      BOOST_TEST(
          error_beside_nan(found[n], wanted[n]) < tolerance,
          with.description << ": result " << n << " is off by " << error_beside_nan(found[n], wanted[n]));
    const kernel::TileCount some = with.tiles(), all = without.tiles();
    BOOST_TEST((all.visited == all.visible && some.visible == all.visible && some.visited <= some.visible));
    skipping += some.visited < some.visible ? 1 : 0;
  }
  BOOST_TEST(skipping > seeds.size() / 4);
}

}  // namespace attnpos::testing
