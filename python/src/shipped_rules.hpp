#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"

// Written by `python -m attnpos.shipped`.
// clang-format off
template <class S>
struct Ruleb72e1f2430f3b7d72e6581c43926dac6Struct {
  ATTNPOS_HOST_DEVICE auto step(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = sigmoid(pair.content);
    return v0;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto sum, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = in0(sum);
    const auto v1 = pair.score + v0;
    return v1;
  }
  S constants[1];
  S saturation;
};
template <class S>
using Ruleb72e1f2430f3b7d72e6581c43926dac6 = attnpos::detail::rules::BoundRule<Ruleb72e1f2430f3b7d72e6581c43926dac6Struct<S>, true, attnpos::kernel::InputKind::query_curve>;

template <class S>
struct Rule0f00119256ed2b883c0f11432f2f1c19Struct {
  ATTNPOS_HOST_DEVICE auto step(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    return in0;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto sum, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.score + sum;
    return v0;
  }
  S constants[1];
  static constexpr bool exclusive = true;
};
template <class S>
using Rule0f00119256ed2b883c0f11432f2f1c19 = attnpos::detail::rules::BoundRule<Rule0f00119256ed2b883c0f11432f2f1c19Struct<S>, true, attnpos::kernel::InputKind::per_key>;

template <class S>
struct Rule4da2d1ebce8f03c29927f4b0f81211bcStruct {
  ATTNPOS_HOST_DEVICE auto step(auto pair) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.offset > number(0);
    const auto v1 = minimum(pair.score, number(constants[0]));
    const auto v2 = softplus(v1);
    const auto v3 = where(v0, v2, number(0));
    return v3;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto sum) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.offset <= number(0);
    const auto v1 = minimum(pair.score, number(constants[1]));
    const auto v2 = v1 - sum;
    const auto v3 = hide(v0, v2);
    return v3;
  }
  S constants[2];
  static constexpr auto weights = attnpos::Weights::exp;
};
template <class S>
using Rule4da2d1ebce8f03c29927f4b0f81211bc = attnpos::detail::rules::BoundRule<Rule4da2d1ebce8f03c29927f4b0f81211bcStruct<S>, true>;

template <class S>
struct Rule93537d4b54cada125e541f470e621fadStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = abs(pair.offset);
    const auto v1 = in0 * v0;
    const auto v2 = pair.score - v1;
    return v2;
  }
  S constants[1];
};
template <class S>
using Rule93537d4b54cada125e541f470e621fad = attnpos::detail::rules::BoundRule<Rule93537d4b54cada125e541f470e621fadStruct<S>, false, attnpos::kernel::InputKind::per_head>;

template <class S>
struct Ruleed5fe452ce6e082ed841255023ddff4cStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.offset + number(constants[0]);
    const auto v1 = in0(v0);
    const auto v2 = pair.score + v1;
    return v2;
  }
  S constants[1];
};
template <class S>
using Ruleed5fe452ce6e082ed841255023ddff4c = attnpos::detail::rules::BoundRule<Ruleed5fe452ce6e082ed841255023ddff4cStruct<S>, false, attnpos::kernel::InputKind::head_curve>;

template <class S>
struct Ruleb6f94f7e010b846b9d2c8a3fce5f9d4fStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.offset + number(constants[0]);
    const auto v1 = in0(v0);
    const auto v2 = pair.score + v1;
    return v2;
  }
  S constants[1];
};
template <class S>
using Ruleb6f94f7e010b846b9d2c8a3fce5f9d4f = attnpos::detail::rules::BoundRule<Ruleb6f94f7e010b846b9d2c8a3fce5f9d4fStruct<S>, false, attnpos::kernel::InputKind::query_curve>;

template <class S>
struct Rule0d8e8fc3a26b131bad1661bfe78a40ecStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v0 = pair.score / number(constants[1]);
    const auto v1 = tanh(v0);
    const auto v2 = number(constants[0]) * v1;
    return v2;
  }
  S constants[2];
};
template <class S>
using Rule0d8e8fc3a26b131bad1661bfe78a40ec = attnpos::detail::rules::BoundRule<Rule0d8e8fc3a26b131bad1661bfe78a40ecStruct<S>, false>;

#define ATTNPOS_SHIPPED_RULES(X) \
  X(Ruleb72e1f2430f3b7d72e6581c43926dac6) \
  X(Rule0f00119256ed2b883c0f11432f2f1c19) \
  X(Rule4da2d1ebce8f03c29927f4b0f81211bc) \
  X(Rule93537d4b54cada125e541f470e621fad) \
  X(Ruleed5fe452ce6e082ed841255023ddff4c) \
  X(Ruleb6f94f7e010b846b9d2c8a3fce5f9d4f) \
  X(Rule0d8e8fc3a26b131bad1661bfe78a40ec)
// clang-format on
