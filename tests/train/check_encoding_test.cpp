#include <set>

#include "attnpos/attnpos.hpp"
#include "support/cases.hpp"

namespace check_encoding_test {

using namespace attnpos;
using namespace attnpos::testing;

using T = Tensor<Cpu<double>>;
using In = ScoreInputs<Cpu<double>>;

/// A dense term from a function of the pairs, with the layer's input as its features.
struct Planted {
  std::function<T(const In&, const PairList&)> term;

  static constexpr std::string_view name = "planted";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::score_terms;

  template <class Backend>
  struct Layer {
    std::function<T(const In&, const PairList&)> term;
    Layer(const Planted& options, const EncodingScope<Backend>&) : term(options.term) {}
    T token_features(const T& x, const Tokens<Backend>&) const { return sum(x, 1); }
    Terms<Backend> score_terms(const In& in) const {
      const PairList pairs = in.pairs();
      return {pair_table(term(in, pairs), pairs.index)};
    }
  };
};

/// Scales queries and keys by a function of their tokens.
struct Scaled {
  std::function<T(const T&, const Tokens<Cpu<double>>&)> factor;

  static constexpr std::string_view name = "scaled";
  static constexpr Hooks hooks = Hooks::encode_heads;

  template <class Backend>
  struct Layer {
    std::function<T(const T&, const Tokens<Backend>&)> factor;
    Layer(const Scaled& options, const EncodingScope<Backend>&) : factor(options.factor) {}
    T encode_heads(const T& x, const Tokens<Backend>& tokens) const { return x * factor(x, tokens); }
  };
};

/// A bias by distance, or by the offset on a grid. It never says where it is defined.
struct ByPlace {
  bool on_grid = false, forgets_table = false;

  static constexpr std::string_view name = "by_place";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    bool on_grid, forgets_table;
    Layer(const ByPlace& options, const EncodingScope<Backend>&)
        : on_grid(options.on_grid), forgets_table(options.forgets_table) {}
    Terms<Backend> score_terms(const In& in) const {
      if (on_grid)
        return {pair_table(in.column(std::vector{1, 2, 3}),
                           in.index_by_grid_offset([](Index down, Index) { return down > 0; }, 2))};
      const auto distances = in.distances();
      return {pair_table(forgets_table ? -distances.values : distances.table(-distances.values),
                         distances.index)};
    }
  };
};

T of_key(const In& in, const PairList& pairs) { return take_rows(in.features, pairs.key_rows); }

std::string failing(const AnyEncoding<Cpu<double>>& encoding) {
  const EncodingCheck check = check_encoding(encoding);
  std::set<std::string> names;
  for (const auto& failure : check.failures) names.insert(failure.property);
  BOOST_TEST(check.passed() == names.empty());
  std::string all;
  for (const std::string& name : names) all += (all.empty() ? "" : ", ") + name;
  return all;
}

static_assert(PositionEncoding<Combine<Planted, EveryKth<RoPE<>>>, Cpu<double>> &&
              PositionEncoding<AnyEncoding<>>);
static_assert(!PositionEncoding<int> && !PositionEncoding<PerHead> &&
              !PositionEncoding<Combine<RoPE<>, int>> && !PositionEncoding<EveryKth<Combine<float>>> &&
              !PositionEncoding<AnyEncoding<Cpu<double>>>);

BOOST_AUTO_TEST_SUITE(check_encodings)

BOOST_AUTO_TEST_CASE(every_built_in_encoding_passes) {
  for (const auto& c : encoding_cases<Cpu<double>>()) {
    const EncodingCheck check = check_encoding(c.encoding);
    BOOST_TEST(check.passed(), c.name << ": " << check);
  }
}

BOOST_AUTO_TEST_CASE(what_an_encoding_refuses_is_skipped_with_its_reason) {
  const std::string printed = to_text(check_encoding(CoPESlope<>{}));
  BOOST_TEST(printed.find("skipped bidirectional: cope_slope is defined for causal") != std::string::npos,
             printed);
  BOOST_TEST(!check_encoding(CoPE<>{-1}).passed());
  BOOST_TEST(failing(Planted{of_key}) == "");
}

