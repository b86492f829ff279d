#pragma once

#include "attnpos/kernel/cpu/pairs.hpp"
#include "attnpos/kernel/cpu/resources.hpp"

// What a worker holds of an input that has a row for each key, or of a table, and of its gradient.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The rows of a task that have been dealt with. They grow as its strips reach them, which spreads the wait
/// for memory.
struct Reached {
  Range rows;

  /// Calls `body` on the ranges that are new.
  template <class Body>
  void extend(Range wanted, const Body& body) {
    if (wanted.size() <= 0) return;
    if (rows.size() == 0) rows = {wanted.begin, wanted.begin};
    if (wanted.begin < rows.begin) body(Range{wanted.begin, rows.begin});
    if (rows.end < wanted.end) body(Range{rows.end, wanted.end});
    rows = {smaller(rows.begin, wanted.begin), larger(rows.end, wanted.end)};
  }
};

/// Rows a whole model's width apart crowd a few cache sets, so they are copied together if so many strips
/// read them.
inline bool repays_a_copy(Index strips, const kernel::View& view) {
  return strips > (view.strides.tokens * bytes_of(view.type) <= 256 ? 6 : 2);
}

/// How a product wants its rows: see pairs.hpp.
enum class Form { numbers, pairs_of_channels, pairs_of_rows };

/// How they are asked for.
enum class Access {
  by_panel,     // `most_at_once` rows
  at_once,      // all of a strip's
  without_gaps  // likewise, and each follows the last
};

/// Gives an input's rows in a form that the kernel computes with. They are read in place if they have it.
/// Otherwise a task converts each once, or a panel at a time if too few strips would read the copy.
template <class S>
class RowReader {
 public:
  static constexpr Index panel_rows = 2 * keys_per_sum;

  RowReader(Resources<S>& r, const Operand& source, Per per, Access access, Form form = Form::numbers)
      : source_(source), per_(per), form_(form), access_(access) {
    const Index size = source.shape.size;
    const bool converts = form != Form::numbers || source.type != kernel::type_of<S> ||
                          source.strides.size != 1 || (per == Per::key && r.call.problem.key_mask);
    if (!converts && source.strides.tokens == size) return;
    const Index rows = per == Per::key ? r.most_task_keys : source.shape.tokens;
    holds_all_ = access != Access::by_panel || per == Per::table || rows <= 4 * r.call.sequences.queries.most;
    if (!converts && !holds_all_) return;
    const Index held = holds_all_ ? rows : smaller(rows, panel_rows);
    copy_ = form == Form::numbers ? r.scratch(held, size)
            : form == Form::pairs_of_channels
                ? r.scratch(held, size / 2)
                : r.scratch(divide_up(held, 2), round_up(size, Vector<S>::size));
  }

  void begin(const Head& head) {
    const HostRows<S> host = head.rows<S>(source_, per_);
    const Range reach = per_ == Per::key ? head.reach : Range{0, source_.shape.tokens};
    if (host == host_ && reach == reach_) return;
    host_ = host;
    reach_ = reach;
    copied_ = {};
    in_place_ = form_ == Form::numbers             ? host.in_place()
                : form_ == Form::pairs_of_channels ? host.pairs_in_place()
                                                   : Rows<S>{};
    if (holds_all_ && in_place_.stride != in_place_.cols &&
        (access_ == Access::without_gaps || repays_a_copy(head.strips(), source_)))
      in_place_ = {};
  }

  const HostRows<S>& host() const { return host_; }
  Range reach() const { return reach_; }
  Index most_at_once() const { return in_place_ || holds_all_ ? longest_sequence : panel_rows; }

  /// For pairs of rows: whether the first pair that `get` gives begins one row before them.
  Index rows_before(Range rows) const { return holds_all_ ? (rows.begin - reach_.begin) % 2 : 0; }

  ConstRows<S> get(Range rows) {
    if (rows.size() <= 0) return {};
    if (in_place_) return in_place_.row_range(rows);
    if (!holds_all_) {
      convert(rows, rows.begin);
      return copy_of(rows, rows.begin);
    }
    if (form_ == Form::pairs_of_rows)
      rows = {rows.begin - rows_before(rows), smaller(rows.end + (rows.end - reach_.begin) % 2, reach_.end)};
    copied_.extend(rows, [&](Range fresh) { convert(fresh, reach_.begin); });
    return copy_of(rows, reach_.begin);
  }

