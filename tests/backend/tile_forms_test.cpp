// The tile kernel's forms: large heads, little shared memory, and the launch for far keys.
#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "support/device_case.hpp"
#include "support/probe_rules.hpp"

namespace tile_forms_test {

using namespace attnpos;
using namespace attnpos::testing;
using enum kernel::Type;
using detail::gpu::emulated_shared_bytes;

struct RestoresSharedMemory {
  RestoresSharedMemory() = default;
  RestoresSharedMemory(const RestoresSharedMemory&) = delete;
  RestoresSharedMemory& operator=(const RestoresSharedMemory&) = delete;
  ~RestoresSharedMemory() { emulated_shared_bytes = 227 * 1024; }
};

double tolerance_of(kernel::Type type) { return type == float32 ? 1e-4 : 2e-2; }

/// Calls `check(type, size)` for each card's shared memory.
void for_each_card_and(std::initializer_list<Index> sizes, const auto& check) {
  for (const int kib : {99, 163, 227}) {
    emulated_shared_bytes = kib * 1024;
    for (const kernel::Type type : {float32, bfloat16}) {
      for (const Index size : sizes) {
        BOOST_TEST_CONTEXT(kib << " KiB, " << bytes_of(type) << " bytes, heads of " << size) {
          check(type, size);
        }
      }
    }
  }
}

/// CoPE with gates that have keys of their own.
template <class B>
void add_gated_cope(KernelCase<B>& c) {
  const auto [table, of_table] = c.input({1, 1, 6, c.problem.queries.shape.size}, 1.0 / 256);
  const auto [keys, of_keys] = c.input(c.problem.keys.shape);
  c.problem.terms = {kernel::score_rule(CountedTableRule{},
                                        kernel::query_curve(c.problem.queries, table, 0.125),
                                        kernel::pair_product(c.problem.queries, keys, 0.125))};
  c.gradients.terms = {{c.gradients.queries, of_table, c.gradients.queries, of_keys}};
}

/// How many keys the last query handed over, by what the forward pass saved at its end.
int far_keys_of(const auto& build) {
  KernelCase<Cuda<float>> c;
  build(c);
  c.run();
  return c.template last_saved<detail::gpu::FarKeys>().end;
}

BOOST_FIXTURE_TEST_SUITE(tile_forms, RestoresSharedMemory)

BOOST_AUTO_TEST_CASE(heads_up_to_256_run_on_every_card) {
  for_each_card_and({128, 192, 256}, [](kernel::Type type, Index size) {
    compare_with_cpu(type, tolerance_of(type), [=](auto& c) {
      c.gradients.overwrite = true;
      c.start({1, 1, 70, size}, 1, 90);
      if (size == 192) add_cope(c, 20);
      if (size != 256) return;
      const auto [steps, gradient] = c.input({1, 1, 90, 1}, 1.0 / 256);
      c.problem.terms = {kernel::score_rule(SpanSumRule{}, kernel::per_key(steps))};
      c.gradients.terms = {{gradient}};
    });
  });
}

BOOST_AUTO_TEST_CASE(a_pair_product_runs_on_every_card) {
  for_each_card_and({64, 128, 256}, [](kernel::Type type, Index size) {
    compare_with_cpu(type, tolerance_of(type), [=](auto& c) {
      c.start({1, 1, 67, size}, 1, 80);
      add_gated_cope(c);
    });
  });
}

BOOST_AUTO_TEST_CASE(small_blocks_skip_keys_and_take_packed_sequences) {
  emulated_shared_bytes = 99 * 1024;
  compare_with_cpu(float32, 1e-4, [](auto& c) {
    c.start({1, 1, 330, 130}, 1, 330);
    c.problem.query_offsets = c.problem.key_offsets = {c.place(std::vector<Index>{0, 20, 20, 330}), 4};
    const float* const steps = c.place(std::vector<float>(330, -1));
    c.problem.terms = {kernel::score_rule(SpanSumRule{}, kernel::per_key({steps, {1, 1, 330, 1}}))};
  });
}

BOOST_AUTO_TEST_CASE(far_keys_are_handed_over_under_dropout_a_window_a_sink_and_padding) {
  for (const kernel::Type type : {float32, bfloat16}) {
    for (int variant = 0; variant < 6; ++variant) {
      const auto build = [=](auto& c) {
        c.with_lse = true;
        c.gradients.overwrite = variant % 2 == 0;
        c.start({2, 1, 140, 24}, 1, 640);
        variant == 1 ? add_gated_cope(c) : add_cope(c, 9);
        if (variant == 2) c.problem.window = 500;
        if (variant == 3) c.problem.dropout = {0.25, {c.place(std::vector<std::uint32_t>(280, 7)), 280}};
        if (variant == 4) std::tie(c.problem.sink, c.gradients.sink) = c.input({1, 1, 1, 1}, 0.125);
        if (variant == 5) c.problem.key_lengths = {c.place(std::vector<int>{150, 640}), 2};
      };
      BOOST_TEST_CONTEXT("variant " << variant << " in " << bytes_of(type) << " bytes") {
        compare_with_cpu(type, tolerance_of(type), build);
        compare_with_cpu(type, tolerance_of(type), build, false);
        BOOST_TEST(far_keys_of([&](auto& c) { c.type = type, build(c); }) >= 384);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_sum_that_still_counts_or_a_huge_bias_keeps_its_keys) {
  for (const double step : {0.0, 64.0}) {
    const auto build = [=](auto& c) {
      c.start({1, 1, 30, 16}, 1, 600);
      const auto [table, gradient] = c.input({1, 1, step == 0 ? 500 : 9, 16}, step == 0 ? 1.0 / 64 : step);
      c.problem.terms = {
          kernel::score_rule(CountedTableRule{}, kernel::query_curve(c.problem.queries, table))};
      c.gradients.terms = {{c.gradients.queries, gradient}};
    };
    compare_with_cpu(float32, step == 0 ? 1e-4 : 1e-2, build, step == 0);
    BOOST_TEST(far_keys_of(build) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_querys_own_key_has_the_offset_0_at_the_end_of_a_tile) {
  for (const Index size : {32, 64}) {
    for (const Index queries : {1, 17}) {
      compare_with_cpu(bfloat16, tolerance_of(bfloat16), [=](auto& c) {
        c.start({1, 1, queries, size}, 1, 63 + queries);
        c.problem.terms = {kernel::score_rule(StickBreakingRule{})};
      });
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tile_forms_test
