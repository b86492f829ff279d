// The kernel alone, on std::vector: trains a CoPE table, then decodes a padded batch from a cache of its own.
#include <attnpos/kernel.hpp>
#include <cstdio>
#include <random>
#include <vector>

namespace kernel = attnpos::kernel;
using Numbers = std::vector<float>;

constexpr attnpos::Index batch = 3, heads = 2, tokens = 48, size = 16, rows = 8;

struct Cope {
  static auto step(auto pair, auto /*z*/) { return sigmoid(pair.content); }
  static auto score(auto pair, auto sum, auto z) { return pair.score + z(sum); }
};

int main() try {
  const kernel::Axes shape{batch, heads, tokens, size}, table_shape{1, 1, rows, size};
  std::mt19937 bits(1);  // NOLINT(bugprone-random-generator-seed): the same in every run
  const auto noise = [&](std::size_t count) {
    Numbers numbers(count);
    for (float& x : numbers) x = std::normal_distribution<float>()(bits);
    return numbers;
  };
  const Numbers q = noise(batch * heads * tokens * size), k = noise(q.size()), v = noise(q.size());
  Numbers table = noise(rows * size), wanted(q.size()), y(q.size()), dy(q.size());
  const auto problem_of = [&](const kernel::View& queries) {
    return kernel::Problem{.queries = queries,
                           .keys = {k.data(), shape},
                           .values = {v.data(), shape},
                           .causal = true,
                           .terms = {kernel::score_rule(
                               Cope{}, kernel::query_curve(queries, {table.data(), table_shape}, 0.25))}};
  };

  // Training: find a table again from the outputs that it gave.
  const kernel::Problem problem = problem_of({q.data(), shape});
  const kernel::Sizes bytes = kernel::plan(problem);
  std::vector<std::byte> saved(bytes.saved), scratch(bytes.scratch);
  kernel::forward(problem, {wanted.data(), shape}, {}, {scratch});
  table.assign(table.size(), 0);
  double first_loss = 0, loss = 0;
  for (int step = 0; step < 200; ++step) {
    kernel::forward(problem, {y.data(), shape}, saved, {scratch});
    loss = 0;
    for (std::size_t n = 0; n < y.size(); ++n) loss += (dy[n] = y[n] - wanted[n]) * (y[n] - wanted[n]) / 2;
    Numbers gradient(table.size());
    kernel::backward(problem, {y.data(), shape}, {dy.data(), shape}, saved,
                     {.terms = {{{}, {gradient.data(), table_shape}}}}, {scratch});
    for (std::size_t n = 0; n < table.size(); ++n) table[n] -= 0.1F * gradient[n];
    if (step == 0) first_loss = loss;
  }
  kernel::forward(problem, {y.data(), shape}, {}, {scratch});

  // Decoding: k and v are a cache with room for 48 tokens, of which the sequences hold 5, 21 and 37. Strides
  // pick each one's last query.
  const std::vector<int> lengths{5, 21, 37};
  const kernel::Axes one{batch, heads, 1, size},
      strides{(heads * tokens + 16) * size, tokens * size, size, 1};
  kernel::Problem decoding = problem_of({&q[4 * size], one, strides});
  decoding.key_lengths = lengths;
  scratch.resize(kernel::plan(decoding).scratch);
  Numbers decoded(batch * heads * size);
  kernel::forward(decoding, {decoded.data(), one}, {}, {scratch});
  double error = 0;
  for (attnpos::Index n = 0; n < std::ssize(decoded); ++n)
    error += std::abs(decoded[n] - y[(n / size * tokens + lengths[n / size / heads] - 1) * size + n % size]);

  std::printf("the loss fell from %.3g to %.3g; decoding differs from the whole sequences by %.1g\n",
              first_loss, loss, error);
  return loss < first_loss / 100 && error < 1e-4 ? 0 : 1;
} catch (const attnpos::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
