// The keys that the CPU proves void change no result.
#include "attnpos/kernel/key_schedule.hpp"
#include "support/skipping_case.hpp"

namespace skipping_test {

using namespace attnpos;
using namespace attnpos::testing;
using detail::KeySchedule;
using detail::Range;
using detail::Verdict;

template <class Encoding>
double share_of_tiles(const Encoding& encoding, Index tokens) {
  Random random(1);
  const Attention<Encoding> layer({.width = 32, .heads = 2}, encoding);
  const CountTiles tiles;
  layer(Eigen::MatrixXf(noise(tokens, 32, random).cast<float>()));
  return static_cast<double>(tiles.visited) / static_cast<double>(tiles.visible);
}

BOOST_AUTO_TEST_SUITE(skipping)

BOOST_AUTO_TEST_CASE(results_agree_with_and_without_it) {
  compare_with_and_without<Cpu<float>>(kernel::Type::float32, {0, 140}, 1e-5);
  compare_with_and_without<Cpu<double>>(kernel::Type::float64, {200, 240}, 1e-13);
  compare_with_and_without<Cpu<float>>(kernel::Type::bfloat16, {300, 340}, 2e-3);
}

BOOST_AUTO_TEST_CASE(decaying_encodings_visit_few_tiles_and_cope_all) {
  BOOST_TEST(share_of_tiles(StickBreaking{}, 4096) < 0.15);
  BOOST_TEST(share_of_tiles(Forgetting<>{}, 4096) < 0.6);
  BOOST_TEST(share_of_tiles(ALiBi{}, 4096) < 0.7);
  BOOST_TEST(share_of_tiles(CoPE<>{}, 1024) == 1);
}

BOOST_AUTO_TEST_CASE(halving_finds_the_runs_with_few_tests_and_closes_the_smallest_gaps) {
  Random random(1);
  for (int draw = 0; draw < 300; ++draw) {
    const Range keys{random.below(300), 300 + random.below(100000)};
    std::vector<Range> needed(random.below(10));
    for (Range& run : needed) run = {random.below(keys.end), 0}, run.end = run.begin + 1 + random.below(500);
    Index tests = 0;
    const KeySchedule schedule = detail::schedule_by_halving(keys, 64, [&](Range some) {
      ++tests;
      BOOST_REQUIRE((keys.begin <= some.begin && some.size() > 0 && some.end <= keys.end));
      const auto meets = [&](Range run) { return run.begin < some.end && some.begin < run.end; };
      return std::any_of(needed.begin(), needed.end(), meets) ? Verdict::unclear : Verdict::skip;
    });
    for (const Range run : needed)
      BOOST_TEST(schedule.within(run).keys() == KeySchedule(keys).within(run).keys());
    BOOST_TEST(tests <= 1 + 40 * std::ssize(needed));
    if (needed.size() <= KeySchedule::most_runs) BOOST_TEST(schedule.keys() <= 640 * std::ssize(needed));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace skipping_test
