// The encodings that replace the content score, the scores or the softmax.
#include <algorithm>
#include <numbers>

#include "support/formulas.hpp"

namespace oracle {
namespace {

/// Of (q_a, q_b) and (k_a, k_b), after q has turned by `angle` more than k.
Dual turned_product(const Query& q, int key, int a, int b, Dual angle) {
  const Row& k = q.keys[key];
  return q.setup.scale *
         ((q.q[a] * k[a] + q.q[b] * k[b]) * cos(angle) + (q.q[a] * k[b] - q.q[b] * k[a]) * sin(angle));
}

/// This key head's `size` channels of the convolution at token t.
Row convolved(const Query& q, const std::string& name, int t, int size) {
  const Table& taps = q.parameter(name + ".taps");
  Row y(taps[0].size());
  for (int back = 0; back < std::ssize(taps) && back <= t; ++back) {
    const Row x = affine(q.setup, name + ".up", affine(q.setup, name + ".down", q.key_inputs[t - back]));
    for (std::size_t c = 0; c < y.size(); ++c) y[c] += taps[back][c] * x[c];
  }
  return part(y, q.key_head(), size);
}

Dual mean_square(const Row& x) { return dot(x, x) / static_cast<double>(x.size()); }

/// In place of the content scores, which these replace all at once.
Formula instead_of_content(const std::function<Scores(const Query&)>& replacement) {
  return {.scores = [=](const Query& q) {
    Row change(q.content.size());
    for (const auto& [j, score] : replacement(q)) change[j] = score - q.content[j];
    return change;
  }};
}

}  // namespace

Formula soft_cap(double cap) {
  return {.rescore = [=](const Query&, Scores& scores) {
    for (auto& [j, score] : scores) score = cap * tanh(score / cap);
  }};
}

Formula sink() {
  return {.weights = [](const Query& q, const Scores& scores) {
    Dual total = exp(q.own("sink.logits"));
    for (const auto& [j, score] : scores) total += exp(score);
    Row weights(q.content.size());
    for (const auto& [j, score] : scores) weights[j] = exp(score) / total;
    return weights;
  }};
}

Formula stick_breaking(bool remainder) {
  return {.weights = [=](const Query& q, const Scores& scores) {
    Row weights(q.content.size());
    Dual left = 1;
    for (auto pair = scores.rbegin(); pair != scores.rend(); ++pair) {
      if (pair->first == q.position) continue;
      weights[pair->first] = left * sigmoid(pair->second);
      left = left * sigmoid(-pair->second);
    }
    if (remainder) weights.at(q.position) = left;
    return weights;
  }};
}

Formula threshold() {
  return {.content =
              [](const Query& q, int j) {
                return q.content[j] / sqrt((mean_square(q.q) + 1e-5) * (mean_square(q.keys[j]) + 1e-5));
              },
          .rescore =
              [](const Query& q, Scores& scores) {
                std::erase_if(scores, [&](const auto& pair) { return q.content[pair.first].value <= 0; });
                const Dual decay =
                    sigmoid(affine(q.setup, "threshold.decay", q.key_inputs.at(q.position))[q.head]);
                auto kept = static_cast<double>(scores.size());
                for (auto& [j, score] : scores) score += kept-- * log(decay);
              }};
}

// The reflections move the keys here, one token at a time.
Formula path() {
  return instead_of_content([](const Query& q) {
    std::map<int, Row> keys;
    for (const int t : q.seen) {
      Row u = convolved(q, "path", t, q.setup.head_size);
      for (Dual& x : u) x = x * sigmoid(x);
      const Dual b = 2 * sigmoid(affine(q.setup, "path.strength", q.key_inputs[t])[q.key_head()]);
      const Dual strength = b / (dot(u, u) + 1e-8 * q.setup.head_size);
      for (auto& [j, k] : keys) {
        const Dual along = strength * dot(u, k);
        for (std::size_t c = 0; c < k.size(); ++c) k[c] += -along * u[c];
      }
      keys[t] = q.keys[t];
    }
    Scores scores;
    for (const auto& [j, k] : keys) scores[j] = q.setup.scale * dot(q.q, k);
    return scores;
  });
}

Formula xpos(double scale_base) {
  return {.content = [=](const Query& q, int j) {
    const double d = q.setup.head_size;
    Dual score;
    for (int c = 0; c < q.setup.head_size; c += 2)
      score += std::pow((c / d + 0.4) / 1.4, (q.position - j) / scale_base) *
               turned_product(q, j, c, c + 1, (q.position - j) * std::pow(10000, -c / d));
    return score;
  }};
}

Formula pope() {
  return {.content = [](const Query& q, int j) {
    Dual score;
    for (int c = 0; c < q.setup.head_size; ++c) {
      const Dual phase = max(-max(-q.parameter("pope.phase")[q.head][c], 0), -2 * std::numbers::pi);
      score += softplus(q.q[c]) * softplus(q.keys[j][c]) *
               cos((j - q.position) * std::pow(10000, -1.0 * c / q.setup.head_size) + phase);
    }
    return q.setup.scale * score;
  }};
}

Formula rope_mixed() {
  return {.content = [](const Query& q, int j) {
    const Setup& s = q.setup;
    const auto patch = [&](int token) { return s.class_token && token > 0 ? token - 1 : token; };
    const int cols = patch(q.position) % s.grid_cols - patch(j) % s.grid_cols;
    const int rows = patch(q.position) / s.grid_cols - patch(j) / s.grid_cols;
    const Row fx = part(q.parameter("rope_mixed.frequencies")[0], q.key_head(), s.head_size / 2);
    const Row fy = part(q.parameter("rope_mixed.frequencies")[0], s.kv_heads + q.key_head(), s.head_size / 2);
    Dual score;
    for (int c = 0; c < s.head_size / 2; ++c)
      score += turned_product(q, j, 2 * c, 2 * c + 1, fx[c] * cols + fy[c] * rows);
    return score;
  }};
}

Formula selective_rope() {
  return instead_of_content([](const Query& q) {
    const int pairs = q.setup.head_size / 2;
    Row between(pairs);
    Scores scores;
    for (auto j = q.seen.rbegin(); j != q.seen.rend(); ++j) {
      const Row f = convolved(q, "selective_rope", *j, pairs);
      for (int c = 0; c < pairs; ++c) {
        scores[*j] += turned_product(q, *j, c, c + pairs, between[c] * std::pow(500'000, -1.0 * c / pairs));
        between[c] += f[c];
      }
    }
    return scores;
  });
}

Formula scalable_softmax() {
  return {.content = [](const Query& q, int j) {
    return q.own("scalable_softmax.c") * std::log(q.seen.size()) * q.content[j];
  }};
}

Formula transformer_xl() {
  return {.content = [](const Query& q, int j) {
    const int d = q.setup.head_size;
    const Table& w = q.parameter("transformer_xl.projection");
    const Row u = q.own(q.parameter("transformer_xl.content_bias")[0], d);
    const Row v = q.own(q.parameter("transformer_xl.position_bias")[0], d);
    const int half = static_cast<int>(w.size()) / 2;
    Dual score = dot(q.q, q.keys[j]) + dot(u, q.keys[j]);
    for (int n = 0; n < 2 * half; ++n) {
      const double angle = (q.position - j) / std::pow(10000, 1.0 * (n % half) / half);
      score += (n < half ? std::sin(angle) : std::cos(angle)) *
               (dot(q.q, q.own(w[n], d)) + dot(v, q.own(w[n], d)));
    }
    return q.setup.scale * score;
  }};
}

Formula deberta(int buckets, int max_distance) {
  return {.content = [=](const Query& q, int j) {
    const int m = buckets / 2;
    const int distance = std::abs(q.position - j);
    int bucket = std::min(distance, m);
    // Bucket m + b ends at the distance m ((max - 1) / m)^(b / (m - 1)).
    while (bucket >= m && distance > 1e-6 + m * std::pow((max_distance - 1.0) / m, (bucket - m) / (m - 1.0)))
      ++bucket;
    const int n = std::clamp(buckets + (j > q.position ? -bucket : bucket), 0, 2 * buckets - 1);
    const auto row = [&](const char* table) { return q.own(q.parameter(table)[n], q.setup.head_size); };
    return q.setup.scale *
           (dot(q.q, q.keys[j]) + dot(q.q, row("deberta.key_table")) +
            dot(q.keys[j], row("deberta.query_table"))) /
           std::sqrt(3);
  }};
}

}  // namespace oracle
