// The emulation of warps and blocks finds what a device would punish.
#include "attnpos/backend/cuda/tiles/warp_host.hpp"
#include "support/compare.hpp"

namespace emulation_test {

using namespace attnpos;
using namespace attnpos::detail::gpu;
using namespace attnpos::testing;

struct Kernel {
  static constexpr int shared_bytes = 1024;
  std::function<void(BFloat16*)> body;
  void operator()(Index, BFloat16* shared) const { body(shared); }
};

std::function<void()> running(const std::function<void(BFloat16*)>& body) {
  return [body] { launch_blocks(1, Kernel{body}); };
}

BOOST_AUTO_TEST_SUITE(emulation)

BOOST_AUTO_TEST_CASE(a_barrier_or_shuffle_that_some_threads_miss_fails) {
  BOOST_TEST(throws(running([](BFloat16*) {
                      if (thread_index() < 96) sync_block();
                    }),
                    {"barrier", "has ended"}));
  BOOST_TEST(throws(running([](BFloat16*) {
                      if (thread_index() != 40) shuffle_xor(1, 1);
                    }),
                    {"thread 40 has ended"}));
  BOOST_TEST(
      throws(running([](BFloat16*) { sync_block(thread_index() < 32 ? 1 : 2); }), {"line 1", "line 2"}));
  BOOST_TEST(throws(running([](BFloat16* shared) { store_eight(shared + 1, {}); }), {"aligned"}));
}

BOOST_AUTO_TEST_CASE(a_missing_barrier_shows_in_one_order_or_another) {
  const auto wrong_reads = [](bool with_barrier, unsigned order) {
    int wrong = 0;
    emulated_order = order;
    running([&](BFloat16* shared) {
      if (thread_index() == 0) shared[0] = 7;
      if (with_barrier) sync_block();
      wrong += shared[0] == 7 ? 0 : 1;
    })();
    return wrong;
  };
  BOOST_TEST((wrong_reads(false, 0) == 0 && wrong_reads(false, 1) == 127));
  for (const unsigned order : {3U, 2U, 1U, 0U}) BOOST_TEST(wrong_reads(true, order) == 0);
}

BOOST_AUTO_TEST_CASE(bfloat16_rounds_to_the_nearest_and_ties_to_even) {
  BOOST_TEST(to_bfloat16(1 + 0x1p-8F) == 1);
  BOOST_TEST(to_bfloat16(1 + 0x3p-8F) == 1 + 0x1p-6F);
  BOOST_TEST(to_bfloat16(-1 - 0x1p-8F - 0x1p-20F) == -1 - 0x1p-7F);
  BOOST_TEST(std::isnan(to_bfloat16(std::bit_cast<float>(0x7f800001U))));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace emulation_test
