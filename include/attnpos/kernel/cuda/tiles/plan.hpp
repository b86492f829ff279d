#pragma once

#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "attnpos/kernel/cuda/elements.hpp"
#include "attnpos/kernel/cuda/staging.hpp"
#include "attnpos/kernel/cuda/tiles/merge.hpp"

namespace attnpos::detail::gpu {

/// Decides whether the tile kernel serves a call, and lays the call out for it.
class TilePlan {
  using B = Cuda<float>;
  using Type = kernel::Type;

 public:
  /// A table of more rows would make the memory grow faster than the tokens.
  static constexpr Index most_table_rows = 1025;

  explicit TilePlan(Call<B>& call) : call_(call), problem_(call.problem) {
    widen(problem_.queries);
    widen(problem_.values);
    for (const kernel::Term<B>& term : problem_.terms) add(term);
    if (!problem_.walk.inputs.empty() || problem_.leftover)
      why_not_ = "the walk and the leftover weight have no tile kernel";
    if (problem_.weights) why_not_ = "inspect needs all the weights";
    if (lookups_ > most_lookups) why_not_ = "there are more than four tables";
    if (first_rule_ != nullptr && (first_rule_->tile_rules != shape_.rules || first_rule_->tiles == nullptr))
      why_not_ =
          "there is more than one rule, and they are not two from kernel::together, or from a Combine of "
          "encodings that name their Rules";
    if (why_not_ == nullptr) choose_type();
    if (why_not_ == nullptr) lay_out();
  }

  /// Null if it does.
  const char* why_not() const { return why_not_; }

  void run() {
    TileCall& tiles = tiles_;
    staging_->start();
    if (tiles.query_blocks == 0) return staging_->finish();

    for (const Curve& curve : curves_) multiply(curve, false);
    shape_.backward = call_.backward();
    call_.find_blocks(
        [&](const BoundBlocks<float>& find) { launch(stream(), find.rows(), find.per_row(), find); });
    if (tiles.proofs.blocks.data != nullptr) start({shape_, &tiles, stream(), true});
    if (tiles.splitting == Splitting::find_sums) {
      start({shape_, &tiles, stream()});
      tiles.splitting = Splitting::use_sums;
    }
    if (tiles.far_keys != nullptr && call_.backward()) start({shape_.for_far_keys(), &tiles, stream()});
    start({shape_, &tiles, stream()});
    if (tiles.far_keys != nullptr && !call_.backward()) start({shape_.for_far_keys(), &tiles, stream()});
    for (std::size_t n = 0; call_.backward() && n < curves_.size(); ++n) multiply(curves_[n], true);
    if (tiles.splits > 1)
      launch(
          stream(), call_.sequences.count * call_.sequences.queries.most * call_.heads,
          call_.output.shape.size,
          MergeSplits{call_.sequences.queries, tiles.heads, tiles.splits, call_.weights == Weights::softmax,
                      tiles.output, tiles.split_stride, tiles.softmax, call_.output, tiles.lse});
    staging_->finish();
  }

 private:
  /// The launch that multiplies the queries with a table.
  struct Curve {
    TileShape shape;
    TileCall call;
  };

  void lay_out() {
    const bool hands_over = may_hand_over();
    const Index queries = call_.output.shape.batch * call_.output.shape.tokens * call_.heads;
    call_.sizes.saved = call_.sizes.most_saved =
        static_cast<std::size_t>(queries) *
        (sizeof(SavedSoftmax) + 2 * sizeof(SavedSum) * static_cast<std::size_t>(shape_.sums) +
         (shape_.rules > 0 ? sizeof(SavedTails) : 0) + (hands_over ? sizeof(FarKeys) : 0));
    staging_.emplace(call_, shape_.type, 16);

    TileCall& tiles = tiles_ = common_part(shape_);
    tiles.dropout = call_.dropout;
    tiles.queries[0] = operand(problem_.queries);
    tiles.keys[0] = operand(problem_.keys);
    tiles.scales[0] = call_.scale;
    tiles.values = operand(problem_.values);
    tiles.sink = operand(problem_.sink);
    tiles.output = strided(call_.output);
    tiles.output_gradient = strided(call_.output_gradient);
    tiles.lse = strided(call_.backward() ? call_.lse_gradient : problem_.lse);
    tiles.query_slots = call_.query_slots;
    tiles.key_slots = call_.key_slots;
    for (const int part : {0, 1}) {
      tiles.query_positions[part] = reinterpret_cast<const float*>(call_.query_positions[part]);
      tiles.key_positions[part] = reinterpret_cast<const float*>(call_.key_positions[part]);
    }
    std::byte* const saved = call_.given.saved.empty() ? split_keys(tiles, queries) : call_.saved();
    tiles.softmax = reinterpret_cast<SavedSoftmax*>(saved);
    auto* const sums =
        saved == nullptr ? nullptr : reinterpret_cast<SavedSum*>(tiles.softmax + queries * tiles.splits);
    if (!call_.given.saved.empty())
      tiles.tails = reinterpret_cast<SavedTails*>(sums + 2 * queries * shape_.sums);
    if (hands_over && tiles.splits == 1) lay_out_far_keys(tiles, queries);
    tiles.tile_count = reinterpret_cast<unsigned long long*>(call_.given.context.tiles);
    if (call_.given.context.skips && shape_.rules > 0 && call_.sequences.keys.most > least_keys_to_skip)
      lay_out_proofs(tiles);
    lay_out_terms(tiles, sums, queries);
  }

