// Intervals, verdicts and ranks, against printed tables of Student's t and values worked out by hand.
#include <boost/test/unit_test.hpp>

#include "causal_embeddings/statistics.hpp"
#include "league/standings.hpp"

namespace intervals_test {

using namespace attnpos;
using namespace attnpos::examples;

const Indices three_seeds{1, 2, 3};
const Indices five_seeds{1, 2, 3, 4, 5};

bool is(const std::optional<Interval>& found, double low, double high) {
  return found && std::abs(found->low - low) + std::abs(found->high - high) < 1e-3;
}

bool is(const Rank& found, Index place, Index best, Index worst) {
  return found.place == place && found.best == best && found.worst == worst;
}

BOOST_AUTO_TEST_SUITE(intervals)

BOOST_AUTO_TEST_CASE(an_interval_reaches_as_far_as_the_tables_say) {
  const std::map<double, double> critical{{1, 12.7062}, {2, 4.3027}, {4, 2.7764}, {30, 2.0423}, {1e5, 1.96}};
  for (const auto& [degrees, t] : critical) {
    BOOST_TEST(is(Estimate{5, 2, degrees, 3}.interval(), 5 - 2 * t, 5 + 2 * t));
    BOOST_TEST(std::abs(Estimate{-2 * t, 2, degrees, 3}.p_value() - 0.05) < 1e-4);
  }
}

// The standard error is 20.
BOOST_AUTO_TEST_CASE(an_interval_ends_where_the_possible_does) {
  const Estimate one_failure = SeedMean(five_seeds, {0, 0, 100, 0, 0}).estimate();
  BOOST_TEST(is(one_failure.interval(), 20 - 55.5289, 20 + 55.5289));
  BOOST_TEST(is(one_failure.interval({0, 100}), 0, 20 + 55.5289));
  BOOST_TEST(is(SeedMean({1, 2}, {0, 100}).estimate().interval({0, 100}), 0, 100));
}

BOOST_AUTO_TEST_CASE(one_seed_gives_no_interval_and_two_no_verdict) {
  const SeedMean rival(five_seeds, {90, 91, 92, 93, 94});
  const Estimate one = (SeedMean({1}, {7}) - rival).estimate();
  BOOST_TEST((one.value == -85 && !one.interval() && verdict(one) == "too few seeds"));
  const Estimate two = (SeedMean({1, 2}, {7, 7}) - rival).estimate();
  BOOST_TEST((two.interval().value().high < 0 && verdict(two) == "too few seeds"));
  BOOST_TEST(is(rank_among({one, two}), 1, 1, 3));
  const Estimate three = (SeedMean(three_seeds, {7, 7, 7}) - rival).estimate();
  BOOST_TEST((verdict(three) == "better" && verdict(three, true) == "worse"));
}

BOOST_AUTO_TEST_CASE(what_is_not_finite_gives_no_interval_and_no_winner) {
  for (const double diverged : {unbounded, std::nan("")}) {
    const Estimate mean = SeedMean(three_seeds, {4, diverged, 5}).estimate();
    BOOST_TEST((!mean.interval() && verdict(mean) == "no clear difference"));
  }
}

BOOST_AUTO_TEST_CASE(the_same_seeds_are_paired_and_others_are_not) {
  const SeedMean own(three_seeds, {1, 4, 7});
  BOOST_TEST(is((own - SeedMean(three_seeds, {0, 3, 6})).estimate().interval(), 1, 1));
  BOOST_TEST(verdict((own - own).estimate()) == "no clear difference");
  // Each mean has the variance 3, and together they have 4 degrees of freedom.
  const double reach = 2.7764 * std::sqrt(6);
  BOOST_TEST(is((own - SeedMean({4, 5, 6}, {0, 3, 6})).estimate().interval(), 1 - reach, 1 + reach));
}

// At 4 degrees of freedom, 2.776 has the p-value 0.05, 3.495 has 0.05 / 2, and 3.961 has 0.05 / 3.
BOOST_AUTO_TEST_CASE(a_rank_shares_the_risk_among_the_rivals) {
  const auto rank = [](double a, double b, double c) {
    return rank_among({{a, 1, 4, 5}, {b, 1, 4, 5}, {c, 1, 4, 5}});
  };
  BOOST_TEST(is(rank(2.8, -3.5, 4), 3, 3, 3));
  BOOST_TEST(is(rank(2.8, -3.4, 4), 3, 2, 4));
  BOOST_TEST(is(rank(3.9, 3.9, 3.9), 4, 1, 4));
  BOOST_TEST(is(rank(0, 0, -9), 1, 1, 3));
  BOOST_TEST(is(rank_among({}), 1, 1, 1));
}

BOOST_AUTO_TEST_CASE(a_task_on_which_every_rate_diverged_leaves_the_others_their_interval) {
  std::vector<Discipline> tasks(2);
  tasks[0].name = "lost";
  tasks[1].name = "played";
  tasks[0].tests = tasks[1].tests = 2;
  const std::vector<std::vector<double>> scores{{0.1, 0.1}, {0.2, 0.2}, {0.3, 0.3}};
  const Field field{
      {.label = "a",
       .records = {{"lost", {0, {101}, {{}}, {{}}}}, {"played", {0.01, three_seeds, scores, scores}}}}};
  const double reach = 4.30265 * 5 / std::sqrt(3);
  BOOST_TEST(is(Standings(field, tasks).rows[0].error.estimate().interval(), 60 - reach, 60 + reach));
}

BOOST_AUTO_TEST_CASE(a_ratio_has_the_spread_of_its_seeds_or_of_its_units) {
  const std::vector<double> counts{1, 2, 3, 2, 2};
  // Each seed has one ratio in all its units: 1, 2 or 3.
  const Estimate by_seeds = ratio_over_seeds_and_units({counts, {2, 4, 6, 4, 4}, {3, 6, 9, 6, 6}}, counts);
  BOOST_TEST(is(by_seeds.interval(), 2 - 4.3027 / std::sqrt(3), 2 + 4.3027 / std::sqrt(3)));
  // The totals lie 2, -2, 0, 4 and -4 from thrice their counts: a variance of 10, over 5 units of mean
  // count 2.
  const std::vector<double> totals{5, 4, 9, 10, 2};
  const double reach = 2.7764 * std::sqrt(10.0 / 5) / 2;
  BOOST_TEST(is(ratio_over_seeds_and_units({totals, totals}, counts).interval(), 3 - reach, 3 + reach));
  const Estimate alone = ratio_over_seeds_and_units({totals}, counts);
  BOOST_TEST((alone.value == 3 && !alone.interval()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace intervals_test
