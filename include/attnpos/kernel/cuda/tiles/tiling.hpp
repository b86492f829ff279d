#pragma once

#include "attnpos/kernel/cuda/tiles/fragments.hpp"
#include "attnpos/kernel/cuda/tiles/quick_lane.hpp"
#include "attnpos/kernel/rules/bound_rule.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// Tiles on the mask's edge test the mask. In the others every query sees every key, and the rules' sums
/// either still count or have saturated.
enum class Loop { edge, counting, saturated };
template <Loop>
struct LoopTag {};

/// The stretches that one loop over tiles serves.
enum class Run { masked, inner, any };
template <Run>
struct RunTag {};

/// The constants of one kernel.
template <class Element, int HeadSize, bool Backward, unsigned Form, class... Bounds>
struct Tiling {
  using T = Element;
  static constexpr int size = HeadSize;
  static constexpr bool backward = Backward, general = (Form & general_form) != 0,
                        is_far = (Form & far_form) != 0;
  static constexpr int rules = sizeof...(Bounds);
  static constexpr int sums = (0 + ... + (Bounds::has_step ? 1 : 0));
  static constexpr int products = (1 + ... + Bounds::template count<InputKind::pair_product>);
  static constexpr int per_key = (0 + ... + Bounds::template count<InputKind::per_key>);
  static constexpr bool softmax = (... && (Bounds::weights == Weights::softmax));
  static constexpr int sides = rules > 0 ? 2 : 1;  // see TileSchedule
  static constexpr bool exact = sizeof(T) == 4;
  /// Whether it may hand far keys over. A curve is the usual reason why a sum saturates.
  static constexpr bool hands_over =
      rules == 1 && sums == 1 && softmax && per_key == 0 &&
      (... &&
       (!Bounds::has_tables &&
        Bounds::template count<InputKind::query_curve> + Bounds::template count<InputKind::head_curve> > 0));

  static constexpr TileShape shape{
      kernel::type_of<T>, size,   Backward, general, (Form & tight_form) != 0, is_far, rules, sums,
      products,           per_key};
  static constexpr int queries = shape.queries(), keys = shape.keys(), row_tiles = shape.row_tiles(),
                       threads = shape.threads();
  static constexpr int query_bytes = queries * shape.row_bytes(), key_bytes = keys * shape.row_bytes(),
                       stage_bytes = shape.stage_bytes(), stages = shape.stages();
  static constexpr int rows = 2 * row_tiles, run = keys / 4;  // a thread's queries, and its keys in a tile

  /// So many blocks are to fit on a multiprocessor. With two, one computes while the other waits at a
  /// barrier, but each has half the registers, which the gradient of a sum would overflow.
  static constexpr int resident_blocks = general || products > 1 || (Backward && sums > 0) ? 1 : 2;

  /// A general kernel with rules is slow to compile, and masks cost little in it. So it has one loop for all
  /// stretches, in which only saturated tiles go without a mask.
  static constexpr bool has_one_loop = general && rules > 0;
  /// In inner tiles, scores that no term changes are left unscaled.
  static constexpr bool defers_scale = rules == 0 && !general;

  using Lane = OneLane<float, exact ? Precision::full : Precision::quick>;
  using Row = float[run];
  using Scores = Fragment<row_tiles, keys>;
  using Vectors = Fragment<row_tiles, size>;
  using Tile = SharedTile<T, size>;
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
