#pragma once

#include "attnpos/kernel/cuda/tiles/fragments.hpp"
#include "attnpos/kernel/cuda/tiles/prover.hpp"
#include "attnpos/kernel/cuda/transfers.hpp"

namespace attnpos::detail::gpu {

/// The launch before a pass. For one sequence and head, it builds the trees of the inputs that a proof could
/// use, and then gives each block of queries its BlockProof.
template <class... Bounds>
class ProveTiles {
  using Prover = TileProver<Bounds...>;
  using Known = typename Prover::Known;
  using Bounded = Interval<float>;
  static constexpr Weights weights =
      (... && (Bounds::weights == Weights::softmax)) ? Weights::softmax : Weights::exp;

 public:
  static constexpr int threads = TileLaunch::proving_threads, resident_blocks = 1;

  ATTNPOS_WARP ProveTiles(const TileCall& call, unsigned number, char* /*shared*/)
      : call_(call),
        sequence_(number / call.heads),
        head_(static_cast<int>(number % call.heads)),
        queries_(call.sequences.queries.of(sequence_)),
        keys_(call.sequences.keys.of(sequence_)) {}

  ATTNPOS_WARP void run() const {
    const TileProofs& proofs = call_.proofs;
    const Prover anywhere{call_, sequence_, head_, {}, {-longest_sequence, longest_sequence}};
    const Outcome<float> at_best = anywhere.template run<Known::nothing>({0, keys_.count}, {});
    const bool fades = proofs.cuts_tails && at_best.may_fade(weights, proofs.floor);
    const bool tries = (at_best.may_hide_early || fades) && queries_.count > 0 && keys_.count > 0;
    if (tries) build_trees(fades);
    for (Index n = thread_index(); n * proofs.block_queries < queries_.count; n += threads) {
      const Range rows{n * proofs.block_queries, smaller((n + 1) * proofs.block_queries, queries_.count)};
      proofs.blocks.of(queries_, sequence_, head_)[n] =
          tries ? prove(rows, fades) : BlockProof{KeySchedule({0, keys_.count}), false};
    }
  }

 private:
  /// One thread tests a block's keys. Where a mask is too fine to skip by, the rest are soon just visited.
  static constexpr int most_tests = 256;

  ATTNPOS_WARP BlockProof prove(Range rows, bool may_fade) const {
    const Mask& mask = call_.sequences.mask;
    const Prover prover{call_, sequence_, head_, rows, call_.sequences.places_of(queries_, keys_, rows)};
    const Range keys{mask.first_key(prover.places.begin), mask.end_key(prover.places.end - 1, keys_.count)};
    if (keys.size() <= 0) return {{}, false};
    int tests = 0;
    const KeySchedule visited = schedule_by_halving(keys, rows_per_leaf, [&](Range some) {
      if (++tests > most_tests) return Verdict::visit;
      const Outcome<float> outcome = prover.template run<Known::numbers>(some, {});
      return outcome.hidden_early     ? Verdict::skip
             : outcome.may_hide_early ? Verdict::unclear
                                      : Verdict::visit;
    });
    return {visited,
            may_fade && prover.template run<Known::hopes>(keys, {}).may_fade(weights, call_.proofs.floor)};
  }

  ATTNPOS_WARP void build_trees(bool with_norms) const {
    const TileProofs& proofs = call_.proofs;
    for (int p = 0; with_norms && p < 2; ++p) {
      build_norms(proofs.queries[p], call_.queries[p].value, queries_);
      build_norms(proofs.keys[p], call_.keys[p].value, keys_);
    }
    build(proofs.query_positions, queries_,
          [&](Index row) { return call_.query_positions[0][queries_.number + row]; });
    build(proofs.key_positions, keys_, [&](Index row) { return call_.key_positions[0][keys_.number + row]; });
    int slot = 0;
    (build_inputs<Bounds>(call_.rules[slot++], with_norms), ...);
  }

  template <class Bound>
  ATTNPOS_WARP void build_inputs(const TileRule& rule, bool with_products) const {
    Bound::for_each_input([&]<class Tag>(Tag) {
      if (is_table(Tag::kind) || (Tag::kind == InputKind::query_curve && !with_products)) return;
      const Strided& view = rule.inputs[Tag::number].operand.value;
      const Span& span = Tag::kind == InputKind::per_key ? keys_ : queries_;
      build(rule.trees[Tag::number], span, [&](Index row) {
        const float* const numbers = view.start<float>(span, head_) + row * view.token;
        Bounded all = numbers[0];
        for (int n = 1; n < view.size; ++n) all = hull(all, Bounded(numbers[n]));
        return all;
      });
    });
  }

  /// The factors' rows are padded with zeros to 16 bytes.
  ATTNPOS_WARP void build_norms(const Trees& trees, const Strided& view, const Span& span) const {
    build(trees, span, [&](Index row) {
      const kernel::Type type = call_.proofs.factors;
      const Index first = view.first_number(span, head_) + row * view.token;
      float square = 0;
      for (int c = 0; c < view.size; c += 4) {
        for (const float x : load_numbers<float, 4>(view.data, type, first + c).each) square += x * x;
      }
      return within_norm(square, !(square < Bounded::huge));
    });
  }

  /// A warp finds each leaf, and then the block each level above them.
  template <class OfRow>
  ATTNPOS_WARP void build(const Trees& trees, const Span& span, const OfRow& of_row) const {
    if (trees.data == nullptr) return;
    Bounded* const nodes = trees.of(span, sequence_, head_);
    const Index leaves = divide_up(span.count, rows_per_leaf);
    for (Index leaf = warp(); leaf < leaves; leaf += threads / 32) {
      const auto row = [&](int n) { return smaller(leaf * rows_per_leaf + n + lane(), span.count - 1); };
      Bounded all = of_row(row(0));
      for (int n = 32; n < rows_per_leaf; n += 32) all = hull(all, Bounded(of_row(row(n))));
      for (int mask = 1; mask < 32; mask *= 2) {
        all.low = smaller(all.low, shuffle_xor(all.low, mask));
        all.high = larger(all.high, shuffle_xor(all.high, mask));
      }
      all.may_be_nan = any_lane(all.may_be_nan);
      if (lane() == 0) nodes[leaves + leaf] = all;
    }
    for (Index end = leaves; end > 1; end = divide_up(end, 2)) {
      sync_block();
      for (Index n = divide_up(end, 2) + thread_index(); n < end; n += threads)
        nodes[n] = hull(nodes[2 * n], nodes[2 * n + 1]);
    }
    sync_block();
  }

  const TileCall& call_;
  Index sequence_;
  int head_;
  Span queries_, keys_;
};

}  // namespace attnpos::detail::gpu
