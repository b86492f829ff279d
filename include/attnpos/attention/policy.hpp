#pragma once

#include <concepts>
#include <string_view>

#include "attnpos/attention/score_inputs.hpp"
#include "attnpos/backend/cpu.hpp"

// The rules that a position encoding follows. docs/writing-an-encoding.md explains them.
namespace attnpos {
template <class Backend>
class EncodingBuilder;

namespace detail {

/// Made of other encodings, like Combine.
template <class E, class B>
concept Composite = requires(const E encoding, EncodingBuilder<B>& builder) {
  encoding.add_parts(builder);
};

template <class E, class B>
using LayerOf = typename E::template Layer<B>;

// clang-format off
template <class E> concept Named = requires { { E::name } -> std::convertible_to<std::string_view>; };
template <class E> concept DeclaresHooks = requires { { E::hooks } -> std::convertible_to<Hooks>; };
template <class E, class B> concept HasLayer = requires { typename E::template Layer<B>; };
template <class E, class B> concept Buildable =
    requires(const E options, const EncodingScope<B> scope) { LayerOf<E, B>{options, scope}; };

template <class L, class B> concept EncodesInput = requires(const L layer, const Tensor<B> x, const Tokens<B> tokens) {
  { layer.encode_input(x, tokens) } -> std::convertible_to<Tensor<B>>;
};
template <class L, class B> concept MakesFeatures = requires(const L layer, const Tensor<B> x, const Tokens<B> tokens) {
  { layer.token_features(x, tokens) } -> std::convertible_to<Tensor<B>>;
};
template <class L, class B> concept EncodesHeads = requires(const L layer, const Tensor<B> x, const Tokens<B> tokens) {
  { layer.encode_heads(x, tokens) } -> std::convertible_to<Tensor<B>>;
};
template <class L, class B> concept EncodesValues = requires(const L layer, const Tensor<B> x, const Tokens<B> tokens) {
  { layer.encode_values(x, tokens) } -> std::convertible_to<Tensor<B>>;
};
template <class L, class B> concept MakesTerms = requires(const L layer, const ScoreInputs<B> inputs) {
  { layer.score_terms(inputs) } -> std::convertible_to<Terms<B>>;
};
template <class L, class B> concept AsksForBlocks = requires(const L layer, const ScoreInputs<B> inputs) {
  { layer.blocks(inputs) } -> std::same_as<Blocks>;
};
// clang-format on

template <class L, class B>
constexpr Hooks callable_hooks() {
  return (EncodesInput<L, B> ? Hooks::encode_input : Hooks::none) |
         (MakesFeatures<L, B> ? Hooks::token_features : Hooks::none) |
         (EncodesHeads<L, B> ? Hooks::encode_heads : Hooks::none) |
         (EncodesValues<L, B> ? Hooks::encode_values : Hooks::none) |
         (MakesTerms<L, B> ? Hooks::score_terms : Hooks::none);
}

template <class E, class B>
concept Leaf = Named<E> && DeclaresHooks<E> && HasLayer<E, B> && Buildable<E, B> &&
    (callable_hooks<LayerOf<E, B>, B>() == E::hooks);

/// A composite may say whether its parts are encodings.
template <class E, class B>
concept SoundParts = !requires {
  E::template parts_are_encodings<B>;
}
|| E::template parts_are_encodings<B>;

template <class E>
constexpr Positions positions_taken() {
  if constexpr (requires {
                  { E::takes } -> std::convertible_to<Positions>;
                }) {
    return E::takes;
  } else {
    return includes(E::hooks, Hooks::score_terms) ? Positions::places : Positions::whole;
  }
}

/// Says in words why `E` is no Leaf.
template <class E, class B>
constexpr void explain_policy() {
  static_assert(Named<E>, "attnpos: an encoding needs `static constexpr std::string_view name`");
  static_assert(DeclaresHooks<E>, "attnpos: an encoding needs `static constexpr Hooks hooks`");
  static_assert(HasLayer<E, B>,
                "attnpos: an encoding needs a nested `template <class Backend> struct Layer`");
  if constexpr (DeclaresHooks<E> && HasLayer<E, B>) {
    static_assert(Buildable<E, B>,
                  "attnpos: Layer needs a constructor (const Encoding&, const EncodingScope<Backend>&)");
    constexpr auto agree = [](Hooks hook) {
      return includes(E::hooks, hook) == includes(callable_hooks<LayerOf<E, B>, B>(), hook);
    };
    static_assert(agree(Hooks::encode_input),
                  "attnpos: `hooks` and Layer disagree on `Tensor<Backend> encode_input(const "
                  "Tensor<Backend>&, const Tokens<Backend>&) const`");
    static_assert(agree(Hooks::token_features),
                  "attnpos: `hooks` and Layer disagree on `Tensor<Backend> token_features(const "
                  "Tensor<Backend>&, const Tokens<Backend>&) const`");
    static_assert(agree(Hooks::encode_heads),
                  "attnpos: `hooks` and Layer disagree on `Tensor<Backend> encode_heads(const "
                  "Tensor<Backend>&, const Tokens<Backend>&) const`");
    static_assert(agree(Hooks::encode_values),
                  "attnpos: `hooks` and Layer disagree on `Tensor<Backend> encode_values(const "
                  "Tensor<Backend>&, const Tokens<Backend>&) const`");
    static_assert(agree(Hooks::score_terms),
                  "attnpos: `hooks` and Layer disagree on `Terms<Backend> score_terms(const "
                  "ScoreInputs<Backend>&) const`");
  }
}

}  // namespace detail

/// An options type with a name, a list of hooks, and a nested Layer that has exactly those hooks; or a
/// combination of such types.
template <class Encoding, class Backend = Cpu<float>>
concept PositionEncoding = (detail::Composite<Encoding, Backend> && detail::SoundParts<Encoding, Backend>) ||
                           detail::Leaf<Encoding, Backend>;

}  // namespace attnpos
