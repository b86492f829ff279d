// kernel.hpp across types, padding, windows, grouped keys and few queries, against a plain loop.
#include <sys/mman.h>

#include "support/kernel_case.hpp"

namespace kernel_corners_test {

using namespace attnpos;
using namespace attnpos::testing;
using kernel::Type;

/// It has every kind of input, and its sum passes over what an earlier rule hides.
struct Mixture {
  static auto step(auto pair, auto /*rate*/, auto /*of_query*/, auto of_key, auto product, auto /*z*/,
                   auto /*bias*/) {
    return sigmoid(pair.content + of_key + product);
  }
  static auto score(auto pair, auto sum, auto rate, auto of_query, auto /*of_key*/, auto /*product*/, auto z,
                    auto bias) {
    return pair.score + z(sum) + rate * sin(of_query * pair.distance / 64) + bias(pair.offset + 3);
  }
};
struct NotTheThird {
  static auto score(auto pair) { return hide(pair.offset == 3, pair.score / 2); }
};

struct Corner {
  Index batch, heads, key_heads, queries, keys, size, window;
  bool causal, masks_queries, rules, sink, shared_keys, overwrite;
  int threads;
  std::vector<int> lengths;
  std::vector<char> real;
  std::vector<double> query_positions, key_positions;

  explicit Corner(Index seed) {
    Random random(seed);
    const auto one_of = [&](std::vector<Index> all) { return all[random.below(std::ssize(all))]; };
    keys = one_of({1, 9, 40, 131, 300, 1100});
    queries = one_of({1, 1, 3, 16, 33, keys, keys});
    const bool large = queries * keys > 20000;
    batch = large ? 1 : one_of({1, 3});
    key_heads = one_of({1, 2});
    heads = key_heads * (large ? one_of({1, 2}) : one_of({1, 3, 5}));
    size = one_of({5, 16, 18, 48});
    window = queries > 1000 ? one_of({2, 45}) : one_of({0, 0, 2, 45});
    causal = random.below(3) > 0;
    masks_queries = random.below(2) > 0;
    rules = random.below(2) > 0;
    sink = random.below(3) == 0;
    shared_keys = random.below(4) == 0;
    overwrite = random.below(2) > 0;
    threads = static_cast<int>(one_of({1, 2, 3}));
    const bool has_lengths = random.below(3) == 0;
    const Index padding = random.below(4);  // none, before, after, or holes
    for (Index b = 0; b < batch; ++b) {
      if (has_lengths) lengths.push_back(static_cast<int>(random.below(keys + 1)));
      const Index edge = random.below(keys + 1);
      for (Index j = 0; padding > 0 && j < keys; ++j)
        real.push_back(static_cast<char>(padding == 1   ? j >= edge
                                         : padding == 2 ? j < edge
                                                        : random.below(4) > 0));
    }
    for (Index n = 0; n < batch * queries; ++n)
      query_positions.push_back(1e9 + static_cast<double>(random.below(50)));
    for (Index n = 0; n < batch * keys; ++n)
      key_positions.push_back(1e9 + static_cast<double>(random.below(50)));
  }

  template <class Backend>
  void start(KernelCase<Backend>& c) const {
    auto& problem = c.problem;
    c.gradients.overwrite = overwrite;
    std::tie(problem.queries, c.gradients.queries) = c.input({batch, heads, queries, size});
    std::tie(problem.keys, c.gradients.keys) = c.input({shared_keys ? 1 : batch, key_heads, keys, size});
    std::tie(problem.values, c.gradients.values) = c.input({batch, key_heads, keys, size});
    const auto [logits, of_logits] = c.input({1, heads, 1, 1});
    if (sink) std::tie(problem.sink, c.gradients.sink) = std::pair{logits, of_logits};
    problem.causal = causal;
    problem.window = window;
    problem.masks_queries = masks_queries;
    if (!lengths.empty()) problem.key_lengths = lengths;
    if (!real.empty()) problem.key_mask = {reinterpret_cast<const bool*>(real.data()), std::ssize(real)};
    c.context.threads = threads;
    if (!rules) return;
    problem.query_positions = query_positions;
    problem.key_positions = key_positions;
    std::vector<kernel::View> x;
    c.gradients.terms.resize(2);
    const std::vector<kernel::Axes> shapes{
        {1, heads, 1, 1},    {batch, 1, queries, 1},     {batch, heads, keys, 1}, {batch, heads, queries, 3},
        {batch, 1, keys, 3}, {batch, heads, queries, 4}, {1, key_heads, 20, 4},   {1, heads, 1, 30}};
    for (const kernel::Axes& shape : shapes) {
      const auto [view, gradient] = c.input(shape, 1.0 / 64);
      x.push_back(view);
      c.gradients.terms[1].push_back(gradient);
    }
    problem.terms = {kernel::score_rule(NotTheThird{}),
                     kernel::score_rule(Mixture{}, kernel::per_head(x[0]), kernel::per_query(x[1]),
                                        kernel::per_key(x[2]), kernel::pair_product(x[3], x[4]),
                                        kernel::query_curve(x[5], x[6]), kernel::head_curve(x[7]))};
  }

