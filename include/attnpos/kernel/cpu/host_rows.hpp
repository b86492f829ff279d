#pragma once

#include <cstring>

#include "attnpos/kernel/cpu/conversions.hpp"
#include "attnpos/kernel/cpu/lookahead.hpp"
#include "attnpos/kernel/cpu/tokens.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One head's rows of a view, where they lie: of any element type, and with padding between them. Row n is
/// that of the n-th real token. All that the kernel reads or writes of the host's memory passes through here.
template <class S>
class HostRows {
 public:
  HostRows() = default;
  HostRows(const kernel::View& view, const Tokens& tokens, Index head, Index heads)
      : type_(view.type),
        size_(view.shape.size),
        stride_(view.strides.tokens),
        channel_stride_(size_ == 1 ? 1 : view.strides.size),
        tokens_(tokens) {
    if (view.data == nullptr) return;
    const Index first = tokens.batch * view.strides.batch + tokens.first * stride_ +
                        group_of(head, heads, view.shape.heads) * view.strides.heads;
    data_ = static_cast<std::byte*>(const_cast<void*>(view.data)) + first * bytes_of(type_);
  }

  explicit operator bool() const { return data_ != nullptr; }
  bool operator==(const HostRows& other) const {
    return data_ == other.data_ && tokens_.number == other.tokens_.number &&
           tokens_.count == other.tokens_.count;
  }
  Index size() const { return size_; }
  Index stride() const { return stride_; }
  kernel::Type type() const { return type_; }
  bool contiguous() const { return channel_stride_ == 1; }

  /// The rows as a matrix of S. It is absent if they are none.
  Rows<S> in_place() const {
    if (data_ == nullptr || type_ != kernel::type_of<S> || !contiguous() || tokens_.slots != nullptr)
      return {};
    return {row<S>(0), tokens_.count, size_, stride_};
  }

  /// Likewise for contiguous 16-bit channels, of which each two are one S.
  Rows<S> pairs_in_place() const {
    if (data_ == nullptr || tokens_.slots != nullptr || stride_ % 2 != 0 ||
        reinterpret_cast<std::uintptr_t>(data_) % 4 != 0)
      return {};
    return {reinterpret_cast<S*>(bytes_of_row(0)), tokens_.count, size_ / 2, stride_ / 2};
  }

  template <class T>
  T* row(Index n) const {
    return reinterpret_cast<T*>(data_) + tokens_.slot(n) * stride_;
  }

  S number(Index n, Index channel = 0) const {
    S x = 0;
    with_element(type_, [&]<class T>(T) { x = converted<S>(row<T>(n)[channel * channel_stride_]); });
    return x;
  }

  /// The first rows of `to` get `scale` times these, and zeros in any further columns.
  [[gnu::noinline, gnu::flatten]] void read(Rows<S> to, Range rows, S scale = 1) const {
    with_element(type_, [&]<class T>(T) {
      const auto convert = [=]<class V>(V, const T* from, S* out) { (load_as<V>(from) * scale).store(out); };
      if (contiguous()) return sweep_rows<const T>(rows, to, convert);
      for (Index n = rows.begin; n < rows.end; ++n) {
        for (Index c = 0; c < size_; ++c)
          convert(OneLane<S>(0), row<T>(n) + c * channel_stride_, &to(n - rows.begin, c));
      }
    });
    if (to.cols > size_) zero_rows(to.block({0, rows.size()}, {size_, to.cols}));
  }

  /// These rows get `scale` times the first rows of `from`, or have that added.
  void write(Range rows, ConstRows<S> from, S scale = 1) const { store<false>(rows, from, scale); }
  void add(Range rows, ConstRows<S> from, S scale = 1) const { store<true>(rows, from, scale); }

  /// For rows with no holes between them.
  void clear(Range rows) const {
    const Index at_once = stride_ == size_ ? rows.size() : 1;
    for (Index n = rows.begin; data_ != nullptr && n < rows.end; n += at_once)
      std::memset(bytes_of_row(n), 0, static_cast<std::size_t>(at_once * size_ * bytes_of(type_)));
  }

