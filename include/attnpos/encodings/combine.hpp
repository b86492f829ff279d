#pragma once

#include <tuple>
#include <utility>
#include <vector>

#include "attnpos/attention/any_encoding.hpp"

namespace attnpos {
/// All of its parts at once. Terms add up and gates see content scores only, so their order does not
/// matter; hooks that change tokens or heads run from left to right.
template <class... Encodings>
struct Combine {
  static_assert(sizeof...(Encodings) > 0, "attnpos: Combine needs at least one encoding");

  using Rules = RulesOf<Encodings...>;

  std::tuple<Encodings...> parts;

  Combine() = default;
  Combine(Encodings... encodings) : parts(std::move(encodings)...) {}

  template <class Backend>
  static constexpr bool parts_are_encodings = (PositionEncoding<Encodings, Backend> && ...);

  template <class Backend>
  void add_parts(EncodingBuilder<Backend>& builder) const {
    builder.template fuse<Encodings...>();
    std::apply([&](const auto&... part) { (builder.add(part), ...); }, parts);
  }
};

/// Combine, with its parts chosen at run time.
template <class Backend = Cpu<float>>
struct CombineAny {
  std::vector<AnyEncoding<Backend>> parts;

  void add_parts(EncodingBuilder<Backend>& builder) const {
    for (const auto& part : parts) builder.add(part);
  }
};

/// `encoding` only in the layers where (layer + 1) % period == 0.
template <class Encoding>
struct EveryKth {
  using Rules = RulesOf<Encoding>;

  Index period = 2;
  Encoding encoding = {};

  template <class Backend>
  static constexpr bool parts_are_encodings = PositionEncoding<Encoding, Backend>;

  template <class Backend>
  void add_parts(EncodingBuilder<Backend>& builder) const {
    builder.add_periodic(encoding, period);
  }
};

/// Adds any encoding to a trained model, which then starts from the same logits. Each layer attends twice:
///   heads = without + gate (with - without),  where its parameter "fade_in" is the gate, and starts at 0.
/// An encoding of the input is mixed likewise, by the first layer's gate.
template <class Encoding>
struct FadeIn {
  using Rules = RulesOf<Encoding>;

  Encoding encoding = {};

  template <class Backend>
  static constexpr bool parts_are_encodings = PositionEncoding<Encoding, Backend>;

  template <class Backend>
  void add_parts(EncodingBuilder<Backend>& builder) const {
    builder.add_fading(encoding);
  }
};

}  // namespace attnpos