  Matrix by_hand(const std::vector<Matrix>& in) const {
    Matrix output = Matrix::Zero(batch * heads * queries, size);
    for (Index row = 0; row < output.rows(); ++row) output.row(row) = one_query(in, row);
    return output;
  }

 private:
  static double curve(const Eigen::VectorXd& rows, double p) {
    p = std::clamp(p, 0.0, static_cast<double>(rows.size() - 1));
    return std::lerp(rows(static_cast<Index>(p)), rows(static_cast<Index>(std::ceil(p))), p - std::floor(p));
  }

  Eigen::RowVectorXd one_query(const std::vector<Matrix>& in, Index row) const {
    const Index i = row % queries, h = row / queries % heads, b = row / queries / heads,
                g = h * key_heads / heads;
    const Index length = lengths.empty() ? keys : lengths[b], slot = length - queries + i;
    Eigen::RowVectorXd sum = Eigen::RowVectorXd::Zero(size);
    if (masks_queries && !real.empty() && slot >= 0 && real[b * keys + slot] == 0) return sum;
    Indices slots;
    Index place = std::min<Index>(slot, -1);
    for (Index j = 0; j < length; ++j) {
      if (!real.empty() && real[b * keys + j] == 0) continue;
      if (j <= slot) place = std::ssize(slots);
      slots.push_back(j);
    }
    const Eigen::VectorXd z =
        rules ? Eigen::VectorXd(in[10].middleRows(20 * g, 20) * in[9].row(row).transpose())
              : Eigen::VectorXd();
    double total = sink ? std::exp(in[3](h)) : 0;
    for (const Index direction : {-1, 1}) {
      double count = 0;
      for (Index n = direction < 0 ? place : std::max<Index>(place + 1, 0); n >= 0 && n < std::ssize(slots);
           n += direction) {
        const Index j = slots[n], offset = place - n;
        if ((causal && offset < 0) || (window > 0 && std::abs(offset) >= window)) break;
        if (rules && offset == 3) continue;
        double score = in[0].row(row).dot(in[1].row(((shared_keys ? 0 : b) * key_heads + g) * keys + j)) /
                       std::sqrt(size);
        if (rules) {
          count += 1 / (1 + std::exp(-score - in[6]((b * heads + h) * keys + j) -
                                     in[7].row(row).dot(in[8].row(b * keys + j))));
          const double distance = query_positions[b * queries + i] - key_positions[b * keys + j];
          score = score / 2 + curve(z, count) + in[4](h) * std::sin(in[5](b * queries + i) * distance / 64) +
                  curve(in[11].row(h).transpose(), static_cast<double>(offset + 3));
        }
        total += std::exp(score);
        sum += std::exp(score) * in[2].row((b * key_heads + g) * keys + j);
      }
    }
    return total > 0 ? Eigen::RowVectorXd(sum / total) : sum;
  }
};

double difference(const Matrix& found, const Matrix& wanted) {
  return (found - wanted).norm() / (wanted.norm() + 1);
}

/// Keys of which only some may be touched.
template <class T>
struct GuardedCache {
  static constexpr Index tokens = 1 << 16, size = 64, page_tokens = 1024;
  static constexpr std::size_t bytes = tokens * size * sizeof(T);
  T* const data = static_cast<T*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