 private:
  /// If the copy begins with the row `first`.
  Rows<S> copy_of(Range rows, Index first) const {
    const Index each = form_ == Form::pairs_of_rows ? 2 : 1;
    return copy_.row_range({(rows.begin - first) / each, divide_up(rows.end - first, each)});
  }

  void convert(Range rows, Index first) const {
    const Rows<S> to = copy_of(rows, first);
    if (form_ == Form::numbers) return host_.read(to, rows);
    if constexpr (has_pairs<S>) form_ == Form::pairs_of_rows ? pair_host_rows(to, rows) : copy_bits(to, rows);
  }

  [[gnu::flatten]] void copy_bits(Rows<S> to, Range rows) const {
    for (Index n = rows.begin; n < rows.end; ++n) {
      const auto* const from = host_.template row<kernel::BFloat16>(n);
      sweep<S>(to.cols, [from, out = to.row(n - rows.begin)]<class V>(V, Index c) {
        std::memcpy(out + c, from + 2 * c, V::size * sizeof(S));
      });
    }
  }

  [[gnu::flatten]] void pair_host_rows(Rows<S> to, Range rows) const {
    using V = Vector<S>;
    const Index size = host_.size();
    for (Index n = rows.begin; n < rows.end; n += 2) {
      const auto* const low = host_.template row<kernel::BFloat16>(n);
      const auto* const high = n + 1 < rows.end ? host_.template row<kernel::BFloat16>(n + 1) : nullptr;
      for (Index next = 0; next < size; next += V::size) {
        const Index c = smaller(next, size - V::size);  // the last vector may overlap the one before it
        PairsOf<S>::of_lanes(load_as<V>(low + c), high != nullptr ? load_as<V>(high + c) : V(0))
            .store(&to((n - rows.begin) / 2, c));
      }
    }
  }

  const Operand& source_;
  Per per_;
  Form form_;
  Access access_;
  bool holds_all_ = false;
  Rows<S> copy_;
  HostRows<S> host_;
  Range reach_;
  ConstRows<S> in_place_;
  Reached copied_;
};

/// Where a task sums an input's gradient: in place, or in a copy that it adds to the host's at its end.
template <class S>
class RowGradient {
 public:
  /// Its rows have `cols` numbers, of which the first count.
  RowGradient(Resources<S>& r, const Operand& source, Per per, Index cols)
      : gradients_(r.gradients), source_(source), per_(per) {
    if (r.call.backward()) copy_ = r.scratch(per == Per::key ? r.most_task_keys : source.shape.tokens, cols);
  }

  void begin(const Head& head) {
    if (!copy_) return;
    const HostRows<S> host = gradients_.of(source_, head, per_);
    if (host_ && host == host_) return;
    end();
    host_ = host;
    first_ = per_ == Per::key ? head.reach.begin : 0;
    in_place_ = host.in_place();
    const bool apart = in_place_.stride != in_place_.cols;
    if (in_place_.cols != copy_.cols || in_place_.stride == 0 ||
        (apart && repays_a_copy(head.strips(), source_.gradient)))
      in_place_ = {};
  }

  explicit operator bool() const { return bool(host_); }

  Rows<S> get(Range rows) {
    if (rows.size() <= 0) return {};
    if (in_place_) return in_place_.row_range(rows);
    zeroed_.extend(rows, [&](Range fresh) { zero_rows(copy_of(fresh)); });
    return copy_of(rows);
  }

  void end() {
    if (zeroed_.rows.size() > 0) host_.add(zeroed_.rows, copy_of(zeroed_.rows));
    zeroed_ = {};
    host_ = {};
  }

 private:
  Rows<S> copy_of(Range rows) const { return copy_.row_range({rows.begin - first_, rows.end - first_}); }

  const GradientSlots<S>& gradients_;
  const Operand& source_;
  Per per_;
  Rows<S> copy_, in_place_;
  HostRows<S> host_;
  Index first_ = 0;  // of the copy's rows
  Reached zeroed_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
