#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "attnpos/train/encoding_properties.hpp"
#include "attnpos/train/encoding_range.hpp"

namespace attnpos {

struct EncodingCheck {
  struct Finding {
    std::string property;  // such as "gradients", "cache" or "long text"
    std::string where;
  };
  std::vector<Finding> failures;
  std::vector<Finding> skipped;  // what the encoding refuses, with its reason
  Index checked = 0;

  bool passed() const { return failures.empty() && checked > 0; }
  explicit operator bool() const { return passed(); }

  friend std::ostream& operator<<(std::ostream& out, const EncodingCheck& check) {
    if (check.passed()) out << "gradients agree, and the encoding passes all " << check.checked << " checks";
    if (check.checked == 0)
      out << "nothing was checked, since each kind of attention that was tried was refused";
    if (!check.failures.empty())
      out << "the encoding FAILS " << check.failures.size() << " of " << check.checked << " checks";
    for (const Finding& failure : check.failures) out << "\n  " << failure.property << ": " << failure.where;
    for (const Finding& skip : check.skipped) out << "\n  skipped " << skip.property << ": " << skip.where;
    return out;
  }
};

namespace detail {

/// Absent if the encoding is bound to another backend, as an AnyEncoding is.
template <class Backend, class Encoding>
std::optional<AnyEncoding<Backend>> on_backend([[maybe_unused]] const Encoding& encoding) {
  if constexpr (PositionEncoding<Encoding, Backend>) return AnyEncoding<Backend>(encoding);
  return {};
}

template <class Backend, class InFloat>
EncodingCheck check_kinds(const AnyEncoding<Backend>& encoding,
                          const std::optional<AnyEncoding<InFloat>>& in_float,
                          const std::vector<AttentionOptions>& kinds, Index tokens) {
  using Properties = EncodingProperties<Backend>;
  require(tokens >= 6, "check_encoding: it takes at least 6 tokens, got ", tokens);
  EncodingCheck check;
  for (AttentionOptions options : kinds) {
    const std::string kind = to_text(options.grid     ? "on a grid"
                                     : options.causal ? "causal"
                                                      : "bidirectional",
                                     options.window > 0 ? " with a window" : "",
                                     options.grid && options.grid->class_token ? " with a class token" : "");
    if (options.trained_length == 0) options.trained_length = tokens;
    std::optional<Properties> properties;
    try {
      options.layer = layer_with_every_part(encoding, options);
      properties.emplace(encoding, options, tokens);
    } catch (const Error& refusal) {
      check.skipped.push_back({kind, refusal.what()});
      continue;
    }
    if (const auto refusal = properties->other_kind()) {
      check.skipped.push_back({kind, *refusal});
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
    for (const auto& [name, length, size] :
         {std::tuple{"long text", Index{8192}, 1.0}, {"large scores", Index{64}, 30.0}}) {
      std::string refusal = "its type does not run on Cpu<float>";
      try {
        if (!in_float || !stays_finite(*in_float, options, options.grid ? options.grid->tokens() : length,
                                       size, refusal)) {
          check.skipped.push_back({name, to_text(kind, ": ", refusal)});
          continue;
        }
      } catch (const Error& error) {
        check.failures.push_back({name, kind + ": " + error.what()});
      }
      ++check.checked;
    }
  }
  return check;
}

}  // namespace detail

/// Checks an encoding in a small layer of this kind, in double, on sequences of at most `tokens` tokens;
/// then in float, on a long text and on large scores.
template <class Encoding>
EncodingCheck check_encoding(const Encoding& encoding, const AttentionOptions& options, Index tokens = 11) {
  return detail::check_kinds<Cpu<double>>(encoding, detail::on_backend<Cpu<float>>(encoding), {options},
                                          tokens);
}

/// The same in every kind of attention that the encoding does not refuse: causal, with a window,
/// bidirectional, and on a grid with and without a class token.
template <class Encoding>
EncodingCheck check_encoding(const Encoding& encoding) {
  const AttentionOptions causal{.width = 12, .heads = 4, .head_size = 8};
  AttentionOptions windowed = causal;
  windowed.window = 4;
  AttentionOptions both_ways = causal;
  both_ways.causal = false;
  AttentionOptions on_grid = both_ways, with_class_token = both_ways;
  on_grid.grid = Grid{2, 3};
  with_class_token.grid = Grid{3, 2, true};  // tall, where the other is wide
  return detail::check_kinds<Cpu<double>>(encoding, detail::on_backend<Cpu<float>>(encoding),
                                          {causal, windowed, both_ways, on_grid, with_class_token}, 11);
}

}  // namespace attnpos
