#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"

// Written by `python -m attnpos.shipped`.
// clang-format off
template <class S>
struct Rule45193143454f465897c7b906fbe16e24Struct {
  ATTNPOS_HOST_DEVICE auto step(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = sigmoid(pair.content);
    return v1;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = in0(sum);
    const auto v2 = pair.score + v1;
    return v2;
  }
  S constants[1];
};
template <class S>
using Rule45193143454f465897c7b906fbe16e24 = attnpos::detail::rules::BoundRule<Rule45193143454f465897c7b906fbe16e24Struct<S>, true, attnpos::kernel::InputKind::query_curve>;

template <class S>
struct Rule0469cc21d0411dafe8fd81ba43029c84Struct {
  ATTNPOS_HOST_DEVICE auto step(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    return in0;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.score + sum;
    return v1;
  }
  static constexpr bool exclusive = true;
  S constants[1];
};
template <class S>
using Rule0469cc21d0411dafe8fd81ba43029c84 = attnpos::detail::rules::BoundRule<Rule0469cc21d0411dafe8fd81ba43029c84Struct<S>, true, attnpos::kernel::InputKind::per_key>;

template <class S>
struct Ruleea55932a6bf0d77c8c7c6df5c4b152deStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.score * number(constants[0]);
    const auto v2 = tanh(v1);
    const auto v3 = number(constants[1]) * v2;
    return v3;
  }
  S constants[2];
};
template <class S>
using Ruleea55932a6bf0d77c8c7c6df5c4b152de = attnpos::detail::rules::BoundRule<Ruleea55932a6bf0d77c8c7c6df5c4b152deStruct<S>, false>;

template <class S>
struct Ruledde86d9380c37849f875a7bb6ea891fbStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0, [[maybe_unused]] auto in1) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = in0 - in1;
    const auto v2 = abs(v1);
    const auto v3 = v2 >= number(constants[0]);
    const auto v4 = hide(v3, pair.score);
    return v4;
  }
  S constants[1];
};
template <class S>
using Ruledde86d9380c37849f875a7bb6ea891fb = attnpos::detail::rules::BoundRule<Ruledde86d9380c37849f875a7bb6ea891fbStruct<S>, false, attnpos::kernel::InputKind::per_query, attnpos::kernel::InputKind::per_key>;

template <class S>
struct Ruled2fee1a98fcbccbd08b9aecbe964d818Struct {
  ATTNPOS_HOST_DEVICE auto step(auto pair) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = minimum(pair.score, number(constants[0]));
    const auto v2 = pair.offset > number(0);
    const auto v3 = -v1;
    const auto v4 = log_sigmoid(v3);
    const auto v5 = -v4;
    const auto v6 = where(v2, v5, number(0));
    return v6;
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = minimum(pair.score, number(constants[0]));
    const auto v2 = pair.offset <= number(0);
    const auto v3 = v1 - sum;
    const auto v4 = hide(v2, v3);
    return v4;
  }
  static constexpr auto weights = attnpos::Weights::exp;
  S constants[1];
};
template <class S>
using Ruled2fee1a98fcbccbd08b9aecbe964d818 = attnpos::detail::rules::BoundRule<Ruled2fee1a98fcbccbd08b9aecbe964d818Struct<S>, true>;

template <class S>
struct Ruleeb36e2cfeb10d899d991cafcdf98e771Struct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = abs(pair.offset);
    const auto v2 = in0 * v1;
    const auto v3 = pair.score - v2;
    return v3;
  }
  S constants[1];
};
template <class S>
using Ruleeb36e2cfeb10d899d991cafcdf98e771 = attnpos::detail::rules::BoundRule<Ruleeb36e2cfeb10d899d991cafcdf98e771Struct<S>, false, attnpos::kernel::InputKind::per_head>;

template <class S>
struct Ruleb52fbe06f9cf748f4a7a1d1dd974d818Struct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.offset + number(constants[0]);
    const auto v2 = in0(v1);
    const auto v3 = pair.score + v2;
    return v3;
  }
  S constants[1];
};
template <class S>
using Ruleb52fbe06f9cf748f4a7a1d1dd974d818 = attnpos::detail::rules::BoundRule<Ruleb52fbe06f9cf748f4a7a1d1dd974d818Struct<S>, false, attnpos::kernel::InputKind::head_curve>;

