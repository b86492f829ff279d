#pragma once

#include <optional>
#include <vector>

#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cuda/elements.hpp"
#include "attnpos/kernel/cuda/transfers.hpp"
#include "attnpos/kernel/overlaps.hpp"

namespace attnpos::detail::gpu {

/// Copies into the scratch what a GPU cannot take in place: another type, channels with gaps, the real tokens
/// of a key_mask, and a gradient that many sequences share.
template <class S>
class Staging {
  static constexpr kernel::Type scalar = kernel::type_of<S>;

 public:
  /// Points the call's views at their copies. The factors of products get the type `factors`, and rows that
  /// begin at multiples of `alignment` bytes.
  [[gnu::noinline]] explicit Staging(Call<Cuda<S>>& call, kernel::Type factors = scalar,
                                     Index alignment = sizeof(S))
      : call_(call), factors_(factors), alignment_(alignment), batch_(call.output.shape.batch) {
    const kernel::ProblemOn<Cuda<S>>& problem = call.problem;
    if (problem.key_mask) rank_tokens();
    split_positions(problem.query_positions, Per::query, call.query_positions);
    split_positions(problem.key_positions, Per::key, call.key_positions);
    for (const OperandUse& use : call.uses) {
      if (call.differentiates(use)) stage_gradient(use);
      if (!use.indexed && !in_place(*use.operand, use.per, use.factor))
        stage_value(*use.operand, use.per, use.factor);
    }
    // While it is unknown where the output's gradient lies, it may be out of alignment.
    const bool doubtful = call.given.gradients == nullptr && alignment > Index{sizeof(S)};
    if (call.backward() && (doubtful || !in_place(call.output_gradient, Per::query, true)))
      stage_value(call.output_gradient, Per::query, true);
    if (call.backward() && (call.given.gradients == nullptr || call.lse_gradient)) stage_lse_gradient();
    stage_result(call.output, call.output.type == scalar || call.output.type == factors_, 0);
    if (problem.lse && !call.backward())
      stage_result(call.problem.lse, problem.lse.type == scalar, minus_infinity<S>());
  }

  [[gnu::noinline]] void start() const {
    if (ranking_) launch(stream(), call_.sequences.count, 2, *ranking_);
    for (const SplitPositions<S>& split : splits_) launch(stream(), batch_, split.tokens, split);
    for (const Transfer<S>& before : starts_) run(before);
  }

  [[gnu::noinline]] void finish() const {
    for (const Transfer<S>& back : returns_) run(back);
  }

 private:
  void* stream() const { return call_.given.context.stream; }
  const Index* ranks(Per per) const {
    return per == Per::query ? query_ranks_ : per == Per::key ? key_ranks_ : nullptr;
  }
  Index tokens(Per per) const {
    return (per == Per::query ? call_.sequences.queries : call_.sequences.keys).tokens;
  }

  void rank_tokens() {
    Sequences& all = call_.sequences;
    const auto take = [&](Index count) { return call_.arena.template take<Index>(count); };
    RankTokens rank{all, call_.problem.key_mask.data, take(batch_ * tokens(Per::key)), take(all.count)};
    const bool masks_queries = call_.problem.masks_queries.value_or(call_.problem.causal);
    (masks_queries ? rank.query_ranks : rank.places) = take(batch_ * tokens(Per::query));
    if (masks_queries) rank.query_lengths = take(all.count);
    call_.key_slots = rank.key_slots = call_.arena.template take<std::int32_t>(batch_ * tokens(Per::key));
    if (masks_queries)
      call_.query_slots = rank.query_slots =
          call_.arena.template take<std::int32_t>(batch_ * tokens(Per::query));
    query_ranks_ = rank.query_ranks;
    key_ranks_ = rank.key_ranks;
    ranking_ = rank;
    all.keys.lengths = {rank.key_lengths, all.count};
    if (masks_queries) all.queries.lengths = {rank.query_lengths, all.count};
    if (!masks_queries) all.places = {rank.places, batch_ * tokens(Per::query)};
  }

  void split_positions(kernel::List<double> positions, Per per, const S* (&parts)[2]) {
    if (!positions) return;
    const SplitPositions<S> split{positions.data, ranks(per), tokens(per),
                                  call_.arena.template take<S>(positions.size),
                                  call_.arena.template take<S>(positions.size)};
    parts[0] = split.rounded;
    parts[1] = split.lost;
    splits_.push_back(split);
  }

  static bool aligned(const kernel::View& x, Index bytes) {
    const Index all = x.shape.size | x.strides.batch | x.strides.heads | x.strides.tokens;
    return ((all * bytes_of(x.type)) | reinterpret_cast<std::intptr_t>(x.data)) % bytes == 0;
  }

  bool in_place(const kernel::View& x, Per per, bool factor) const {
    return x.type == (factor ? factors_ : scalar) && (x.strides.size == 1 || x.shape.size == 1) &&
           (!factor || aligned(x, alignment_)) && ranks(per) == nullptr;
  }

  kernel::MutableView compact(kernel::Type type, kernel::Axes n) {
    const Index bytes = bytes_of(type);
    kernel::MutableView made(
        call_.arena.template take<std::byte>(n.batch * n.heads * n.tokens * n.size * bytes), type, n,
        without_gaps(n));
    normalise(made, Per::table);
    return made;
  }