BOOST_AUTO_TEST_CASE(every_kind_of_attention_is_tried_and_a_refused_one_is_no_failure) {
  BOOST_TEST(check_encoding(ByPlace{}).passed());
  BOOST_TEST(check_encoding(ByPlace{.on_grid = true}).passed());
  const EncodingCheck forgetful = check_encoding(ByPlace{.forgets_table = true});
  BOOST_TEST(!forgetful.failures.empty());
  for (const auto& failure : forgetful.failures)
    BOOST_TEST(failure.where.starts_with("on a grid with a class token"));
  BOOST_TEST(to_text(forgetful).find(".table()") != std::string::npos);
  const EncodingCheck nowhere = check_encoding(Combine<ByPlace, RoPE<>>{{.on_grid = true}, {}});
  BOOST_TEST((!nowhere.passed() && to_text(nowhere).starts_with("nothing was checked")), nowhere);
}

BOOST_AUTO_TEST_CASE(a_lost_gradient_is_found_also_in_a_layer_that_comes_later) {
  const Planted lost{[](const In& in, const PairList& pairs) { return stop_gradient(of_key(in, pairs)); }};
  BOOST_TEST(failing(lost) == "gradients");
  BOOST_TEST(failing(EveryKth<Planted>{3, lost}) == "gradients");
}

BOOST_AUTO_TEST_CASE(a_look_at_the_future_is_found) {
  BOOST_TEST(failing(Planted{[](const In& in, const PairList& pairs) {
               Indices next = pairs.key_rows;
               for (Index& row : next)
                 row += std::ranges::count(in.layout.key_offsets(), row + 1) > 0 ? 0 : 1;
               return take_rows(in.features, next);
             }}) == "cache, causality");
}

BOOST_AUTO_TEST_CASE(a_running_sum_that_forgets_the_cache_is_found) {
  const Scaled forgetful{[](const T& x, const Tokens<Cpu<double>>& tokens) {
    Indices lengths;
    for (const Index place : tokens.places) {
      if (place == 0 || lengths.empty()) lengths.push_back(0);
      ++lengths.back();
    }
    return tokens.role == Role::keys ? cos(running_sum(x, Layout::packed(lengths)))
                                     : tokens.filled({1, 1}, 1);
  }};
  BOOST_TEST(failing(forgetful) == "cache, positions");
  const std::string printed = to_text(check_encoding(forgetful));
  BOOST_TEST(printed.find("cache: causal: with 1 new after 1 cached, row 1") != std::string::npos, printed);
}

BOOST_AUTO_TEST_CASE(query_rows_taken_for_key_rows_are_found) {
  BOOST_TEST(failing(Planted{[](const In& in, const PairList& pairs) {
               return of_key(in, pairs) * take_rows(in.features, pairs.query_rows);
             }}) == "cache, scored rows");
}

BOOST_AUTO_TEST_CASE(places_taken_for_rows_of_the_batch_are_found) {
  BOOST_TEST(failing(Planted{[](const In& in, const PairList& pairs) {
               return take_rows(in.features, pairs.key_positions);
             }}) == "batches");
}

BOOST_AUTO_TEST_CASE(key_heads_paired_with_the_wrong_query_heads_are_found) {
  BOOST_TEST(failing(Planted{[](const In& in, const PairList& pairs) {
               const T sums = sum_per_head(take_rows(in.keys, pairs.key_rows), in.attention.kv_heads);
               return sums.cols() == in.attention.heads ? sums : join_columns(sums, sums);
             }}) == "key heads");
}

BOOST_AUTO_TEST_CASE(positions_taken_for_places_are_found) {
  BOOST_TEST(failing(Scaled{[](const T&, const Tokens<Cpu<double>>& tokens) {
               Indices steps = tokens.positions;
               for (std::size_t t = 1; t < steps.size(); ++t)
                 steps[t] = tokens.places[t] == tokens.places[t - 1] + 1 ? steps[t - 1] + 1 : steps[t];
               return cos(tokens.column(steps));
             }}) == "positions");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace check_encoding_test
