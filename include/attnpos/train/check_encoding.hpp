#pragma once

#include <numeric>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/train/encoding_properties.hpp"

namespace attnpos {

struct EncodingCheck {
  struct Finding {
    std::string
        property;  // "gradients", "causality", "cache", "scored rows", "batches", "key heads", "positions"
    std::string where;
  };
  std::vector<Finding> failures;
  std::vector<Finding> skipped;  // what the encoding refuses, with its reason
  Index checked = 0;

  bool passed() const { return failures.empty() && checked > 0; }
  explicit operator bool() const { return passed(); }

  friend std::ostream& operator<<(std::ostream& out, const EncodingCheck& check) {
    if (check.passed()) out << "gradients agree, and the encoding passes all " << check.checked << " checks";
    if (!check.passed())
      out << "the encoding FAILS " << check.failures.size() << " of " << check.checked << " checks";
    for (const Finding& failure : check.failures) out << "\n  " << failure.property << ": " << failure.where;
    for (const Finding& skip : check.skipped) out << "\n  skipped " << skip.property << ": " << skip.where;
    return out;
  }
};

namespace detail {

/// The first layer in which every part of an encoding with periods acts.
inline Index first_full_layer(const Settings& settings) {
  Index period = 1;
  for (const auto& [name, value] : settings) {
    if (name.ends_with(".period")) period = std::lcm(period, static_cast<Index>(std::stoll(value.text)));
  }
  return period - 1;
}

template <class Backend>
EncodingCheck check_kinds(const AnyEncoding<Backend>& encoding, const std::vector<AttentionOptions>& kinds,
                          Index tokens) {
  using Properties = EncodingProperties<Backend>;
  require(tokens >= 6, "check_encoding: it takes at least 6 tokens, got ", tokens);
  EncodingCheck check;
  for (AttentionOptions options : kinds) {
    const std::string kind = to_text(options.grid     ? "on a grid"
                                     : options.causal ? "causal"
                                                      : "bidirectional",
                                     options.window > 0 ? " with a window" : "");
    std::optional<Properties> properties;
    try {
      if (options.layer == 0)
        options.layer =
            first_full_layer(typename Properties::Layer(options, encoding).parameters().settings());
      properties.emplace(encoding, options, tokens);
    } catch (const Error& refusal) {
      check.skipped.push_back({kind, refusal.what()});
      continue;
    }
    for (const auto& [name, property] : Properties::all(options)) {
      try {
        ((*properties).*property)();
      } catch (const typename Properties::Refused& refusal) {
        check.skipped.push_back({name, kind + ": " + refusal.what()});
        continue;
      } catch (const Error& error) {
        check.failures.push_back({name, kind + ": " + error.what()});
      }
      ++check.checked;
    }
  }
  return check;
}

}  // namespace detail

/// Checks an encoding in a small layer of this kind, in double, on sequences of at most `tokens` tokens.
template <class Encoding>
EncodingCheck check_encoding(const Encoding& encoding, const AttentionOptions& options, Index tokens = 11) {
  return detail::check_kinds<Cpu<double>>(encoding, {options}, tokens);
}

/// The same in every kind of attention that the encoding's constructor does not refuse: causal, with a
/// window, bidirectional or, if it refuses all those, on a grid.
template <class Encoding>
EncodingCheck check_encoding(const Encoding& encoding) {
  const AttentionOptions causal{.width = 12, .heads = 4, .head_size = 8};
  AttentionOptions windowed = causal;
  windowed.window = 4;
  AttentionOptions both_ways = causal;
  both_ways.causal = false;
  EncodingCheck check = detail::check_kinds<Cpu<double>>(encoding, {causal, windowed, both_ways}, 11);
  if (check.checked > 0) return check;
  both_ways.grid = Grid{2, 3, true};
  EncodingCheck on_grid = check_encoding(encoding, both_ways);
  on_grid.skipped.insert(on_grid.skipped.begin(), check.skipped.begin(), check.skipped.end());
  return on_grid;
}

}  // namespace attnpos
