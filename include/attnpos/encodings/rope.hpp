#pragma once

#include <algorithm>
#include <numbers>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Pairs are the channels (2k, 2k + 1), as in GPT-J.
struct Interleaved {
  static constexpr bool interleaved = true;
};
/// Pairs are the channels (k, k + r / 2), as in Llama's Hugging Face weights.
struct Halves {
  static constexpr bool interleaved = false;
};

enum class RopeScaling { none, linear, ntk, yarn, llama3 };

/// Rotary encoding (Su et al. 2021): pair k of a query or key at position i turns by i base^(-2k / r).
template <class Pairing = Interleaved>
struct RoPE {
  double base = 10000;
  Index rotary_size = 0;  // r: the first r channels of a head turn; 0: all
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;                 // by which the context is stretched
  Index original_length = 0;         // for yarn and llama3
  double low_frequency_factor = 1;   // for llama3
  double high_frequency_factor = 4;  // for llama3
  bool truncate = true;              // for yarn: round the ends of its ramp to whole pairs
  double turning_share = 1;  // p-RoPE (Barbero et al. 2024): only this share of the pairs, the fastest, turns
  double beta_fast = 32;     // for yarn: a pair with more turns within the original length is left alone,
  double beta_slow = 1;      // and one with fewer is stretched fully
  double attention_factor = 0;  // on the turned queries and keys; 0: 1 + 0.1 ln(factor) for yarn, else 1

  static constexpr std::string_view name = "rope";
  static constexpr Hooks hooks = Hooks::encode_heads;
  static constexpr Positions takes = Positions::real;

  Settings settings() const {
    constexpr const char* scalings[] = {"none", "linear", "ntk", "yarn", "llama3"};
    return {{"pairing", Pairing::interleaved ? "interleaved" : "halves"},
            {"base", base},
            {"rotary_size", rotary_size},
            {"scaling", scalings[static_cast<int>(scaling)]},
            {"factor", factor},
            {"original_length", original_length},
            {"low_frequency_factor", low_frequency_factor},
            {"high_frequency_factor", high_frequency_factor},
            {"truncate", truncate},
            {"turning_share", turning_share},
            {"beta_fast", beta_fast},
            {"beta_slow", beta_slow},
            {"attention_factor", attention_factor}};
  }

  template <class Backend>
  struct Layer {
    std::vector<double> frequencies;
    double amplitude;

    Layer(const RoPE& options, const EncodingScope<Backend>& scope)
        : frequencies(options.frequencies(scope.attention.head_size)),
          amplitude(options.attention_factor > 0           ? options.attention_factor
                    : options.scaling == RopeScaling::yarn ? 1 + 0.1 * std::log(options.factor)
                                                           : 1) {
      require(!scope.attention.grid, "RoPE is defined for sequences; use AxialRoPE on a grid");
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return rotate(x, position_waves(tokens.tape, tokens.real_positions, frequencies, amplitude),
                    {x.cols() / tokens.heads, Pairing::interleaved});
    }
  };

  /// The angle per position of each pair, after scaling.
  std::vector<double> frequencies(Index head_size) const {
    const Index size = rotary_size == 0 ? head_size : rotary_size;
    require(size > 0 && size % 2 == 0 && size <= head_size,
            "RoPE: the rotary size must be even and at most the head size ", head_size, ", got ", size);
    require(factor >= 1 && (factor == 1 || scaling != RopeScaling::none),
            "RoPE: a factor must be at least 1 and needs a scaling, got ", factor);
    require(0 <= turning_share && turning_share <= 1, "RoPE: turning_share must be 0 to 1, got ",
            turning_share);
    require(beta_fast > 0 && beta_slow > 0 && attention_factor >= 0 && is_finite(attention_factor),
            "RoPE: beta_fast and beta_slow must be positive, and attention_factor not negative; got ",
            beta_fast, ", ", beta_slow, " and ", attention_factor);
    const auto r = static_cast<double>(size);
    const bool ntk = scaling == RopeScaling::ntk && size > 2;
    std::vector<double> w = geometric_frequencies(ntk ? base * std::pow(factor, r / (r - 2)) : base, size);
    for (Index k = 0; k < std::ssize(w); ++k)
      w[k] *= 1 - stretched_share(static_cast<double>(k), w[k], r) * (1 - 1 / factor);
    std::fill(w.begin() + static_cast<Index>(turning_share * r / 2 + 1e-9), w.end(), 0);
    return w;
  }

 private:
  /// 0 leaves pair k's frequency w alone; 1 divides it by the factor.
  double stretched_share(double k, double w, double r) const {
    if (scaling != RopeScaling::yarn && scaling != RopeScaling::llama3)
      return scaling == RopeScaling::linear ? 1 : 0;
    require(original_length > 0, "RoPE: yarn and llama3 scaling need a positive original_length, got ",
            original_length);
    const double length_in_turns = static_cast<double>(original_length) / (2 * std::numbers::pi);
    if (scaling == RopeScaling::llama3) {
      require(high_frequency_factor >= low_frequency_factor, "RoPE: the high frequency factor ",
              high_frequency_factor, " must not be below the low one ", low_frequency_factor);
      if (high_frequency_factor == low_frequency_factor)
        return length_in_turns * w < low_frequency_factor ? 1 : 0;
      return 1 - std::clamp((length_in_turns * w - low_frequency_factor) /
                                (high_frequency_factor - low_frequency_factor),
                            0.0, 1.0);
    }
    const auto pair_with_turns = [&](double turns) {
      return r * std::log(length_in_turns / turns) / (2 * std::log(base));
    };
    const double low =
        (std::max)(truncate ? std::floor(pair_with_turns(beta_fast)) : pair_with_turns(beta_fast), 0.0);
    const double high =
        (std::min)(truncate ? std::ceil(pair_with_turns(beta_slow)) : pair_with_turns(beta_slow), r - 1);
    return std::clamp((k - low) / (high == low ? 1e-3 : high - low), 0.0, 1.0);  // the ramp may fall, too
  }
};

}  // namespace attnpos