  /// The kernel itself proves whether it does. Both launches must go by the same tiles.
  bool may_hand_over() const {
    constexpr float least_scale = 0x1p-8F;  // the bias's gradient is summed with it, perhaps in float16
    if (shape_.rules != 1 || shape_.sums != 1 || shape_.per_key > 0 || !has_curve_ || has_table_ ||
        call_.scale < least_scale || call_.weights != Weights::softmax || !call_.sequences.mask.causal ||
        has_few_queries() || call_.sequences.keys.most <= least_keys_to_skip)
      return false;
    const TileShape other = shape_.for_far_keys();
    return other.queries() == shape_.queries() && other.keys() == shape_.keys() && start({other}) == nullptr;
  }

  void lay_out_far_keys(TileCall& tiles, Index queries) {
    const bool saves = tiles.tails != nullptr;
    tiles.far_keys =
        saves ? reinterpret_cast<FarKeys*>(tiles.tails + queries) : call_.arena.take<FarKeys>(queries);
    if (!saves) tiles.softmax = call_.arena.take<SavedSoftmax>(queries);
    if (call_.backward()) tiles.bias_gradients = call_.arena.take<float>(queries);
  }

  /// Backward takes the tails as they were saved. A split knows too little to cut one, and a few queries
  /// would not repay reading the keys for their norms.
  void lay_out_proofs(TileCall& tiles) {
    TileProofs& proofs = tiles.proofs;
    lay_out_by_rows(proofs.blocks, call_.sequences.queries);
    call_.lay_out_blocks();
    proofs.cuts_tails = !call_.backward() && tiles.splits == 1;
    proofs.floor = weight_floor<float>(call_.weights, given_type_);
    proofs.factors = shape_.type;
    proofs.block_queries = shape_.queries();
    for (int p = 0; proofs.cuts_tails && !has_few_queries() && p < shape_.products; ++p) {
      lay_out_by_rows(proofs.queries[p], call_.sequences.queries);
      lay_out_by_rows(proofs.keys[p], call_.sequences.keys);
    }
    if (!problem_.key_positions) return;
    lay_out_by_rows(proofs.query_positions, call_.sequences.queries);
    lay_out_by_rows(proofs.key_positions, call_.sequences.keys);
  }

  template <class T, int Rows, int Each>
  void lay_out_by_rows(ByRows<T, Rows, Each>& all, const Spans& spans) {
    all.per_head = all.room(call_.output.shape.batch * spans.tokens, call_.sequences.count);
    all.data = call_.arena.take<T>(call_.heads * all.per_head);
  }

  bool has_few_queries() const { return call_.sequences.queries.most <= 16; }
  void* stream() const { return call_.given.context.stream; }
  void widen(const kernel::View& x) {
    shape_.size = larger(shape_.size, static_cast<int>(smaller<Index>(x.shape.size, 1024)));
  }

  const char* start(const TileLaunch& launch) const {
    return first_rule_ != nullptr ? first_rule_->tiles(first_rule_->rule.get(), launch)
                                  : Engine<B>::tiles<>(nullptr, launch);
  }
  void multiply(const Curve& curve, bool backward) const {
    Engine<B>::curve_tiles(backward, {curve.shape, &curve.call, stream()});
  }
  /// Finds the shape of a curve's kernel, or says why there is none.
  const char* fit_curve(Index size, TileShape& shape) const {
    shape = {.type = shape_.type,
             .size = static_cast<int>(smaller<Index>(size, 1024)),
             .backward = true,
             .tight = is_tight_};
    return Engine<B>::curve_tiles(true, {.shape = shape, .compiled = &shape});
  }

