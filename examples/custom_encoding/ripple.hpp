#pragma once

#include <attnpos/attention/encoding.hpp>

/// A position encoding of one's own: a learned number for each near distance, and a damped wave that
/// reaches further. score += nearby[min(x, n - 1), h] + exp(-softplus(damping_h) x) cos(frequency_h x)
struct Ripple {
  attnpos::Index near_distances = 16;

  static constexpr std::string_view name = "ripple";
  static constexpr attnpos::Hooks hooks = attnpos::Hooks::score_terms;
  attnpos::Settings settings() const { return {{"near_distances", near_distances}}; }

  template <class Backend>
  struct Layer {
    attnpos::Parameter<Backend> nearby, damping, frequency;

    Layer(const Ripple& options, const attnpos::EncodingScope<Backend>& scope) {
      scope.require_sequence();  // `nearby` has a row for each whole distance, and none for a class token
      const attnpos::Index heads = scope.attention.heads;
      nearby = scope.parameter("nearby", {options.near_distances, heads}, attnpos::init::constant(0));
      damping = scope.parameter("damping", {1, heads}, attnpos::init::constant(-3));
      frequency = scope.parameter("frequency", {1, heads}, attnpos::init::spread(0.05, 0.5, heads));
    }

    attnpos::Terms<Backend> score_terms(const attnpos::ScoreInputs<Backend>& in) const {
      const auto clipped = in.distances(nearby.shape().rows - 1);
      const auto all = in.distances();
      const auto wave = exp(-softplus(in.use(damping)) * all.values) * cos(in.use(frequency) * all.values);
      return {pair_table(in.use(nearby), clipped.index), pair_table(wave, all.index)};
    }
  };
};
