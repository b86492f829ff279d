// Rules whose far keys are void, against no encoding, through kernel.hpp. skipping.py has the same cases.
#include <fmt/format.h>

#include <string>

#include "attnpos/attnpos.hpp"
#include "timing.hpp"

using namespace attnpos;
using namespace attnpos::benchmarks;

namespace {

constexpr Index heads = 8, size = 64;

struct SameDocument {
  static auto score(auto pair, auto of_query, auto of_key) { return hide(of_query != of_key, pair.score); }
};
struct WindowWithSinks {
  static auto score(auto pair, auto key) { return hide(pair.offset >= 256 && key >= 4, pair.score); }
};

std::vector<float> numbers(Index count, const std::function<double(Index)>& number) {
  std::vector<float> all(static_cast<std::size_t>(count));
  for (Index n = 0; n < count; ++n) all[n] = static_cast<float>(number(n));
  return all;
}

/// With as many queries as keys, it runs both passes.
class Race {
 public:
  Race(Index queries, Index keys) : queries_{1, heads, queries, size}, keys_{1, heads, keys, size} {
    const auto normal = [&](Index) { return random_.normal(); };
    q_ = y_ = dq_ = numbers(heads * queries * size, normal);
    k_ = dk_ = numbers(heads * keys * size, normal);
    v_ = dv_ = numbers(heads * keys * size, normal);
    slopes_ = numbers(heads, [](Index head) { return -alibi_slope(head, heads); });
    // As a Forgetting layer of width 512 starts.
    gates_ = numbers(heads * keys, [&](Index n) {
      const Index head = n / keys;
      return -std::log1p(
          std::exp(-1 - 4 * static_cast<double>(head) / (heads - 1) - 0.45 * random_.normal()));
    });
    slots_ = numbers(keys, [](Index n) { return static_cast<double>(n); });
    documents_ = numbers(
        keys, [&](Index n) { return std::floor(32.0 * static_cast<double>(n) / static_cast<double>(keys)); });
  }

  void print(const std::vector<std::string>& names, int rounds, int calls_per_turn) {
    std::vector<Action> contestants;
    std::vector<kernel::TileCount> tiles(names.size());
    for (std::size_t n = 0; n < names.size(); ++n)
      contestants.emplace_back([&, n] { run(names[n], tiles[n]); });
    const std::vector<double> times = median_milliseconds(contestants, rounds, calls_per_turn);
    fmt::print("{:<34}{:>10}{:>10}{:>10}\n", fmt::format("1 x 8 x {}:{} x 64", queries_.tokens, keys_.tokens),
               "ms", "of first", "of tiles");
    for (std::size_t n = 0; n < names.size(); ++n)
      fmt::print("  {:<32}{:>10.3f}{:>10.3f}{:>10.3f}\n", names[n], times[n], times[n] / times[0],
                 static_cast<double>(tiles[n].visited) / static_cast<double>(tiles[n].visible));
  }

 private:
  std::vector<kernel::Term<Cpu<float>>> terms(const std::string& name) const {
    const kernel::Axes by_key{1, 1, keys_.tokens, 1};
    const float* const own_documents = documents_.data() + keys_.tokens - queries_.tokens;
    if (name == "ALiBi")
      return {kernel::score_rule(AlibiRule{}, kernel::per_head({slopes_.data(), {1, heads, 1, 1}}))};
    if (name == "Forgetting")
      return {
          kernel::score_rule(SpanSumRule{}, kernel::per_key({gates_.data(), {1, heads, keys_.tokens, 1}}))};
    if (name == "stick-breaking") return {kernel::score_rule(StickBreakingRule{})};
    if (name == "32 documents")
      return {kernel::score_rule(SameDocument{},
                                 kernel::per_query({own_documents, {1, 1, queries_.tokens, 1}}),
                                 kernel::per_key({documents_.data(), by_key}))};
    if (name == "a window with sinks")
      return {kernel::score_rule(WindowWithSinks{}, kernel::per_key({slots_.data(), by_key}))};
    return {};
  }

  void run(const std::string& name, kernel::TileCount& tiles) {
    const kernel::Problem problem{.queries = {q_.data(), queries_},
                                  .keys = {k_.data(), keys_},
                                  .values = {v_.data(), keys_},
                                  .terms = terms(name)};
    const bool trains = queries_ == keys_;
    scratch_.resize(
        std::max(scratch_.size(),
                 kernel::plan(problem, {}, trains ? kernel::Pass::backward : kernel::Pass::forward).scratch));
    const kernel::Context context{.scratch = scratch_, .tiles = &tiles};
    kernel::forward(problem, {y_.data(), queries_}, {}, context);
    if (!trains) return;
    kernel::backward(problem, {y_.data(), queries_}, problem.queries, {},
                     {.queries = {dq_.data(), queries_},
                      .keys = {dk_.data(), keys_},
                      .values = {dv_.data(), keys_},
                      .overwrite = true},
                     context);
  }

  kernel::Axes queries_, keys_;
  Random random_{1};
  std::vector<float> q_, k_, v_, y_, dq_, dk_, dv_, slopes_, gates_, slots_, documents_;
  std::vector<std::byte> scratch_;
};

}  // namespace

int main() try {
  const std::vector<std::string> all{"no encoding",    "ALiBi",        "Forgetting",
                                     "stick-breaking", "32 documents", "a window with sinks"};
  Race(16384, 16384).print(all, 3, 1);
  Race(163840, 163840).print({"stick-breaking", "a window with sinks"}, 3, 1);
  Race(1, 32768).print(all, 9, 5);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
