#pragma once

#include <algorithm>

#include "attnpos/backend/cuda/attention/terms.hpp"
#include "attnpos/backend/cuda/tiles/call.hpp"

// Decides whether the tile kernel serves an attention call, and lays the call out for it.
namespace attnpos::detail::gpu {

class TilePlan {
  using B = Cuda<float>;
  using Input = RuleTerm<B>::Input;

 public:
  /// A table of more rows would make the memory grow faster than the tokens.
  static constexpr Index most_table_rows = 1025;

  explicit TilePlan(const AttentionProblem<B>& problem)
      : problem_(problem), head_size_(larger(problem.head_size, problem.key_size())) {
    for (std::size_t n = 0; n < problem.terms.size(); ++n) add(problem.terms[n], problem.term_kernels[n]);
    for (const Input& input : inputs_) {
      if (input.kind == RuleInputKind::pair_product) head_size_ = larger(head_size_, size_of(input.first));
      if (input.kind == RuleInputKind::query_curve) note_table(input.second);
    }
    if (std::ssize(lookups_) > most_lookups) obstacle_ = "there are more than four tables";
    if (problem.sink) obstacle_ = "a sink has no tile kernel";
    if (problem.weights_seen) obstacle_ = "inspect needs all the weights";
  }

  TilePlan(const TilePlan&) = delete;
  TilePlan& operator=(const TilePlan&) = delete;

  /// Why the call takes the other path, or null.
  const char* obstacle() const { return obstacle_ != nullptr ? obstacle_ : kernels_.obstacle(head_size_); }

  /// In floats: a SavedQuery for each query and head, then the output.
  static Index saved_size(const AttentionProblem<B>& problem) {
    return larger<Index>(
        1, problem.layout->query_rows() * problem.heads * (floats_per_query + problem.head_size));
  }

  void run(const Workspace<B>& workspace, Sweep direction, Rows<float> output,
           ConstRows<float> output_gradient) {
    const Layout& layout = *problem_.layout;
    if (layout.query_rows() == 0) return;
    workspace_ = workspace;
    direction_ = direction;
    const auto blocks = workspace.upload(query_blocks());
    const auto places = workspace.upload(layout.query_positions());
    TileCall call{};
    call.direction = direction;
    call.blocks = blocks.data();
    call.block_count = blocks.size();
    call.places = places.data();
    call.heads = static_cast<int>(problem_.heads);
    call.mask = problem_.mask;
    call.dropout = problem_.dropout;
    call.queries[0] = {by_row(problem_.queries, problem_.key_size()), problem_.scale};
    call.keys[0] = {by_row(problem_.keys, problem_.key_size())};
    call.values = {by_row(problem_.values, problem_.head_size)};
    call.output = {by_row({output_gradient, output}, problem_.head_size)};
    call.saved = reinterpret_cast<SavedQuery*>(problem_.saved.data);
    if (problem_.saved)
      call.saved_output = problem_.saved.data + layout.query_rows() * problem_.heads * floats_per_query;
    call.query_positions = query_positions_;
    call.key_positions = key_positions_;
    for (const KernelTerm<B>* term : lookups_) call.lookups[call.lookup_count++] = lookup(*term);
    for (std::size_t n = 0; n < inputs_.size(); ++n) lay_out(inputs_[n], call, call.inputs[n]);
    kernels_.run(rule_, call, head_size_);
    for (const TableProduct& product : table_products_) product_backward(product);
  }

 private:
  static constexpr Index floats_per_query = sizeof(SavedQuery) / sizeof(float);

  /// z[query, head, n] = scale query . table[n], by cuBLAS.
  struct TableProduct {
    Operand<B> queries, table;
    float scale;
    Values<B> z, gradient;
  };

  void add(const KernelTerm<B>& term, TermKernel kernel) {
    const auto* query = std::get_if<QueryTerm<B>>(&term);
    const auto* count = std::get_if<CountTerm<B>>(&term);
    if (std::holds_alternative<PairTerm<B>>(term) || (query != nullptr && !query->value_table)) {
      lookups_.push_back(&term);
      if (query != nullptr) note_table(query->key_table);
    } else if (const auto* rule = std::get_if<RuleTerm<B>>(&term)) {
      take_rule(rule->rule->rule.get(), reinterpret_cast<TileKernels (*)()>(rule->rule->tiles)());
      inputs_ = rule->inputs;
      query_positions_ = rule->query_positions;
      key_positions_ = rule->key_positions;
    } else if (count != nullptr && count->table) {
      counting_.rule.saturation = static_cast<double>(count->table.value.rows - 1);
      gated_.rule = counting_.rule;
      take_rule(count->gate_keys ? static_cast<const void*>(&gated_) : &counting_,
                kernels_of<float>(kernel).counting_tiles(static_cast<bool>(count->gate_keys)));
      inputs_ = {{RuleInputKind::query_curve, count->queries, count->table, count->scale}};
      if (count->gate_keys)
        inputs_.push_back({RuleInputKind::pair_product, count->queries, count->gate_keys, problem_.scale});
    } else {
      obstacle_ = "one of the terms has no tile kernel";
    }
  }

  void take_rule(const void* rule, TileKernels kernels) {
    if (rule_ != &plain_) obstacle_ = "there is more than one rule or counted table";
    rule_ = rule;
    kernels_ = kernels;
  }

  void note_table(const Operand<B>& table) {
    if (table.value.rows > most_table_rows) obstacle_ = "a table of vectors has more than 1,025 rows";
  }

  Index size_of(const Operand<B>& queries) const { return queries.value.cols / problem_.heads; }

