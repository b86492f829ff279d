#include "support/formulas.hpp"

#include <algorithm>

namespace oracle {
namespace {

struct Offset {
  int rows = 0;
  int cols = 0;
  bool class_token = false;
  double distance() const { return std::hypot(rows, cols); }
};

Offset offset(const Query& query, int key) {
  const Setup& s = query.setup;
  if (s.grid_cols == 0) return {0, query.position - key};
  const int i = query.position - (s.class_token ? 1 : 0);
  const int j = key - (s.class_token ? 1 : 0);
  return {i / s.grid_cols - j / s.grid_cols, i % s.grid_cols - j % s.grid_cols, i < 0 || j < 0};
}

int keys_to_score(const Query& query) {
  const auto keys = static_cast<int>(query.content.size());
  return query.setup.causal ? std::min(keys, query.position + 1) : keys;
}

Formula pairwise(const std::function<Dual(const Query&, int)>& addition) {
  return {.scores = [=](const Query& query) {
    Row row;
    for (int j = 0; j < keys_to_score(query); ++j) row.push_back(addition(query, j));
    return row;
  }};
}

/// `addition(query, sum)` gets the sum of step(k) from the key, or the one after it, to the query.
Formula running(const std::function<Dual(const Query&, int)>& step, bool with_key,
                const std::function<Dual(const Query&, Dual)>& addition) {
  return {.scores = [=](const Query& query) {
    Row prefix{0};
    for (int k = 0; k < keys_to_score(query); ++k) prefix.push_back(prefix.back() + step(query, k));
    Row row;
    for (int j = 0; j < keys_to_score(query); ++j)
      row.push_back(addition(query, prefix.back() - prefix[with_key ? j : j + 1]));
    return row;
  }};
}

std::function<Dual(const Query&, int)> gate(const std::string& name, Gates gates) {
  return [=](const Query& q, int k) {
    if (gates == Gates::keys) return sigmoid(q.content[k]);
    if (gates == Gates::values) return sigmoid(q.setup.scale * dot(q.q, q.values[k]));
    const Row all = affine(q.setup, name + ".gate_key", q.key_inputs[k]);
    const auto first =
        all.begin() + static_cast<long>(q.head * q.setup.kv_heads / q.setup.heads) * q.setup.head_size;
    return sigmoid(q.setup.scale * dot(q.q, Row(first, first + q.setup.head_size)));
  };
}

double slope(const Query& query) {
  int n = 1;
  while (2 * n <= query.setup.heads) n *= 2;
  const int h = query.head;
  return h < n ? std::pow(2, -8.0 * (h + 1) / n) : std::pow(2, -4.0 * (2 * (h - n) + 1) / n);
}

void turn(Row& head, bool interleaved, int size, int pair, double angle, double amplitude) {
  Dual& a = head[interleaved ? 2 * pair : pair];
  Dual& b = head[interleaved ? 2 * pair + 1 : pair + size / 2];
  const Dual first = a * std::cos(angle) - b * std::sin(angle);
  b = amplitude * (a * std::sin(angle) + b * std::cos(angle));
  a = amplitude * first;
}

Row evaluate(const Query& q, const std::string& name, const std::string& part, int size, double x) {
  const auto own = [&](const std::string& leaf, int count, int row = 0) {
    return q.own(q.parameter(name + "." + part + "." + leaf)[row], count);
  };
  Row f(size);
  if (name == "general") {
    const auto hidden = static_cast<int>(q.parameter(name + "." + part + ".output.weight").size());
    f = own("output.bias", size);
    for (int u = 0; u < hidden; ++u) {
      const Dual unit = tanh(own("slope", hidden)[u] * (std::log1p(x) - own("centre", hidden)[u]));
      const Row weights = own("output.weight", size, u);
      for (int c = 0; c < size; ++c) f[c] += unit * weights[c];
    }
  } else if (name == "decay") {
    f = own("rate", size);
    for (Dual& channel : f) channel = exp(-softplus(channel) * x);
  } else {
    const Table p{own("a0", size), own("a1", size), own("b1", size), own("b2", size)};
    for (int c = 0; c < size; ++c)
      f[c] = (p[0][c] + p[1][c] * x) / (1 + softplus(p[2][c]) * x + softplus(p[3][c]) * x * x);
  }
  return f;
}

}  // namespace

Formula learned() {
  return {.input = [](const Setup& setup, Row& x, int position) {
    for (std::size_t c = 0; c < x.size(); ++c) x[c] += setup.parameters.at("learned.table").at(position)[c];
  }};
}

Formula sinusoidal() {
  return {.input = [](const Setup&, Row& x, int position) {
    for (int c = 0; c < std::ssize(x); ++c) {
      const double angle = position / std::pow(10000, (c - c % 2) / static_cast<double>(x.size()));
      x[c] += c % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  }};
}

Formula relative(int positions, bool with_values) {
  const auto entry = [=](const Query& q, const std::string& name, int key) {
    const Table& table = q.parameter(name);
    const Offset o = offset(q, key);
    const auto clipped = [&](int n) {
      return std::clamp(n, 1 - positions, positions - 1) + (q.setup.causal ? 0 : positions - 1);
    };
    const int row = clipped(o.cols) + (q.setup.grid_cols > 0 ? clipped(o.rows) * (2 * positions - 1) : 0);
    return q.own(o.class_token ? table.back() : table.at(row), q.setup.head_size);
  };
  Formula formula = pairwise(
      [=](const Query& q, int j) { return q.setup.scale * dot(q.q, entry(q, "relative.table", j)); });
  if (with_values) formula.value = [=](const Query& q, int j) { return entry(q, "relative.value_table", j); };
  return formula;
}

Formula cope(Gates gates, bool scaled) {
  return running(gate("cope", gates), true, [=](const Query& q, Dual p) {
    const Table& table = q.parameter("cope.table");
    const auto z = [&](int n) {
      return (scaled ? q.setup.scale : 1) * dot(q.q, q.own(table.at(n), q.setup.head_size));
    };
    const int last = static_cast<int>(table.size()) - 1;
    if (p.value >= last) return z(last);
    const auto n = static_cast<int>(p.value);
    return (p - n) * z(n + 1) + (1 - (p - n)) * z(n);
  });
}

Formula two_way_cope(Gates gates) {
  return {.scores = [=](const Query& q) {
    const Table& table = q.parameter("cope.table");
    const int last = static_cast<int>(table.size()) - 1;
    const auto z = [&](int n) { return q.setup.scale * dot(q.q, q.own(table.at(n), q.setup.head_size)); };
    Row open(q.content.size());
    for (const int k : q.seen) open[k] = gate("cope", gates)(q, k);
    Row row(open.size());
    for (const int j : q.seen) {
      Dual p = last / 2.0;
      for (const int k : q.seen)
        p += j <= k && k <= q.position ? open[k] : q.position < k && k <= j ? -open[k] : 0;
      const int n = std::clamp(static_cast<int>(p.value), 0, last);
      row[j] = p.value <= 0 || n == last ? z(n) : (p - n) * z(n + 1) + (1 - (p - n)) * z(n);
    }
    return row;
  }};
}

Formula dape(bool with_kerple) {
  return pairwise([=](const Query& q, int j) {
    const Setup& s = q.setup;
    const Row queries = affine(s, "query", q.input);
    const Row keys = affine(s, "key", q.key_inputs[j]);
    Row both(2 * static_cast<std::size_t>(s.heads));
    for (int h = 0; h < s.heads; ++h) {
      const Query other{s, h, q.position, {}, q.key_inputs, q.values, {}, q.keys, q.input};
      const double x = offset(q, j).distance();
      both[h] = s.scale * dot(part(queries, h, s.head_size), part(keys, other.key_head(), s.head_size));
      both[s.heads + h] =
          with_kerple ? -softplus(other.own("dape.gain")) * log(1 + softplus(other.own("dape.shape")) * x)
                      : -slope(other) * x;
    }
    Row hidden = affine(s, "dape.hidden", both);
    for (Dual& unit : hidden) unit = max(unit, 0.01 * unit);
    return both[s.heads + q.head] + affine(s, "dape.output", hidden)[q.head];
  });
}

Formula cope_slope(Gates gates) {
  return running(gate("cope_slope", gates), true, [](const Query& q, Dual p) { return -slope(q) * p; });
}

Formula forgetting() {
  const auto step = [](const Query& q, int k) {
    return log(sigmoid(q.own(affine(q.setup, "forgetting", q.key_inputs[k]), 1)[0]));
  };
  return running(step, false, [](const Query&, Dual sum) { return sum; });
}

Formula alibi() {
  return pairwise([](const Query& q, int j) {
    return offset(q, j).class_token ? 0 : -slope(q) * offset(q, j).distance();
  });
}

Formula t5(int buckets, int max_distance) {
  return pairwise([=](const Query& q, int j) {
    const int count = q.setup.causal ? buckets : buckets / 2;
    const int exact = count / 2;
    const int n = std::abs(q.position - j);
    int bucket = std::min(n, exact);
    // Bucket exact + b begins at the distance exact (max / exact)^(b / (count - exact)).
    while (bucket >= exact && bucket + 1 < count &&
           n + 1e-6 >= exact * std::pow(1.0 * max_distance / exact, (bucket + 1.0 - exact) / (count - exact)))
      ++bucket;
    return q.own("t5.table", bucket + (j > q.position ? count : 0));
  });
}

Formula kerple(bool power) {
  return pairwise([=](const Query& q, int j) -> Dual {
    const double x = offset(q, j).distance();
    if (x == 0 || offset(q, j).class_token) return 0;
    const Dual shape = q.own("kerple.shape");
    return -softplus(q.own("kerple.gain")) *
           (power ? exp(2 * sigmoid(shape) * std::log(x)) : log(1 + softplus(shape) * x));
  });
}

Formula fire(double threshold) {
  return pairwise([=](const Query& q, int j) {
    const auto psi = [&](Dual x) { return log(abs(q.own("fire.c") * x) + 1); };
    Row hidden =
        affine(q.setup, "fire.hidden",
               {psi(q.position - j) / psi(max(q.position, abs(threshold * q.own("fire.threshold_factor"))))});
    for (Dual& unit : hidden) unit = max(0, unit);
    return q.own(affine(q.setup, "fire.output", hidden), 1)[0];
  });
}

Formula rope(bool interleaved, int size, const std::function<double(double, double)>& frequency,
             double amplitude) {
  return {.rotate = [=](const Setup& setup, Row& head, int position) {
    const int r = size == 0 ? setup.head_size : size;
    for (int k = 0; k < r / 2; ++k) turn(head, interleaved, r, k, position * frequency(k, r), amplitude);
  }};
}

Formula axial_rope(bool interleaved) {
  return {.rotate = [=](const Setup& setup, Row& head, int position) {
    const int patch = position - (setup.class_token ? 1 : 0);
    const int d = setup.head_size;
    const int row = patch / setup.grid_cols;
    for (int k = 0; patch >= 0 && k < d / 4; ++k) {
      turn(head, interleaved, d, k, patch % setup.grid_cols * std::pow(100, -4.0 * k / d), 1);
      turn(head, interleaved, d, d / 4 + k, row * std::pow(100, -4.0 * k / d), 1);
    }
  }};
}

Formula of_distance(const std::string& name, bool vector, double limit) {
  const auto f = [=](const Query& q, const std::string& part, int key) {
    const int size = vector ? q.setup.head_size : 1;
    const Offset o = offset(q, key);
    if (o.class_token) return q.own(q.parameter(name + "." + part + ".class_row")[0], size);
    return evaluate(q, name, part, size, limit > 0 ? std::min(limit, o.distance()) : o.distance());
  };
  if (!vector)
    return pairwise(
        [=](const Query& q, int j) { return softplus(q.own(name + ".gain")) * f(q, "key", j)[0]; });
  Formula formula = pairwise([=](const Query& q, int j) { return q.setup.scale * dot(q.q, f(q, "key", j)); });
  formula.value = [=](const Query& q, int j) { return f(q, "value", j); };
  return formula;
}

}  // namespace oracle
