#pragma once

#include <memory>
#include <vector>

#include "attnpos/core/layout.hpp"
#include "attnpos/kernel.hpp"
#include "attnpos/ops/terms.hpp"

namespace attnpos::detail {

/// Describes tensors and a layout to the kernel, and owns what that needs for one pass. Sequences of equal
/// lengths become its batch axis, so that it needs no offsets.
template <class Backend>
class Lowering {
 public:
  kernel::ProblemOn<Backend> problem;
  kernel::Gradients gradients;

  Lowering(const Layout& layout, Index heads, Index head_size, Workspace<Backend> workspace, bool backward)
      : layout_(layout),
        heads_(heads),
        head_size_(head_size),
        workspace_(std::move(workspace)),
        backward_(backward) {
    bool equal = layout.sequences() > 0, last_tokens = true;
    for (Index s = 0; s < layout.sequences(); ++s) {
      equal = equal && layout.query_count(s) == layout.query_count(0) &&
              layout.key_count(s) == layout.key_count(0);
      problem.most_queries = larger(problem.most_queries, layout.query_count(s));
      for (Index row = layout.query_offsets()[s], end = layout.query_offsets()[s + 1]; row < end; ++row)
        last_tokens = last_tokens && layout.query_positions()[row] == layout.key_count(s) - (end - row);
    }
    problem.most_keys = layout.most_keys();
    batch_ = equal ? layout.sequences() : 1;
    if (!equal) problem.query_offsets = list(layout.query_offsets());
    if (!equal) problem.key_offsets = list(layout.key_offsets());
    if (!last_tokens) problem.places = list(layout.query_positions());
  }

  /// In the backend's memory.
  template <class T>
  struct Numbers {
    const T* first;
    Index count;
    const T* data() const { return first; }
    Index size() const { return count; }
  };
  template <class T>
  Numbers<T> list(const std::vector<T>& numbers) {
    if (Backend::host_memory || numbers.empty()) return {numbers.data(), std::ssize(numbers)};
    const auto buffer = workspace_.upload(numbers);
    memory_.push_back(buffer.memory);
    return {buffer.data(), buffer.size()};
  }

  /// A matrix with a row for each token, and heads of `size` side by side.
  template <class T>
  auto by_token(BasicView<T, Backend> m, Index size) const {
    return view_of(m, size, batch_);
  }

  /// [heads * query rows, most keys]
  kernel::MutableView by_pair(const Values<Backend>& m) const {
    const Index queries = layout_.query_rows();
    return {m.data(),
            {batch_, heads_, queries / batch_, m.cols},
            {queries / batch_ * m.cols, queries * m.cols, m.cols, 1}};
  }

  /// Sets `to`, and gives its gradient. A size of 0 stands for the columns of one of all heads.
  kernel::MutableView place(Operand& to, const char* name, const char* part, const Tensor<Backend>& x,
                            Per per, Index size, Index table_rows = 0) const {
    require(static_cast<bool>(x), name, " was given an absent tensor");
    const Index rows = per == Per::query ? layout_.query_rows()
                       : per == Per::key ? layout_.key_rows()
                       : table_rows > 0  ? table_rows
                                         : larger<Index>(x.rows(), 1);
    const Index own = size > 0 ? size : larger<Index>(x.cols() / heads_, 1);
    const Index groups = x.cols() / own;
    require(x.rows() == rows && groups > 0 && x.cols() % own == 0 && heads_ % groups == 0 &&
                (size > 0 || groups == heads_),
            name, ": the ", part, " must be ", Shape{rows, heads_ * own},
            size > 0 ? ", or have those columns for each key head or once for all" : "", "; got ", x.shape());
    const Index batch = per == Per::table ? 1 : batch_;
    to = view_of(read(x), own, batch);
    return backward_ && x.tracked() ? view_of(gradient_sum(x), own, batch) : kernel::MutableView{};
  }

