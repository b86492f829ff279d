#pragma once

#include <algorithm>
#include <mutex>
#include <tuple>
#include <vector>

#include "attnpos/kernel.hpp"

// A GPU's tile kernel is compiled for its rules, whose types a term has lost. So an encoding names its rules,
// Combine compiles the kernel for each pair of them, and a call finds that kernel again here.
namespace attnpos {

/// A rule with the kinds of its inputs, for an encoding's `using Rules = std::tuple<RuleOf<...>, ...>`.
template <class Rule, kernel::InputKind... Kinds>
using RuleOf = kernel::RuleTerm<Rule, Kinds...>;

namespace detail {

template <class Backend>
class FusedRules {
  using Compiled = kernel::CompiledRule<ScalarOf<Backend>>;

 public:
  /// Compiles the kernel for each of the first rules, as an encoding lists them, with each of the second.
  template <class... Firsts, class Seconds>
  static void add(const std::tuple<Firsts...>*, [[maybe_unused]] const Seconds* seconds) {
    (add_each<typename Firsts::Bound>(seconds), ...);
  }

  /// Gives two rules among the terms their common kernel, if there is one.
  static void join(std::vector<kernel::Term<Backend>>& terms) {
    std::vector<Compiled*> rules;
    for (kernel::Term<Backend>& term : terms) {
      if (term.kind == TermKind::rule) rules.push_back(&term.rule);
    }
    if (rules.size() != 2) return;
    const std::lock_guard lock(all().mutex);
    for (const Pair& pair : all().pairs) {
      if (pair.first != rules[0]->sweep || pair.second != rules[1]->sweep) continue;
      rules[0]->tiles = pair.tiles;
      rules[0]->tile_rules = 2;
    }
  }

 private:
  struct Pair {
    decltype(Compiled::sweep) first, second;  // they tell the rules' types
    decltype(Compiled::tiles) tiles;

    bool operator==(const Pair&) const = default;
  };
  struct All {
    std::mutex mutex;
    std::vector<Pair> pairs;
  };
  static All& all() {
    static All one;
    return one;
  }

  template <class First, class... Seconds>
  static void add_each(const std::tuple<Seconds...>*) {
    (add_pair<First, typename Seconds::Bound>(), ...);
  }

  template <class First, class Second>
  static void add_pair() {
    if constexpr (Second::additive && !First::additive) {
      add_pair<Second, First>();  // additive terms run first
    } else {
      const Pair pair{&Engine<Backend>::template sweep<First>, &Engine<Backend>::template sweep<Second>,
                      &Engine<Backend>::template tiles<First, Second>};
      const std::lock_guard lock(all().mutex);
      if (std::find(all().pairs.begin(), all().pairs.end(), pair) == all().pairs.end())
        all().pairs.push_back(pair);
    }
  }
};

template <class Encoding>
struct NamedRules {
  using Type = std::tuple<>;
};
template <class Encoding>
requires requires { typename Encoding::Rules; }
struct NamedRules<Encoding> {
  using Type = typename Encoding::Rules;
};

/// Joins the lists by their types alone, so that no rule is compiled for it.
template <class... Lists>
struct Joined {
  using Type = std::tuple<>;
};
template <class... Rules>
struct Joined<std::tuple<Rules...>> {
  using Type = std::tuple<Rules...>;
};
template <class... Firsts, class... Seconds, class... Others>
struct Joined<std::tuple<Firsts...>, std::tuple<Seconds...>, Others...>
    : Joined<std::tuple<Firsts..., Seconds...>, Others...> {};

}  // namespace detail

/// The `Rules` of all those that name any, for an encoding that is made of them.
template <class... Encodings>
using RulesOf = typename detail::Joined<typename detail::NamedRules<Encodings>::Type...>::Type;

namespace detail {

template <class Backend, class First, class... Others>
void fuse_rules() {
  if constexpr (Engine<Backend>::has_tiles && sizeof...(Others) > 0) {
    FusedRules<Backend>::add(static_cast<RulesOf<First>*>(nullptr),
                             static_cast<RulesOf<Others...>*>(nullptr));
    fuse_rules<Backend, Others...>();
  }
}

}  // namespace detail
}  // namespace attnpos
