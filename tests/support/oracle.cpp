#include "support/oracle.hpp"

#include <cstdlib>

namespace oracle {
namespace {

Row rotated(const Setup& setup, const Formulas& formulas, Row head, int position) {
  for (const Formula& formula : formulas) {
    if (formula.rotate) formula.rotate(setup, head, position);
  }
  return head;
}

Row softmax(const Query& query, const Scores& scores) {
  Dual peak = -1e300;
  for (const auto& [j, score] : scores) peak = max(peak, score);
  Dual total;
  for (const auto& [j, score] : scores) total += exp(score - peak);
  Row weights(query.content.size());
  for (const auto& [j, score] : scores) weights[j] = exp(score - peak) / total;
  return weights;
}

Row attend(Query query, const Formulas& formulas) {
  const Setup& setup = query.setup;
  for (int j = 0; j < std::ssize(query.content); ++j) {
    if ((!setup.causal || j <= query.position) &&
        (setup.window == 0 || std::abs(query.position - j) < setup.window))
      query.seen.push_back(j);
  }
  Row output(setup.head_size);
  if (query.seen.empty()) return output;

  Scores scores;
  for (const int j : query.seen) {
    for (const Formula& formula : formulas)
      query.content[j] = formula.content ? formula.content(query, j) : query.content[j];
    scores[j] = query.content[j];
  }
  for (const Formula& formula : formulas) {
    if (!formula.scores) continue;
    const Row addition = formula.scores(query);
    for (const int j : query.seen) scores[j] += addition.at(j);
  }
  for (const Formula& formula : formulas) {
    if (formula.rescore) formula.rescore(query, scores);
  }
  Row weights = softmax(query, scores);
  for (const Formula& formula : formulas)
    weights = formula.weights ? formula.weights(query, scores) : weights;
  for (const int j : query.seen) {
    const auto add = [&](const Row& value) {
      for (int c = 0; c < setup.head_size; ++c) output[c] += weights[j] * value[c];
    };
    add(query.values[j]);
    for (const Formula& formula : formulas) {
      if (formula.value) add(formula.value(query, j));
    }
  }
  return output;
}

}  // namespace

Row part(const Row& row, int index, int size) {
  const auto first = row.begin() + static_cast<long>(index) * size;
  return {first, first + size};
}

Row Query::own(const Row& row, int size) const { return part(row, std::ssize(row) == size ? 0 : head, size); }

Dual dot(const Row& a, const Row& b) {
  Dual sum;
  for (std::size_t c = 0; c < a.size(); ++c) sum += a[c] * b.at(c);
  return sum;
}

Row affine(const Setup& setup, const std::string& name, const Row& x) {
  const Table& weight = setup.parameters.at(name + ".weight");
  Row y = setup.parameters.contains(name + ".bias") ? setup.parameters.at(name + ".bias")[0]
                                                    : Row(weight[0].size());
  for (std::size_t in = 0; in < x.size(); ++in) {
    for (std::size_t out = 0; out < y.size(); ++out) y[out] += x[in] * weight[in][out];
  }
  return y;
}

Table attention(const Setup& setup, const Formulas& formulas, Table x, const std::vector<int>& positions,
                Table context) {
  for (const Formula& formula : formulas) {
    for (int i = 0; formula.input && i < std::ssize(x); ++i) formula.input(setup, x[i], positions[i]);
    for (int j = 0; formula.input && j < std::ssize(context); ++j) formula.input(setup, context[j], j);
  }
  Table joined(x.size());
  for (int head = 0; head < setup.heads; ++head) {
    const int group = head * setup.kv_heads / setup.heads;
    Table plain_keys;
    Table keys;
    Table values;
    for (int j = 0; j < std::ssize(context); ++j) {
      plain_keys.push_back(part(affine(setup, "key", context[j]), group, setup.head_size));
      keys.push_back(rotated(setup, formulas, plain_keys.back(), j));
      values.push_back(part(affine(setup, "value", context[j]), group, setup.head_size));
    }
    for (int i = 0; i < std::ssize(x); ++i) {
      Query query{setup,   head,   positions[i], part(affine(setup, "query", x[i]), head, setup.head_size),
                  context, values, {},           plain_keys,
                  x[i]};
      const Row turned = rotated(setup, formulas, query.q, positions[i]);
      for (const Row& key : keys) query.content.push_back(setup.scale * dot(turned, key));
      for (const Dual channel : attend(query, formulas)) joined[i].push_back(channel);
    }
  }
  for (Row& row : joined) row = affine(setup, "output", row);
  return joined;
}

}  // namespace oracle