  void add(const kernel::Term<B>& term) {
    if (term.kind == TermKind::rule) {
      if (shape_.rules++ == 0) first_rule_ = &term.rule;
      shape_.sums += term.rule.sums ? 1 : 0;
      if (term.rule.bytes > most_rule_bytes) why_not_ = "a rule holds more than 256 bytes";
      if (term.steps || term.sums) why_not_ = "inspect needs all the sums";
      only_added_ = only_added_ && term.rule.additive;
    } else {
      ++lookups_;
      if (!only_added_) why_not_ = "a look-up follows a rule that is not additive";
    }
    for (const kernel::Input& input : term.inputs) {
      shape_.per_key += input.kind == InputKind::per_key ? 1 : 0;
      shape_.products += input.kind == InputKind::pair_product ? 1 : 0;
      has_table_ = has_table_ || is_table(input.kind);
      has_curve_ = has_curve_ || (term.kind == TermKind::rule && rows_of_curve(input) > 0);
      if (input.kind == InputKind::pair_product) widen(input.first);
      if (input.kind == InputKind::value_table) why_not_ = "a table for the values has no tile kernel";
      if (term.kind == TermKind::rule && rows_of_curve(input) == 1) why_not_ = "a curve has only one row";
      if (input.kind != InputKind::query_curve) continue;
      curve_size_ = larger(curve_size_, input.first.shape.size);
      if (input.second.shape.tokens > most_table_rows)
        why_not_ = "a table of vectors has more than 1,025 rows";
    }
  }

  /// That of the keys, so that a cache is read in place. A few queries would not repay rounding it.
  void choose_type() {
    const Type given = problem_.keys.type;
    const bool rounds = call_.given.context.bfloat16 && !has_few_queries();
    is_tight_ = most_shared_bytes() < roomy_shared_bytes;
    TileShape asked = shape_;
    asked.backward = true;
    asked.tight = is_tight_;
    asked.general = call_.dropout || lookups_ > 0 || problem_.key_positions || call_.scale <= 0;
    for (const Type type : {bytes_of(given) == 2 ? given
                            : rounds             ? Type::bfloat16
                                                 : Type::float32,
                            Type::float32}) {
      asked.type = type;
      why_not_ = start({.shape = asked, .compiled = &shape_});
      if (TileShape curve; why_not_ == nullptr && curve_size_ > 0) why_not_ = fit_curve(curve_size_, curve);
      if (why_not_ == nullptr) return;
    }
  }

  Strided strided(const kernel::View& view) const {
    if (view.data == nullptr) return {};
    const kernel::Axes& step = view.strides;
    require(std::abs(step.tokens) < 1 << 28,
            "attention: on a GPU, tokens must lie fewer than 2^28 numbers apart, got ", step);
    const Index address = reinterpret_cast<std::intptr_t>(view.data) / bytes_of(view.type);
    return {const_cast<void*>(view.data),
            step.batch,
            step.heads,
            static_cast<int>(step.tokens),
            static_cast<int>(call_.heads / view.shape.heads),
            static_cast<int>(view.shape.size),
            bytes_of(view.type) == 2,
            (address | step.batch | step.heads | step.tokens | view.shape.size) % 2 == 0};
  }
  TileOperand operand(const Operand& x) const { return {strided(x), strided(x.gradient)}; }

  TileCall common_part(const TileShape& shape) const {
    TileCall tiles{};
    tiles.sequences = call_.sequences;
    tiles.heads = static_cast<int>(call_.heads);
    tiles.query_blocks = call_.sequences.count > 0
                             ? static_cast<int>(divide_up(call_.sequences.queries.most, shape.queries()))
                             : 0;
    // A device keeps the lengths to itself, so the longest sequence may seem as long as all together.
    const Index packed = call_.sequences.queries.tokens / shape.queries() + call_.sequences.count;
    tiles.packs_blocks =
        call_.sequences.queries.offsets && packed < call_.sequences.count * tiles.query_blocks;
    if (tiles.packs_blocks) tiles.query_blocks = static_cast<int>(packed);
    tiles.splits = 1;
    return tiles;
  }

  /// Floats for each query and head.
  kernel::MutableView per_query(Index size, Index copies = 1) {
    const kernel::Axes& n = call_.output.shape;
    return {call_.arena.take<float>(copies * n.batch * n.heads * n.tokens * size),
            {n.batch, n.heads, n.tokens, size}};
  }

