#include "support/cases.hpp"

namespace attnpos::testing {

Scenario::Scenario(Domain domain, Index head_size_step, bool absolute, Random random) {
  const auto pick = [&](const Indices& choices) { return choices[random.below(std::ssize(choices))]; };
  options.heads = pick({1, 2, 3, 6});
  options.kv_heads = options.heads == 6 ? pick({1, 2, 3}) : pick({1, options.heads});
  options.head_size =
      detail::round_up(options.heads == 6 ? pick({1, 3}) : pick({1, 3, 5, 8, 13, 16, 19}), head_size_step);
  options.width = pick({3, 4, 7});
  options.causal = domain == causal;
  options.window = domain == grid ? 0 : pick({0, 0, 0, 1, 5, 34});
  if (random.below(3) == 0) options.score_scale = 0.7;
  if (domain == grid) options.grid = Grid{pick({1, 2, 4}), pick({1, 3, 9}), random.below(2) == 0};

  Indices query_lengths;
  Indices key_lengths;
  Indices positions;
  for (Index sequence = pick({1, 2, 3}); sequence > 0; --sequence) {
    const Index keys = options.grid          ? options.grid->tokens()
                       : key_lengths.empty() ? pick({31, 32, 33, 64, 65, 70})
                                             : pick({0, 1, 2, 7, 8, 9, 17});
    const auto before = std::ssize(positions);
    const Index kind = key_lengths.empty() ? pick({0, 0, 1})
                                           : pick({0, 1, 2, 3});  // all, some, the last, more than the keys
    for (Index p = kind == 3 && !absolute && !options.grid ? -3 : 0; p < keys; ++p) {
      if (kind == 1 ? random.below(3) > 0 : kind != 2 || p == keys - 1) positions.push_back(p);
    }
    query_lengths.push_back(std::ssize(positions) - before);
    key_lengths.push_back(keys);
  }
  layout = Layout::with_places(query_lengths, key_lengths, positions);
  x = noise(layout.query_rows(), options.width, random);
  context = noise(layout.key_rows(), options.width, random);
  direction = noise(layout.query_rows(), options.width, random);
}

std::ostream& operator<<(std::ostream& out, const Scenario& s) {
  const AttentionOptions& o = s.options;
  out << o.heads << " heads on " << o.kv_heads << " of size " << o.head_size << (o.causal ? ", causal" : "")
      << (o.grid ? ", grid" : "") << ", window " << o.window << ", queries/keys";
  for (Index n = 0; n < s.layout.sequences(); ++n)
    out << ' ' << s.layout.query_count(n) << '/' << s.layout.key_count(n);
  return out;
}

static oracle::Table with_slopes(const Matrix& values, const Matrix& slopes, detail::Range rows) {
  oracle::Table table(rows.size());
  for (Index r = rows.begin; r < rows.end; ++r) {
    for (Index c = 0; c < values.cols(); ++c) table[r - rows.begin].emplace_back(values(r, c), slopes(r, c));
  }
  return table;
}

std::pair<Matrix, double> ask_oracle(const oracle::Formulas& formulas,
                                     const std::map<std::string, Matrix>& parameters, const Scenario& s,
                                     const std::map<std::string, Matrix>& moves) {
  const AttentionOptions& o = s.options;
  const Grid shape = o.grid.value_or(Grid{});
  oracle::Setup setup{int(o.heads),    int(o.kv_heads),  int(o.head_size),
                      o.causal,        int(o.window),    o.score_scale.value_or(std::pow(o.head_size, -0.5)),
                      int(shape.cols), shape.class_token};
  for (const auto& [name, parameter] : parameters)
    setup.parameters[name] = with_slopes(parameter, moves.at(name), {0, parameter.rows()});

  Matrix output(s.x.rows(), s.x.cols());
  double slope = 0;
  for (Index n = 0; n < s.layout.sequences(); ++n) {
    const detail::Range queries{s.layout.query_offsets()[n], s.layout.query_offsets()[n + 1]};
    const auto positions = s.layout.query_positions().begin();
    const oracle::Table y =
        oracle::attention(setup, formulas, with_slopes(s.x, moves.at("x"), queries),
                          {positions + queries.begin, positions + queries.end},
                          with_slopes(s.context, moves.at("context"),
                                      {s.layout.key_offsets()[n], s.layout.key_offsets()[n + 1]}));
    for (Index r = queries.begin; r < queries.end; ++r) {
      for (Index col = 0; col < output.cols(); ++col) {
        output(r, col) = y[r - queries.begin][col].value;
        slope += y[r - queries.begin][col].slope * s.direction(r, col);
      }
    }
  }
  return {output, slope};
}

}  // namespace attnpos::testing