template <class S>
struct Rulef0daca5ea647bb5c9cfa6b2ab9268ab7Struct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.offset + number(constants[0]);
    const auto v2 = in0(v1);
    const auto v3 = pair.score + v2;
    return v3;
  }
  S constants[1];
};
template <class S>
using Rulef0daca5ea647bb5c9cfa6b2ab9268ab7 = attnpos::detail::rules::BoundRule<Rulef0daca5ea647bb5c9cfa6b2ab9268ab7Struct<S>, false, attnpos::kernel::InputKind::query_curve>;

template <class S>
struct Rule98c20e9b161a0c5ca888f7d933cce38aStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.batch * decltype(pair.head){wholes[0]};
    const auto v2 = pair.head * decltype(pair.head){wholes[1]};
    const auto v3 = pair.query_row * decltype(pair.head){wholes[2]};
    const auto v4 = pair.key_row * decltype(pair.head){wholes[3]};
    const auto v5 = in0(v1, v2, v3, v4);
    const auto v6 = pair.score + v5;
    return v6;
  }
  std::int64_t wholes[4];
  S constants[1];
};
template <class S>
using Rule98c20e9b161a0c5ca888f7d933cce38a = attnpos::detail::rules::BoundRule<Rule98c20e9b161a0c5ca888f7d933cce38aStruct<S>, false, attnpos::kernel::InputKind::indexed>;

template <class S>
struct Rule519b9bc53148a615b6600b19cd68742eStruct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = pair.batch * decltype(pair.head){wholes[0]};
    const auto v2 = pair.head * decltype(pair.head){wholes[1]};
    const auto v3 = pair.query_row * decltype(pair.head){wholes[2]};
    const auto v4 = pair.key_row * decltype(pair.head){wholes[3]};
    const auto v5 = in0(v1, v2, v3, v4);
    const auto v6 = v5 != decltype(pair.head){0};
    const auto v7 = !v6;
    const auto v8 = hide(v7, pair.score);
    return v8;
  }
  std::int64_t wholes[4];
  S constants[1];
};
template <class S>
using Rule519b9bc53148a615b6600b19cd68742e = attnpos::detail::rules::BoundRule<Rule519b9bc53148a615b6600b19cd68742eStruct<S>, false, attnpos::kernel::InputKind::indexed_wholes>;

template <class S>
struct Rule3c77c0fe2f9ca5041a7c60b0cad62ed8Struct {
  ATTNPOS_HOST_DEVICE auto score(auto pair, [[maybe_unused]] auto in0) const {
    [[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };
    const auto v1 = in0(pair.batch, pair.query_row);
    const auto v2 = in0(pair.batch, pair.key_row);
    const auto v3 = v1 == v2;
    const auto v4 = !v3;
    const auto v5 = hide(v4, pair.score);
    return v5;
  }
  S constants[1];
};
template <class S>
using Rule3c77c0fe2f9ca5041a7c60b0cad62ed8 = attnpos::detail::rules::BoundRule<Rule3c77c0fe2f9ca5041a7c60b0cad62ed8Struct<S>, false, attnpos::kernel::InputKind::indexed_wholes>;

#define ATTNPOS_SHIPPED_RULES(X) \
  X(Rule45193143454f465897c7b906fbe16e24) \
  X(Rule0469cc21d0411dafe8fd81ba43029c84) \
  X(Ruleea55932a6bf0d77c8c7c6df5c4b152de) \
  X(Ruledde86d9380c37849f875a7bb6ea891fb) \
  X(Ruled2fee1a98fcbccbd08b9aecbe964d818) \
  X(Ruleeb36e2cfeb10d899d991cafcdf98e771) \
  X(Ruleb52fbe06f9cf748f4a7a1d1dd974d818) \
  X(Rulef0daca5ea647bb5c9cfa6b2ab9268ab7) \
  X(Rule98c20e9b161a0c5ca888f7d933cce38a) \
  X(Rule519b9bc53148a615b6600b19cd68742e) \
  X(Rule3c77c0fe2f9ca5041a7c60b0cad62ed8)
// clang-format on