  /// With few blocks, as in decoding, each takes some of the keys. Gives the room for their softmax and sums.
  std::byte* split_keys(TileCall& tiles, Index queries) {
    constexpr Index enough_blocks = 256, least_keys = 256;
    const Sequences& all = call_.sequences;
    if (call_.backward() || tiles.query_blocks != 1 || shape_.sums > (all.mask.causal ? 1 : 0))
      return nullptr;
    // Weights that a sum shares out, as stick-breaking does, end after a few tiles.
    if (call_.weights == Weights::exp && shape_.sums > 0 && call_.given.context.skips) return nullptr;
    const Index splits = smaller(enough_blocks / (all.count * call_.heads),
                                 smaller(all.keys.most, all.mask.reach()) / least_keys);
    if (splits <= 1) return nullptr;
    tiles.splits = static_cast<int>(splits);
    tiles.splitting = shape_.sums > 0 ? Splitting::find_sums : Splitting::none;
    tiles.output = strided(per_query(call_.output.shape.size, splits));
    tiles.split_stride = queries * call_.output.shape.size;
    return call_.arena.take<std::byte>(queries * splits * Index{sizeof(SavedSoftmax) + sizeof(SavedSum)});
  }

  /// The products of the queries with a table, which a launch of their own makes.
  TileOperand curve(const kernel::Input& input) {
    TileShape shape;
    fit_curve(input.first.shape.size, shape);
    TileCall& own = curves_.emplace_back(Curve{shape, common_part(shape)}).call;
    own.queries[0] = operand(input.first);
    own.keys[0] = operand(input.second);
    own.scales[0] = static_cast<float>(input.scale);
    const auto padded = [&] {
      Strided z = strided(per_query(round_up(input.second.shape.tokens, 4)));
      z.size = static_cast<int>(input.second.shape.tokens);
      return z;
    };
    own.output = padded();
    if (call_.backward()) own.output_gradient = padded();
    return {own.output, own.output_gradient};
  }

  void lay_out_terms(TileCall& tiles, SavedSum* sums, Index queries) {
    int rules = 0, per_key = 0;
    for (const kernel::Term<B>& term : problem_.terms) {
      if (term.kind != TermKind::rule) {
        const kernel::PairCodes& codes = term.codes;
        tiles.lookups[tiles.lookup_count++] = {
            term.kind == TermKind::query_table ? curve(term.inputs[0]) : operand(term.inputs[0].first),
            codes.of_queries.data,
            codes.of_keys.data,
            codes.rows.data,
            codes.by_token,
            term.kind == TermKind::key_table};
        continue;
      }
      TileRule& rule = tiles.rules[rules++];
      std::memcpy(rule.bytes, term.rule.rule.get(), term.rule.bytes);
      if (term.rule.sums && sums != nullptr) rule.sums = std::exchange(sums, sums + 2 * queries);
      for (std::size_t n = 0; n < term.inputs.size(); ++n) {
        const kernel::Input& input = term.inputs[n];
        if (is_table(input.kind)) {
          rule.inputs[n].table = table_of(input.first, input.first.gradient.data, input.blocks);
          continue;
        }
        const TileOperand& own = rule.inputs[n].operand =
            input.kind == InputKind::query_curve ? curve(input) : operand(input.first);
        if (input.kind == InputKind::per_key) tiles.per_key[per_key++] = own;
        const bool by_query = input.kind == InputKind::per_query || input.kind == InputKind::query_curve;
        if (tiles.proofs.blocks.data != nullptr && (by_query || input.kind == InputKind::per_key))
          lay_out_by_rows(rule.trees[n], by_query ? call_.sequences.queries : call_.sequences.keys);
        if (input.kind != InputKind::pair_product) continue;
        tiles.queries[1] = own;
        tiles.keys[1] = operand(input.second);
        tiles.scales[1] = static_cast<float>(input.scale);
      }
    }
  }

  Call<B>& call_;
  const kernel::ProblemOn<B>& problem_;
  Type given_type_ = call_.output.type;  // staging may change that of the views
  TileShape shape_;
  const char* why_not_ = nullptr;
  const kernel::CompiledRule<float>* first_rule_ = nullptr;
  int lookups_ = 0;
  Index curve_size_ = 0;
  bool has_curve_ = false, has_table_ = false;  // among a rule's inputs
  bool is_tight_ = false;
  bool only_added_ = true;  // the tiles add all look-ups first
  std::optional<Staging<float>> staging_;
  TileCall tiles_{};
  std::vector<Curve> curves_;
};

}  // namespace attnpos::detail::gpu