  void stage_value(kernel::View& x, Per per, bool factor) {
    const kernel::MutableView host(const_cast<void*>(x.data), x.type, x.shape, x.strides);
    kernel::Axes shape = x.shape;
    if (ranks(per) != nullptr) shape = {batch_, shape.heads, tokens(per), shape.size};
    if (factor) shape.size = round_up(shape.size, larger<Index>(alignment_ / bytes_of(factors_), 1));
    const kernel::MutableView copy = compact(factor ? factors_ : scalar, shape);
    starts_.push_back({Direction::in, host, copy, ranks(per)});
    x = copy;
    x.shape.size = host.shape.size;
  }

  /// Whether another gradient may lie in the same memory, so that both must add to it.
  bool shares_gradient(const OperandUse& use) const {
    const auto overlaps = [&](const kernel::View& other) {
      return other && may_overlap(use.operand->gradient, other);
    };
    for (const Transfer<S>& staged : returns_) {
      if (overlaps(staged.host)) return true;
    }
    for (const OperandUse& other : call_.uses) {
      if (other.operand != use.operand && overlaps(other.operand->gradient)) return true;
    }
    return false;
  }

  void stage_gradient(const OperandUse& use) {
    kernel::MutableView& gradient = use.operand->gradient;
    const kernel::View like = gradient ? kernel::View(gradient) : *use.operand;
    kernel::Axes shape = like.shape;
    if (use.per != Per::table)
      shape = {batch_, use.per == Per::query ? call_.heads : shape.heads, tokens(use.per), shape.size};
    // A query's gradient is complete when it is written, so it need not be summed in float.
    const bool type_fits =
        like.type == scalar || (like.type == factors_ && use.factor && use.per == Per::query);
    // The tile kernel adds four floats at a time.
    const bool in_fours = alignment_ > Index{sizeof(S)} && use.factor && like.type == scalar;
    // An indexed table needs one without gaps.
    if (!use.indexed && type_fits && shape == like.shape && ranks(use.per) == nullptr &&
        (!in_fours || aligned(like, 16))) {
      if (call_.overwrites()) zero(gradient);
      return;
    }
    const bool replaces = call_.overwrites() && shape == like.shape && !shares_gradient(use);
    if (call_.overwrites() && !replaces) zero(gradient);
    if (alignment_ > Index{sizeof(S)} && use.factor) shape.size = round_up(shape.size, 4);
    const kernel::MutableView copy = compact(scalar, shape);
    zero(copy);
    returns_.push_back({replaces ? Direction::out : Direction::add_back, gradient, copy, ranks(use.per)});
    gradient = copy;
  }

  /// It is small, so it is always copied, and its type and strides need not be known beforehand.
  void stage_lse_gradient() {
    const kernel::Axes n = call_.output.shape;
    if (!call_.lse_gradient) call_.lse_gradient.shape = {n.batch, n.heads, n.tokens, 1};
    stage_value(call_.lse_gradient, Per::query, false);
  }

  /// Queries that are padding get `fill`.
  void stage_result(kernel::MutableView& result, bool type_fits, S fill) {
    if (!type_fits || query_ranks_ != nullptr) {
      const kernel::MutableView copy = compact(scalar, result.shape);
      if (call_.backward()) starts_.push_back({Direction::in, result, copy, query_ranks_});
      if (!call_.backward()) returns_.push_back({Direction::out, result, copy, query_ranks_, fill});
      result = copy;
    }
    const kernel::ProblemOn<Cuda<S>>& problem = call_.problem;
    if (!call_.backward() && (problem.query_lengths || problem.query_offsets))
      starts_.push_back({Direction::in, {}, result, nullptr, fill});
  }

  void zero(const kernel::MutableView& view) { starts_.push_back({Direction::in, {}, view, nullptr}); }

  [[gnu::noinline]] void run(const Transfer<S>& all) const {
    if (all.copy.shape.batch * all.copy.shape.tokens == 0) return;
    const kernel::Axes& n = all.target();
    const Index rows = n.batch * n.heads * n.tokens;
    const Index lanes = clamped<Index>(n.size / 16, 1, 32);
    const auto in_eights = [](const kernel::View& x) {
      return x.data == nullptr || (x.strides.size == 1 && aligned(x, Index{8} * bytes_of(x.type)));
    };
    if (in_eights(all.host) && in_eights(all.copy))
      return launch(stream(), rows, lanes,
                    Transfer<S, 8>{all.direction, all.host, all.copy, all.ranks, all.fill, lanes});
    launch(stream(), rows, lanes, Transfer<S>{all.direction, all.host, all.copy, all.ranks, all.fill, lanes});
  }

  Call<Cuda<S>>& call_;
  kernel::Type factors_;
  Index alignment_;
  Index batch_;
  const Index* query_ranks_ = nullptr;
  const Index* key_ranks_ = nullptr;
  std::optional<RankTokens> ranking_;
  std::vector<SplitPositions<S>> splits_;
  std::vector<Transfer<S>> starts_, returns_;
};

}  // namespace attnpos::detail::gpu
