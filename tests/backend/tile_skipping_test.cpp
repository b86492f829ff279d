// The tiles that a GPU proves void change no result.
#include "attnpos/kernel/cuda/tiles/schedule.hpp"
#include "support/skipping_case.hpp"

namespace tile_skipping_test {

using namespace attnpos;
using namespace attnpos::testing;
using Device = KernelCase<Cuda<float>>;

/// Standard normal numbers, as a layer's queries and keys are at the start.
kernel::View normal(Device& c, kernel::Axes n, Random& random) {
  std::vector<kernel::BFloat16> all(n.heads * n.tokens * n.size);
  for (kernel::BFloat16& x : all) x = kernel::BFloat16(static_cast<float>(random.normal()));
  return {c.place(all), n};
}

/// In the forward pass over 4,096 tokens, with heads of 64.
double share_of_tiles(Index heads, const auto& term_of) {
  Random random(1);
  Device c;
  c.type = kernel::Type::bfloat16;
  c.problem.queries = normal(c, {1, heads, 4096, 64}, random);
  c.problem.keys = c.problem.values = normal(c, {1, heads, 4096, 64}, random);
  c.problem.terms = {term_of(c, random)};
  c.run(false);
  const double share = static_cast<double>(c.tiles().visited) / static_cast<double>(c.tiles().visible);
  BOOST_TEST_MESSAGE("share of tiles: " << share);
  return share;
}

BOOST_AUTO_TEST_SUITE(tile_skipping)

BOOST_AUTO_TEST_CASE(results_agree_with_and_without_it) {
  compare_with_and_without<Cuda<float>>(kernel::Type::float32, {0, 4}, 1e-5);
  compare_with_and_without<Cuda<float>>(kernel::Type::bfloat16, {300, 320}, 2e-3);
}

// Of eight heads as attnpos.nn starts them, the second, the fifth and the last stand for all.
BOOST_AUTO_TEST_CASE(decaying_rules_visit_few_tiles) {
  const auto stick_breaking = [](Device&, Random&) { return kernel::score_rule(StickBreakingRule{}); };
  const auto alibi = [](Device& c, Random&) {
    std::vector<float> slopes;
    for (const Index head : {1, 4, 7}) slopes.push_back(static_cast<float>(-alibi_slope(head, 8)));
    return kernel::score_rule(AlibiRule{}, kernel::per_head({c.place(slopes), {1, 3, 1, 1}}));
  };
  const auto forgetting = [](Device& c, Random& random) {
    std::vector<float> log_gates;
    for (const double head : {1, 4, 7}) {
      for (Index key = 0; key < 4096; ++key)
        log_gates.push_back(
            static_cast<float>(-std::log1p(std::exp(-1 - head * 4 / 7 - 0.45 * random.normal()))));
    }
    return kernel::score_rule(SpanSumRule{}, kernel::per_key({c.place(log_gates), {1, 3, 4096, 1}}));
  };
  BOOST_TEST(share_of_tiles(1, stick_breaking) < 0.135);
  BOOST_TEST(share_of_tiles(3, alibi) < 0.78);
  BOOST_TEST(share_of_tiles(3, forgetting) < 0.72);
}

BOOST_AUTO_TEST_CASE(a_schedule_gives_each_tile_of_its_runs_once_in_either_direction) {
  Random random(1);
  const auto edge = [&] { return 64 * static_cast<int>(random.below(40)); };
  for (int draw = 0; draw < 500; ++draw) {
    detail::KeySchedule proved;
    for (Index key = random.below(300); key < 2500; key = proved.hull().end + random.below(400))
      proved.add({key, key + 1 + random.below(400)});
    detail::gpu::TileSchedule<64> schedule{edge(), edge(), edge(), 0, draw % 4 == 0 ? nullptr : &proved};
    schedule.inner_end = schedule.inner_begin + edge();
    std::vector<std::pair<int, bool>> wanted;
    for (int key = schedule.begin; key < schedule.end; key += 64) {
      if (schedule.proved == nullptr || proved.within({key, key + 64}).count > 0)
        wanted.emplace_back(key, key < schedule.inner_begin || key >= schedule.inner_end);
    }
    for (const int step : {64, -64}) {
      std::vector<std::pair<int, bool>> found;
      for (auto stretch = schedule.first(step); !stretch.empty(); stretch = schedule.after(stretch, step)) {
        for (int key = stretch.first; key != stretch.end; key += step)
          found.emplace_back(key, stretch.masked);
      }
      if (step < 0) std::ranges::reverse(found);
      BOOST_TEST((found == wanted), "draw " << draw);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tile_skipping_test
