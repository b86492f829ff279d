#pragma once

#include "attnpos/kernel/cpu/pairs.hpp"
#include "attnpos/kernel/cpu/resources.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One side of every product in a strip: one head's slice of its query rows, times `scale`.
template <class S>
class Tile {
 public:
  /// If `loaded_before` holds the same numbers, as it does for most terms, this tile shares its memory
  /// and leaves loading and storing to it.
  Tile(Resources<S>& resources, const Operand& source, double scale, Tile* loaded_before = nullptr)
      : gradients_(resources.gradients),
        source_(source),
        scale_(static_cast<S>(scale)),
        size_(source.shape.size),
        backward_(resources.call.backward()),
        lanes_(resources.lanes(size_)),
        gradient_(resources.lanes(backward_ ? size_ : 0)),
        rows_(resources.scratch(strip_lanes, round_up(size_, Vector<S>::size))) {
    const auto same = [](const auto& a, const auto& b) {
      return a.data == b.data && a.type == b.type && a.shape == b.shape && a.strides == b.strides;
    };
    if (loaded_before == nullptr || loaded_before->scale_ != scale_ ||
        !same(loaded_before->source_, source) || !same(loaded_before->source_.gradient, source.gradient))
      return;
    borrows_ = loaded_before->lends_ = true;
    lanes_ = loaded_before->lanes_;
    gradient_ = loaded_before->gradient_;
    rows_ = loaded_before->rows_;
  }

  /// From now on it has pairs of bfloat16. They are not scaled, which would round them.
  void hold_pairs(Resources<S>& resources) {
    paired_lanes_ = resources.lanes(size_ / 2);
    if (backward_) paired_rows_ = resources.scratch(strip_lanes / 2, rows_.cols);
  }

  void load(const Strip<S>& strip) {
    query_rows_ = strip.query_rows;
    width_ = strip.width;
    if (borrows_) return;
    if (backward_) gradient_.zero({0, size_});
    const bool paired = paired_lanes_.data != nullptr;
    strip.head.template rows<S>(source_, Per::query).read(rows_, query_rows_, paired ? 1 : scale_);
    zero_rows(rows_.row_range({query_rows_.size(), width_}));
    copy_transposed<S>(lanes(), rows_.block({0, width_}, {0, size_}));
    if constexpr (has_pairs<S>) {
      if (!paired) return;
      pair_rows<S>(paired_lanes(), lanes());
      if (backward_) pair_rows<S>(paired_rows_, rows());
      if (lends_) scale_rows(lanes(), scale_);
      if (lends_) scale_rows(rows(), scale_);
    }
  }

  S scale() const { return scale_; }
  Rows<S> lanes() const { return lanes_.view({0, size_}, width_); }          // [channel][query]
  Rows<S> rows() const { return rows_.row_range({0, query_rows_.size()}); }  // [query][channel, padded]
  Lanes<S> gradient() const { return gradient_; }                            // [channel][query]
  Rows<S> paired_lanes() const { return paired_lanes_.view({0, size_ / 2}, width_); }
  Rows<S> paired_rows() const { return paired_rows_; }

  /// Adds `gradient` to the source's. Overwrites `rows`.
  void store_gradient(const Head& head) const {
    if (borrows_ || !source_.gradient) return;
    copy_transposed<S>(rows_.row_range({0, width_}), gradient_.view({0, size_}, width_));
    gradients_.of(source_, head, Per::query).add(query_rows_, rows_, scale_);
  }

 private:
  const GradientSlots<S>& gradients_;
  const Operand& source_;
  S scale_;
  Index size_;
  bool backward_;
  bool borrows_ = false, lends_ = false;
  Lanes<S> lanes_, gradient_, paired_lanes_;
  Rows<S> rows_, paired_rows_;
  Range query_rows_;
  Index width_ = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
