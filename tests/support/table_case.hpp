#pragma once

#include "support/kernel_case.hpp"
#include "support/table_rules.hpp"

namespace attnpos::testing {

enum class Padding { none, lengths, holes, packed };

struct TableShape {
  Index queries, keys;
  bool causal;
  Padding padding;
};

/// Patterned and then Tabled, with two heads and a sink. Its inputs are the queries, the keys, the values,
/// the sink, and Tabled's three tables.
template <class Backend>
struct TableCase : KernelCase<Backend> {
  static constexpr int width = 12, reach = 5;

  std::vector<std::int16_t> documents;
  std::vector<std::int64_t> prefixes{3, 70, 0};
  std::vector<char> real;

  TableCase(TableShape n, kernel::Type element) {
    this->type = element;
    this->with_lse = true;
    auto& p = this->problem;
    const Index batch = n.padding == Padding::packed ? 1 : 2;
    this->start({batch, 2, n.queries, 16}, 1, n.keys);
    p.causal = n.causal;
    std::tie(p.sink, this->gradients.sink) = this->input({1, 2, 1, 1});
    for (Index at = 0; at < batch * n.keys; ++at) {
      documents.push_back(static_cast<std::int16_t>(at / 170 - 1));
      real.push_back(static_cast<char>(n.padding != Padding::holes || (at % 11 != 3 && at % n.keys > 4)));
    }
    if (n.padding == Padding::holes)
      p.key_mask = {reinterpret_cast<const bool*>(this->place(real)), batch * n.keys};
    if (n.padding == Padding::lengths) {
      p.key_lengths = {this->place(std::vector<Index>{n.keys - 9, n.keys}), 2};
      p.query_lengths = {this->place(std::vector<Index>{n.queries, n.queries / 2}), 2};
    }
    if (n.padding == Padding::packed)
      p.query_offsets = p.key_offsets = {this->place(std::vector<Index>{0, 20, 20, n.keys}), 4};

    const auto [grid, of_grid] = this->input({1, 2, 7, 2 * width - 1});
    const auto [dense, of_dense] = this->input({1, batch, n.queries, n.keys});
    const auto [steps, of_steps] = this->input({1, 1, 1, 7});
    p.terms =
        kernel::together(kernel::score_rule(Patterned{width, reach},
                                            kernel::indexed({this->place(documents), {1, 1, batch, n.keys}}),
                                            kernel::indexed({this->place(prefixes), {1, 1, 1, 3}})),
                         kernel::score_rule(Tabled{width}, kernel::indexed(grid), kernel::indexed(dense),
                                            kernel::indexed(steps)));
    this->gradients.terms = {{}, {of_grid, of_dense, of_steps}};
  }
};

/// Straying on 40 tokens, with a table of 8.
template <class Backend>
Matrix stray(int hides_from, Index queries = 40) {
  KernelCase<Backend> c;
  c.start({1, 1, queries, 16}, 1, 40);
  c.problem.terms = {kernel::score_rule(Straying{hides_from}, kernel::indexed(c.input({1, 1, 1, 8}).first))};
  return c.run()[0];
}

}  // namespace attnpos::testing
