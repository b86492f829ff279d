// Whole numbers, indexed tables and lse on a GPU, against the CPU in double.
#include "support/table_case.hpp"

namespace tile_tables_test {

using namespace attnpos;
using namespace attnpos::testing;
using enum kernel::Type;

/// Gives the tiles that it visited.
kernel::TileCount compare(TableShape shape, kernel::Type type, bool on_tiles, bool backward = true) {
  TableCase<Cpu<double>> host(shape, float64);
  TableCase<Cuda<float>> device(shape, type);
  if (!on_tiles) device.problem.terms[0].rule.tiles = nullptr;
  const std::vector<Matrix> wanted = host.run(backward), found = device.run(backward);
  BOOST_TEST((device.sizes.why_not_tiles == nullptr) == on_tiles);
  for (std::size_t n = 0; n < wanted.size(); ++n) {
    const double error = relative_error(found[n], wanted[n], 1e-3);
    BOOST_TEST(error < (type == float32 ? 2e-5 : 3e-2),
               shape.queries << " on " << shape.keys << ", result " << n << ": " << error);
  }
  return device.tiles();
}

BOOST_AUTO_TEST_SUITE(tile_tables)

BOOST_AUTO_TEST_CASE(each_kind_of_padding_keeps_the_rows) {
  for (const Padding padding : {Padding::none, Padding::lengths, Padding::holes, Padding::packed}) {
    for (const bool causal : {true, false}) {
      compare({90, 90, causal, padding}, causal ? float32 : bfloat16, true);
      compare({40, 40, causal, padding}, float32, false);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_mask_of_tables_skips_tiles) {
  for (const Padding padding : {Padding::none, Padding::holes}) {
    const kernel::TileCount tiles = compare({600, 600, false, padding}, bfloat16, true);
    BOOST_TEST(tiles.visited < tiles.visible * 2 / 3);
  }
}

BOOST_AUTO_TEST_CASE(blocks_that_share_the_keys_give_one_lse) {
  compare({3, 900, true, Padding::none}, float32, true, false);
  compare({3, 900, true, Padding::holes}, bfloat16, true, false);
}

BOOST_AUTO_TEST_CASE(a_read_outside_a_table_gives_nan_unless_its_pair_is_hidden) {
  BOOST_TEST(relative_error(stray<Cuda<float>>(8), stray<Cpu<double>>(8)) < 1e-5);
  const Matrix spoiled = stray<Cuda<float>>(9);
  BOOST_TEST((spoiled.topRows(8).allFinite() && spoiled.bottomRows(32).array().isNaN().all()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tile_tables_test
