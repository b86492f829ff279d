// The league's choice of rates, against values worked out by hand.
#include <cmath>
#include <limits>

#include "league/rate_search.hpp"
#include "support/compare.hpp"

namespace league_test {

using namespace attnpos;
using namespace attnpos::examples;

/// Runs the search to its end, and gives the winner and the number of runs.
std::pair<double, std::size_t> searched(const std::function<double(double, Index)>& score,
                                        const std::vector<double>& grid = {1, 2, 4, 8}) {
  const RateSearch search{grid, {101, 102}, 3};
  RateSearch::Scores finished;
  for (;;) {
    const RateSearch::State state = search.state(finished);
    if (state.due.empty()) return {state.rate, finished.size()};
    for (const auto& [rate, seed] : state.due)
      BOOST_TEST_REQUIRE(finished.emplace(std::pair{rate, seed}, score(rate, seed)).second);
  }
}

bool gives(std::pair<double, std::size_t> found, double rate, std::size_t runs) {
  return found == std::pair{rate, runs};
}

BOOST_AUTO_TEST_SUITE(league_method)

BOOST_AUTO_TEST_CASE(two_rates_go_on_and_the_grid_grows_while_its_edge_wins) {
  const auto best_at = [](double best) {
    return [best](double rate, Index) { return std::abs(std::log(rate / best)); };
  };
  BOOST_TEST(gives(searched(best_at(4)), 4, 4 + 2));
  BOOST_TEST(gives(searched(best_at(8)), 8, 5 + 2));
  BOOST_TEST(gives(searched(best_at(0.5)), 0.5, 6 + 2));
  BOOST_TEST(gives(searched(best_at(1e-9)), 0.125, 7 + 2));
  BOOST_TEST(gives(searched(best_at(4), {3}), 3, 0));
}

BOOST_AUTO_TEST_CASE(the_second_seed_overrules_a_lucky_first_and_may_grow_the_grid) {
  const auto lucky_at_2 = [](double rate, Index seed) {
    return rate == 1 ? 0.1 : rate == 2 && seed == 101 ? 0 : 0.9;
  };
  BOOST_TEST(gives(searched(lucky_at_2), 1, 5 + 2));
}

BOOST_AUTO_TEST_CASE(a_tie_goes_to_the_middle_and_a_diverged_rate_never_wins) {
  constexpr double diverged = std::numeric_limits<double>::infinity();
  BOOST_TEST(gives(searched([](double, Index) { return 0; }), 2, 4 + 2));
  BOOST_TEST(gives(searched([](double rate, Index seed) { return rate == 2 && seed == 102 ? diverged : 0; }),
                   4, 4 + 2));
  BOOST_TEST(gives(searched([](double, Index) { return diverged; }), 0, 4));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace league_test
