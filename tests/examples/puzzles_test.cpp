// Each puzzle's generator against a solver that sees only the spelled words.
#include "tasks/puzzles.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "support/compare.hpp"
#include "support/vocabulary.hpp"

namespace puzzles_test {

using namespace attnpos;
using namespace attnpos::examples;
using namespace attnpos::testing;

/// By the place of the token that is to give it.
using Answers = std::map<Index, std::string>;

/// At every length of training and of the test beyond. Gives the answers that occurred.
std::set<std::string> check_against(const std::string& name,
                                    const std::function<Answers(const Words&, Index)>& solve) {
  const Puzzle puzzle = find_puzzle("test", name);
  Random random(1);
  std::set<std::string> seen;
  for (Index length = puzzle.shortest; length <= puzzle.farthest; ++length) {
    for (int repeat = 0; repeat < 10; ++repeat) {
      const Example example = draw_example(puzzle, length, random);
      Answers given;
      for (std::size_t n = 0; n < example.rows.size(); ++n)
        seen.insert(given[example.rows[n]] = puzzle.words[example.answers[n]]);
      BOOST_TEST_REQUIRE((given == solve(Vocabulary(puzzle.words).spell(example.tokens), length)),
                         name << " at length " << length);
    }
  }
  return seen;
}

BOOST_AUTO_TEST_SUITE(puzzles)

BOOST_AUTO_TEST_CASE(copy_and_reverse_repeat_what_stands_before_the_separator) {
  for (const bool reversed : {false, true}) {
    const auto seen = check_against(reversed ? "reverse" : "copy", [&](const Words& words, Index length) {
      BOOST_TEST_REQUIRE((words[length] == "|" && std::ssize(words) == 2 * length));
      Answers answers;
      for (Index n = 0; n < length; ++n) answers[length + n] = words[reversed ? length - 1 - n : n];
      for (Index t = length + 1; t < 2 * length; ++t) BOOST_TEST_REQUIRE(words[t] == answers[t - 1]);
      return answers;
    });
    BOOST_TEST(seen.size() == 16);
    BOOST_TEST((copy_puzzle(reversed).longest == 20 && copy_puzzle(reversed).farthest == 40));
  }
}

BOOST_AUTO_TEST_CASE(recall_gives_the_latest_value_of_each_key_that_comes_again) {
  Index reassigned = 0;
  const auto seen = check_against("recall", [&](const Words& words, Index pairs) {
    BOOST_TEST_REQUIRE(std::ssize(words) == 2 * pairs);
    Answers answers;
    for (Index t = 0; t < 2 * pairs; t += 2) {
      for (Index earlier = 0; earlier < t; earlier += 2) {
        if (words[earlier] != words[t]) continue;
        reassigned += answers.contains(t) && answers[t] != words[earlier + 1] ? 1 : 0;
        answers[t] = words[earlier + 1];
      }
    }
    return answers;
  });
  BOOST_TEST((seen.size() == 10 && reassigned > 100));
}

BOOST_AUTO_TEST_CASE(indirect_indexing_gives_the_letter_at_the_shift) {
  std::set<int> shifts;
  check_against("indirect-indexing", [&](const Words& words, Index length) {
    BOOST_TEST_REQUIRE(
        (words[length] == "|" && std::ssize(std::set(words.begin(), words.begin() + length)) == length));
    Answers answers;
    for (Index t = length + 2; t < std::ssize(words); t += 2) {
      const int shift = *shifts.insert(std::stoi(words[t])).first;
      const Index place = std::ranges::find(words, words[t - 1]) - words.begin() + shift;
      BOOST_TEST_REQUIRE((0 <= place && place < length));
      answers[t] = words[place];
    }
    return answers;
  });
  BOOST_TEST((*shifts.begin() < 0 && *shifts.rbegin() > 0 && !shifts.contains(0)));
}

BOOST_AUTO_TEST_CASE(state_tracking_gives_the_order_after_each_shuffle) {
  const auto seen = check_against("state-tracking", [](const Words& words, Index length) {
    Answers answers;
    std::string cups = "012";
    for (Index t = 0; t < length; ++t) {
      cups = {cups[words[t][0] - '0'], cups[words[t][1] - '0'], cups[words[t][2] - '0']};
      answers[t] = cups;
    }
    return answers;
  });
  BOOST_TEST(seen.size() == 6);
}

BOOST_AUTO_TEST_CASE(parity_counts_the_swaps) {
  const auto seen = check_against("parity", [](const Words& words, Index length) {
    Answers answers;
    for (Index t = 0; t < length; ++t)
      answers[t] = std::count(words.begin(), words.begin() + t + 1, "10") % 2 == 1 ? "10" : "01";
    return answers;
  });
  BOOST_TEST(seen.size() == 2);
}

BOOST_AUTO_TEST_CASE(the_leagues_counting_counts_increments_since_the_last_reset) {
  const auto seen = check_against("counting", [](const Words& words, Index) {
    const auto reset = std::find(words.rbegin(), words.rend(), "=");
    return Answers{{std::ssize(words) - 1, std::to_string(std::count(words.rbegin(), reset, "++;"))}};
  });
  BOOST_TEST(seen.size() == 11);
}

BOOST_AUTO_TEST_CASE(a_faulty_example_is_named) {
  Random random(1);
  const auto drawn = [&](const Example& example) {
    return [&random, example] {
      draw_example({"mine", "", {"a", "b"}, 1, 2, 3, [&](Index, Random&) { return example; }}, 2, random);
    };
  };
  BOOST_TEST(throws(drawn({{0, 1}}), {"mine", "0 answers"}));
  BOOST_TEST(throws(drawn({{0, 2}, {1}, {0}}), {"token 2", "2 words"}));
  BOOST_TEST(throws(drawn({{0, 1}, {-1}, {0}}), {"token -1 of 2"}));
  BOOST_TEST(throws([] { check_lengths({"mine", "", {}, 1, 5, 5, {}}); }, {"1, 5 and 5"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace puzzles_test