  [[gnu::noinline, gnu::flatten]] bool is_finite(Range rows) const {
    Vector<S> wide(0);
    S rest = 0;
    with_element(type_, [&]<class T>(T) {
      for (Index n = rows.begin; n < rows.end; ++n) {
        const T* const from = row<T>(n);
        Vector<S> sum(0);
        Index c = 0;
        for (; contiguous() && c + Vector<S>::size <= size_; c += Vector<S>::size)
          sum += load_as<Vector<S>>(from + c);
        for (; c < size_; ++c) rest += converted<S>(from[c * channel_stride_]);
        wide += sum;
      }
    });
    return attnpos::is_finite(((wide + rest) * S{0}).sum());
  }

  void fetch_row(Index n) const {
    for (Index at = 0; n < tokens_.count && at < size_ * bytes_of(type_); at += cache_line_bytes)
      __builtin_prefetch(bytes_of_row(n) + at * channel_stride_, 0, 2);
  }

  /// Asks for those of the rows that exist, and for the holes between them.
  void fetch(Lookahead& ahead, Range rows) const {
    rows = {larger(rows.begin, tokens_.first_listed), smaller(rows.end, tokens_.count)};
    if (data_ == nullptr || rows.size() <= 0 || !contiguous()) return;
    const Index slots = tokens_.slot(rows.end - 1) + 1 - tokens_.slot(rows.begin);
    ahead.add({bytes_of_row(rows.begin), slots, size_ * bytes_of(type_), stride_ * bytes_of(type_)});
  }

 private:
  std::byte* bytes_of_row(Index n) const { return data_ + tokens_.slot(n) * stride_ * bytes_of(type_); }

  template <bool Add>
  [[gnu::noinline, gnu::flatten]] void store(Range rows, ConstRows<S> from, S scale) const {
    if (data_ == nullptr) return;
    with_element(type_, [&]<class T>(T) {
      sweep_rows<T>(rows, from, [=]<class V>(V, T* to, const S* in) {
        const V x = V::load(in) * scale;
        store_as(to, Add ? load_as<V>(to) + x : x);
      });
    });
  }

  /// Calls `body(V{}, a place in these rows, the same in the matrix)`: first on all whole vectors, which
  /// keeps their loop small, and then on the rest.
  template <class T, class Matrix, class Body>
  void sweep_rows(Range rows, const Matrix matrix, const Body body) const {
    const HostRows own = *this;  // no store can change a copy
    const auto sweep_channels = [&]<class V>(V, Range channels) {
      for (Index n = rows.begin; n < rows.end && channels.size() > 0; ++n) {
        T* const host = own.template row<T>(n);
        for (Index c = channels.begin; c < channels.end; c += V::size)
          body(V(0), host + c, &matrix(n - rows.begin, c));
      }
    };
    const Index whole = size_ - size_ % Vector<S>::size;
    const Index half = Vector<S>::size == 16 && size_ - whole >= 8 ? whole + 8 : whole;
    sweep_channels(Vector<S>(0), {0, whole});
    if constexpr (Vector<S>::size == 16) sweep_channels(Vector<S, 32>(0), {whole, half});
    sweep_channels(OneLane<S>(0), {half, size_});
  }

  std::byte* data_ = nullptr;
  kernel::Type type_ = kernel::type_of<S>;
  Index size_ = 0, stride_ = 0, channel_stride_ = 1;
  Tokens tokens_ = {};
};

/// Row 0 of `to` gets the positions of some tokens, rounded, and row 1 what the rounding lost.
template <class S>
void split_positions(Rows<S> to, kernel::List<double> positions, const Tokens& tokens, Range some) {
  for (Index n = 0; n < some.size(); ++n)
    split_position(positions[tokens.number + tokens.slot(some.begin + n)], to(0, n), to(1, n));
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