  GuardedCache(Index first, Index count) {
    BOOST_REQUIRE(mprotect(data + first * size, count * size * sizeof(T), PROT_READ | PROT_WRITE) == 0);
    std::fill_n(data + first * size, count * size, T(0.5F));
  }
  GuardedCache(const GuardedCache&) = delete;
  GuardedCache& operator=(const GuardedCache&) = delete;
  ~GuardedCache() { munmap(data, bytes); }
};

template <class T>
void read_only_what_is_in_reach(Index queries, bool holes) {
  using Cache = GuardedCache<T>;
  constexpr Index first = 3 * Cache::page_tokens, end = 4 * Cache::page_tokens;
  const Cache cache(first, end - first);
  const kernel::View keys(cache.data, {1, 1, Cache::tokens, Cache::size});
  const kernel::Axes shape{1, 2, queries, Cache::size};
  std::vector<T> q(2 * queries * Cache::size, T(1.0F)), y(q.size());
  std::vector<char> real(Cache::tokens, 1);
  real[first + 100] = real[5] = 0;
  const std::vector<Index> lengths{end};
  kernel::Problem problem{.queries = {q.data(), shape},
                          .keys = keys,
                          .values = keys,
                          .window = end - first - queries + (holes ? 0 : 1),
                          .key_lengths = lengths};
  if (holes) problem.key_mask = {reinterpret_cast<const bool*>(real.data()), Cache::tokens};
  std::vector<std::byte> scratch(kernel::plan(problem).scratch);
  kernel::forward(problem, {y.data(), shape}, {}, {scratch});
  for (const T& x : y) BOOST_REQUIRE(std::abs(static_cast<float>(x) - 0.5F) < 1e-5F);
  std::vector<T> dq(q.size());
  kernel::backward(problem, {y.data(), shape}, problem.queries, {}, {.queries = {dq.data(), shape}},
                   {scratch});
}

BOOST_AUTO_TEST_SUITE(kernel_corners)

BOOST_AUTO_TEST_CASE(drawn_problems_match_a_plain_loop_and_its_slopes_in_every_type) {
  for (Index seed = 0; seed < 90; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Corner corner(seed);
    KernelCase<Cpu<double>> exact;
    corner.start(exact);
    const std::vector<Matrix> wanted = exact.run();
    BOOST_TEST(difference(wanted[0], corner.by_hand(exact.inputs)) < 1e-11);

    Random random(seed);
    std::vector<Matrix> above = exact.inputs, below = exact.inputs;
    double slope = 0;
    for (std::size_t n = 0; n < above.size(); ++n) {
      if (n == 3 && !corner.sink) continue;
      const Matrix move = noise(above[n].rows(), above[n].cols(), random);
      above[n] += 1e-8 * move;
      below[n] -= 1e-8 * move;
      slope += wanted[n + 1].cwiseProduct(move).sum();
    }
    const double rise = (corner.by_hand(above) - corner.by_hand(below)).cwiseProduct(exact.direction).sum();
    BOOST_TEST(std::abs(rise / 2e-8 - slope) < 1e-4 * (1 + std::abs(slope)));

    for (const auto& [type, tolerance] :
         {std::pair{Type::float32, 1e-3}, {Type::float16, 1.5e-3}, {Type::bfloat16, 8e-3}}) {
      KernelCase<Cpu<float>> narrow;
      narrow.type = type;
      corner.start(narrow);
      const std::vector<Matrix> found = narrow.run();
      for (std::size_t n = 0; n < found.size(); ++n)
        BOOST_TEST(difference(found[n], wanted[n]) < tolerance,
                   "result " << n << " of type " << static_cast<int>(type) << " is off by "
                             << difference(found[n], wanted[n]));
    }
  }
}

BOOST_AUTO_TEST_CASE(nothing_beyond_the_lengths_or_before_the_window_is_read) {
  for (const Index queries : {1, 7, 200}) {
    for (const bool holes : {false, true}) {
      read_only_what_is_in_reach<float>(queries, holes);
      read_only_what_is_in_reach<kernel::BFloat16>(queries, holes);
      read_only_what_is_in_reach<kernel::Float16>(queries, holes);
    }
  }
}

BOOST_AUTO_TEST_CASE(the_scratch_follows_the_window_and_holds_no_copy_of_a_cache) {
  const float nothing = 0;  // a plan reads no number
  const auto scratch = [&](Type type, Index queries, Index keys, Index window, kernel::Pass last) {
    const auto view = [&](Index tokens) {
      return kernel::View(&nothing, type, {1, 1, tokens, 16}, {0, 0, 16, 1});
    };
    return kernel::plan(
               kernel::Problem{
                   .queries = view(queries), .keys = view(keys), .values = view(keys), .window = window},
               {.threads = 4}, last)
        .scratch;
  };
  for (const Type type : {Type::float32, Type::bfloat16, Type::float16}) {
    BOOST_TEST(scratch(type, 262144, 262144, 64, kernel::Pass::backward) < 262144U * 16 * 2);
    BOOST_TEST(scratch(type, 1, 1000000, 0, kernel::Pass::forward) ==
               scratch(type, 1, 1000, 0, kernel::Pass::forward));
    BOOST_TEST(scratch(type, 40, 100000, 0, kernel::Pass::forward) <
               scratch(Type::float32, 40, 100000, 0, kernel::Pass::forward) + 100000);
  }
}

BOOST_AUTO_TEST_CASE(overwritten_gradients_may_share_their_memory_under_a_window) {
  Random random(1);
  const kernel::Axes shape{1, 1, 3000, 8};
  const Matrix x = noise(8, 3000, random);
  const kernel::View view(x.data(), shape);
  const std::vector<int> lengths{2300};
  const kernel::ProblemOn<Cpu<double>> problem{
      .queries = view, .keys = view, .values = view, .window = 9, .key_lengths = lengths};
  std::vector<std::byte> scratch(kernel::plan(problem).scratch);
  Matrix y(8, 3000), together = noise(8, 3000, random), apart = Matrix::Zero(8, 9000);
  kernel::forward(problem, {y.data(), shape}, {}, {scratch});
  const kernel::MutableView all(together.data(), shape);
  kernel::backward(problem, {y.data(), shape}, view, {},
                   {.queries = all, .keys = all, .values = all, .overwrite = true}, {scratch});
  kernel::backward(problem, {y.data(), shape}, view, {},
                   {{apart.data(), shape}, {&apart(0, 3000), shape}, {&apart(0, 6000), shape}}, {scratch});
  BOOST_TEST(relative_error(together, apart.leftCols(3000) + apart.middleCols(3000, 3000) +
                                          apart.rightCols(3000)) < 1e-13);
}

BOOST_AUTO_TEST_CASE(gradients_that_overlap_with_a_shift_give_their_sum) {
  Random random(1);
  const kernel::Axes shape{2, 2, 100, 8};
  const Matrix x = noise(8, 400, random);
  const kernel::View view(x.data(), shape);
  const kernel::ProblemOn<Cpu<double>> problem{.queries = view, .keys = view, .values = view};
  std::vector<std::byte> scratch(kernel::plan(problem).scratch);
  Matrix y(8, 400), apart = Matrix::Zero(8, 800);
  kernel::forward(problem, {y.data(), shape}, {}, {scratch});
  kernel::backward(problem, {y.data(), shape}, view, {},
                   {.keys = {apart.data(), shape}, .values = {&apart(0, 400), shape}}, {scratch});
  for (const Index shift : {3, 100}) {
    Matrix together = noise(8, 400 + shift, random), wanted = Matrix::Zero(8, 400 + shift);
    kernel::backward(
        problem, {y.data(), shape}, view, {},
        {.keys = {together.data(), shape}, .values = {&together(0, shift), shape}, .overwrite = true},
        {scratch});
    wanted.leftCols(400) += apart.leftCols(400);
    wanted.rightCols(400) += apart.rightCols(400);
    BOOST_TEST(relative_error(together, wanted) < 1e-13);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace kernel_corners_test