  /// The last come first, since in causal attention they take longest.
  std::vector<QueryBlock> query_blocks() const {
    const Layout& layout = *problem_.layout;
    std::vector<QueryBlock> blocks;
    for (Index s = 0; s < layout.sequences(); ++s) {
      const Index end = layout.query_offsets()[s + 1];
      for (Index first = layout.query_offsets()[s]; first < end; first += tile_rows) {
        QueryBlock block{{first, smaller<Index>(first + tile_rows, end)},
                         {layout.key_offsets()[s], layout.key_offsets()[s + 1]},
                         {Mask::endless, 0},
                         {Mask::endless, -Mask::endless}};
        for (Index row = block.rows.begin; row < block.rows.end; ++row) {
          const Index place = layout.query_positions()[row];
          block.places = {smaller(block.places.begin, place), larger(block.places.end, place + 1)};
          if (const Range seen = problem_.mask.visible(place, block.keys.size()); seen.size() > 0)
            block.seen = {smaller(block.seen.begin, seen.begin), larger(block.seen.end, seen.end)};
        }
        blocks.push_back(block);
      }
    }
    std::reverse(blocks.begin(), blocks.end());
    return blocks;
  }

  /// An operand whose columns hold groups of `size`. One row serves all rows. The kernel has one stride for a
  /// value and its gradient, so backward, an input that was borrowed with gaps is copied.
  HeadTable by_row(Operand<B> x, Index size) {
    if (x.value && x.gradient && x.value.stride != x.gradient.stride) {
      const Values<B>& compact = copies_.emplace_back(workspace_.allocate(x.value.rows, x.value.cols));
      B::copy(compact.view(), x.value);
      x.value = compact.view();
    }
    const ConstRows<float> shape = x.value ? x.value : x.gradient;
    return {x.value.data,
            x.gradient.data,
            shape.rows == 1 ? 0 : shape.stride,
            size,
            static_cast<int>(problem_.heads / (shape.cols / size)),
            static_cast<int>(size)};
  }

  Lookup lookup(const KernelTerm<B>& term) {
    if (const auto* query = std::get_if<QueryTerm<B>>(&term))
      return {table_product(query->queries, query->key_table, query->scale), query->codes, query->rows.data};
    const auto& [table, codes] = std::get<PairTerm<B>>(term);
    return {{table.value.data, table.wanted ? table.gradient.data : nullptr, 0, table.value.stride,
             static_cast<int>(problem_.heads / table.value.rows)},
            codes,
            nullptr};
  }

  void lay_out(const Input& input, TileCall& call, HeadTable& table) {
    if (input.kind == RuleInputKind::query_curve) {
      table = table_product(input.first, input.second, input.scale);
    } else if (input.kind == RuleInputKind::pair_product) {
      call.queries[1] = {by_row(input.first, size_of(input.first)), input.scale};
      call.keys[1] = {by_row(input.second, size_of(input.first))};
    } else {
      table = by_row(input.first, 1);
    }
  }

  /// Calls `use(columns of the queries, of the table, of z)` for each head.
  template <class Use>
  void for_each_head(const TableProduct& p, const Use& use) const {
    const Index groups = p.table.value.cols / size_of(p.queries);
    for (Index head = 0; head < problem_.heads; ++head)
      use(share(p.queries.value.cols, problem_.heads, head),
          share(p.table.value.cols, groups, group_of(head, problem_.heads, groups)),
          share(p.z.cols, problem_.heads, head));
  }

  static void multiply(Rows<float> out, const Factor<B>& left, const Factor<B>& right, float scale,
                       bool accumulate) {
    GemmCall<float> call = gemm_call<B>(out, left, right, accumulate);
    call.alpha = scale;
    gemm(call);
  }

  HeadTable table_product(const Operand<B>& queries, const Operand<B>& table, float scale) {
    const Index rows = queries.value.rows;
    const Index cols = problem_.heads * table.value.rows;
    Values<B> gradient;  // nvcc 13.0 crashes on a Values<B>{} here
    if (direction_ == Sweep::backward) gradient = workspace_.zeros(rows, cols);
    const TableProduct& p = table_products_.emplace_back(
        TableProduct{queries, table, scale, workspace_.allocate(rows, cols), gradient});
    for_each_head(p, [&](Range of_queries, Range of_table, Range of_z) {
      multiply(p.z.view().col_range(of_z), {queries.value.col_range(of_queries)},
               {table.value.col_range(of_table), true}, scale, false);
    });
    return by_row({p.z.view(), p.gradient.view()}, table.value.rows);
  }

  void product_backward(const TableProduct& p) const {
    if (!p.gradient) return;
    for_each_head(p, [&](Range of_queries, Range of_table, Range of_z) {
      const ConstRows<float> gradient = p.gradient.view().col_range(of_z);
      multiply(p.queries.gradient.col_range(of_queries), {gradient}, {p.table.value.col_range(of_table)},
               p.scale, true);
      multiply(p.table.gradient.col_range(of_table), {gradient, true},
               {p.queries.value.col_range(of_queries)}, p.scale, true);
    });
  }

  const AttentionProblem<B>& problem_;
  Index head_size_;
  const char* obstacle_ = nullptr;
  PlainBound plain_{};
  CountingBound counting_{};
  GatedCountingBound gated_{};
  const void* rule_ = &plain_;
  TileKernels kernels_ = tile_kernels<PlainBound>();
  std::vector<Input> inputs_;
  std::vector<const KernelTerm<B>*> lookups_;
  ConstRows<float> query_positions_, key_positions_;

  Workspace<B> workspace_;
  Sweep direction_ = Sweep::forward;
  std::vector<TableProduct> table_products_;
  std::vector<Values<B>> copies_;
};

}  // namespace attnpos::detail::gpu