  void add(const TermData<Backend>& term) {
    if (term.role == TermRole::sink) {
      gradients.sink = place(problem.sink, term.name, "logits", term.tensors[0], Per::table, 1, 1);
    } else if (term.role == TermRole::leftover) {
      gradients.leftover =
          place(problem.leftover, term.name, "values", term.tensors[0], Per::query, head_size_);
    } else if (term.role == TermRole::walk) {
      // Else heads that are too small could pass for fewer of the right size.
      const Shape keys{layout_.key_rows(), problem.keys.shape.heads * problem.keys.shape.size};
      for (const Tensor<Backend>& x : term.tensors)
        require(!x || x.shape() == keys, "rank_one_walk: the reads and writes must be ", keys,
                " like the keys, got ", x.shape());
      gradients.walk = fill(problem.walk = term.form, term);
    } else if (term.form.kind != TermKind::pair_table ||
               term.tensors[0].cols() > 0) {  // a dense table may have no pair
      gradients.terms.push_back(fill(problem.terms.emplace_back(term.form), term));
    }
  }

 private:
  template <class T>
  static auto view_of(BasicView<T, Backend> m, Index size, Index batch) {
    using Void = std::conditional_t<std::is_const_v<T>, const void, void>;
    return kernel::ViewOf<Void>(m.data, {batch, m.cols / size, m.rows / batch, size},
                                {m.rows / batch * m.stride, size, m.stride, 1});
  }

  std::vector<kernel::MutableView> fill(kernel::Term<Backend>& form, const TermData<Backend>& term) {
    std::vector<kernel::MutableView> own;
    for (kernel::Input& input : form.inputs) {
      using enum kernel::InputKind;
      const kernel::InputKind kind = input.kind;
      const char* const name = term.pairs || term.causal_only ? term.name : name_of(kind);
      const auto next = [&](Operand& to, const char* part, Per per, Index size, Index rows = 0) {
        own.push_back(place(to, name, part, term.tensors[own.size()], per, size, rows));
      };
      if (kind == per_head) next(input.first, "numbers", Per::table, 1, 1);
      if (kind == per_query || kind == per_key)
        next(input.first, "numbers", kind == per_key ? Per::key : Per::query, 1);
      if (kind == pair_product || kind == query_curve) next(input.first, "queries", Per::query, 0);
      if (kind == pair_product)
        next(input.second, term.counts ? "gate keys" : "keys", Per::key, input.first.shape.size);
      if (kind == pair_product && term.counts) input.scale = problem.scale.value_or(1);
      if (kind == query_curve) next(input.second, "table", Per::table, input.first.shape.size);
      if (kind == value_table) next(input.first, "value table", Per::table, head_size_);
      if (kind == key_table) next(input.first, "products", Per::key, 0);
      if (kind == walk) next(input.first, "reads", Per::key, problem.keys.shape.size);
      if (kind == walk) next(input.second, "writes", Per::key, problem.keys.shape.size);
      if (kind == indexed) own.push_back(place_whole(input.first, name, term.tensors[own.size()]));
      if (kind == head_curve) own.push_back(place_turned(input.first, name, term.tensors[own.size()]));
    }
    if (const PairMap* map = term.pairs.get()) {
      require(std::ssize(map->query_codes) == layout_.query_rows() &&
                  std::ssize(map->key_codes) == (map->by_row ? layout_.key_rows() : layout_.most_keys()),
              "a term's PairIndex was made for another batch");
      form.codes = {list(map->query_codes), list(map->key_codes), {}, map->by_row};
      if (form.kind != TermKind::pair_table) form.codes.rows = list(map->rows);
    }
    return own;
  }

  kernel::MutableView place_whole(Operand& to, const char* name, const Tensor<Backend>& x) const {
    require(x && x.cols() > 0, name, " was given an absent or empty tensor");
    to = view_of(read(x), x.cols(), 1);
    return backward_ && x.tracked() ? view_of(gradient_sum(x), x.cols(), 1) : kernel::MutableView{};
  }

  /// A table that has been transposed to [heads, rows].
  kernel::MutableView place_turned(Operand& to, const char* name, const Tensor<Backend>& x) const {
    require(x.rows() > 0 && heads_ % x.rows() == 0, name, ": the table needs one column, or ", heads_,
            " for ", heads_, " heads; got ", x.rows());
    const kernel::Axes shape{1, x.rows(), 1, x.cols()};
    to = {read(x).data, shape};
    return backward_ && x.tracked() ? kernel::MutableView(gradient_sum(x).data, shape)
                                    : kernel::MutableView{};
  }

  const Layout& layout_;
  Index heads_, head_size_, batch_;
  Workspace<Backend> workspace_;
  bool backward_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace attnpos::detail
