#pragma once

#include "attnpos/kernel/cuda/tiles/key_gradient.hpp"
#include "attnpos/kernel/cuda/tiles/loader.hpp"
#include "attnpos/kernel/cuda/transfers.hpp"

namespace attnpos::detail::gpu {

/// z = scale queries table^T, for a query_curve or a query_table. The call has the table in place of the
/// keys, and z as its output. Forward also clears z's gradient, if there is one; backward sends it on.
template <class T, int Size, unsigned Form, bool Backward>
class CurveTiles {
  using Tiles = Tiling<T, Size, true, Form | general_form>;

 public:
  static constexpr int threads = Tiles::threads, resident_blocks = Size < largest_tile_size ? 2 : 1;

  ATTNPOS_WARP CurveTiles(const TileCall& call, unsigned number, char* shared)
      : block_(call, number), loader_(block_, shared) {}

  ATTNPOS_WARP void run() {
    if (block_.queries.count <= 0) return;
    const TileCall& call = block_.call;
    loader_.load_by_query(loader_.query_tile(0), call.queries[0].value, true);
    ATTNPOS_NO_UNROLL
    for (int first = 0; first < call.output.size; first += Tiles::keys) {
      loader_.load_by_key(loader_.key_tile(0, 0), call.keys[0].value,
                          loader_.source(call.keys[0].value, {}, 0), first, call.output.size);
      commit_copies();
      wait_for_copies();
      sync_block();
      Backward ? send_back(first) : multiply(first);
      sync_block();
    }
    if (Backward) block_.add_to_queries(call.queries[0].gradient, query_gradient_);
  }

 private:
  using Four = Numbers<float, 4>;

  /// Calls `visit(r, n, four)` for the thread's entries of z, or of its gradient, from n on. The rows are
  /// padded to that.
  ATTNPOS_WARP void for_each_four(const Strided& z, int first, const auto& visit) const {
    ATTNPOS_UNROLL
    for (int m = 0; m < 2 * Tiles::run; m += 4) {
      const int r = m / Tiles::run, n = m % Tiles::run, row = first + Tiles::run * lane_in_quad() + n;
      if (!block_.own(r).spare && row < z.size)
        visit(r, n, static_cast<Four*>(block_.row_of(z, block_.own(r)))[row / 4]);
    }
  }

  ATTNPOS_WARP void multiply(int first) const {
    if (!block_.warp_has_queries()) return;
    typename Tiles::Scores z;
    z.add_dots(loader_.query_tile(0), loader_.key_tile(0, 0));
    const float scale = block_.call.scales[0];
    for_each_four(block_.call.output, first, [&](int r, int n, Four& four) {
      four = {scale * z(r, n), scale * z(r, n + 1), scale * z(r, n + 2), scale * z(r, n + 3)};
    });
    for_each_four(block_.call.output_gradient, first, [](int, int, Four& four) { four = {}; });
  }

  ATTNPOS_WARP void send_back(int first) {
    const TileCall& call = block_.call;
    typename Tiles::Scores gradient;
    for_each_four(call.output_gradient, first, [&](int r, int n, Four four) {
      ATTNPOS_UNROLL
      for (int m = 0; m < 4; ++m) gradient(r, n + m) = call.scales[0] * four.each[m];
    });
    if (block_.warp_has_queries()) query_gradient_.add_product(gradient, loader_.key_tile(0, 0));
    const SharedTile<T, Tiles::keys> by_pair{loader_.stage(0) + Tiles::stage_bytes};
    gradient.store(by_pair);
    sync_block();
    const Strided& to = call.keys[0].gradient;
    ATTNPOS_NO_UNROLL
    for (int piece = warp(); piece < KeyGradient<Tiles>::pieces; piece += threads / 32)
      KeyGradient<Tiles>::add(piece, by_pair, loader_.query_tile(0), to, to.start<float>({}, block_.head),
                              first, call.output.size);
  }

  const Block<Tiles> block_;
  const Loader<Tiles> loader_;
  typename Tiles::Vectors query_gradient_;
};

}  // namespace attnpos::detail::gpu
