// The shipped encodings, as a host writes them with kernel.hpp alone.
#include "attention/host_forms.hpp"

#include "attnpos/kernel.hpp"

#ifdef EIGEN_WORLD_VERSION
#error "kernel.hpp includes Eigen"
#endif

namespace attnpos::testing {
namespace {

using Numbers = std::vector<double>;
constexpr Index batch = host_batch, heads = host_heads, size = host_size, width = host_width,
                tokens = host_tokens;
constexpr double scale = 0.5;

class Host {
 public:
  explicit Host(const NamedNumbers& given) : in_(given) {
    for (const auto& [name, numbers] : given) out_[name].resize(numbers.size());
    out_.erase("dy");
    out_["y"].resize(given.at("dy").size());
  }

  NamedNumbers cope() {
    const kernel::Axes rows{1, 1, std::ssize(in_["cope.table"]) / size, size};
    return run(
        kernel::score_rule(CountedTableRule{},
                           kernel::query_curve(by_token(in_["q"]), {in_["cope.table"].data(), rows}, scale)),
        {by_token(out_["q"]), {out_["cope.table"].data(), rows}});
  }

  NamedNumbers alibi() {
    const Numbers slopes{-alibi_slope(0, heads), -alibi_slope(1, heads)};
    return run(kernel::score_rule(AlibiRule{}, kernel::per_head({slopes.data(), {1, heads, 1, 1}})), {});
  }

  NamedNumbers stick_breaking() { return run(kernel::score_rule(StickBreakingRule{}), {}); }

  /// Its codes are a plain i - j, which is negative for the pairs that are masked.
  NamedNumbers t5() {
    std::vector<Index> places, buckets;
    for (Index n = 0; n < batch * tokens; ++n) places.push_back(n % tokens);
    for (Index offset = 0; offset < tokens; ++offset) buckets.push_back(t5_bucket(offset, true));
    const kernel::Axes shape{1, heads, 1, 32};
    Numbers gradient(heads * 32);
    run(kernel::pair_table({in_["t5.table"].data(), shape, {0, 1, 0, heads}}, {places, places, buckets}),
        {{gradient.data(), shape}});
    for (Index n = 0; n < heads * 32; ++n) out_["t5.table"][n] = gradient[n % heads * 32 + n / heads];
    return out_;
  }

  /// The gates' linear layer is the host's own.
  NamedNumbers forgetting() {
    Numbers log_gates, slopes, gradient(batch * tokens * heads);
    for (Index n = 0; n < batch * tokens * heads; ++n) {
      double logit = in_["forgetting.bias"][n % heads];
      for (Index c = 0; c < width; ++c)
        logit += in_["x"][n / heads * width + c] * in_["forgetting.weight"][c * heads + n % heads];
      log_gates.push_back(-std::log1p(std::exp(-logit)));
      slopes.push_back(1 / (1 + std::exp(logit)));
    }
    run(kernel::score_rule(SpanSumRule{}, kernel::per_key(by_token(log_gates, 1))), {by_token(gradient, 1)});
    for (Index n = 0; n < batch * tokens * heads; ++n) {
      const double of_logit = gradient[n] * slopes[n];
      out_["forgetting.bias"][n % heads] += of_logit;
      for (Index c = 0; c < width; ++c) {
        out_["forgetting.weight"][c * heads + n % heads] += of_logit * in_["x"][n / heads * width + c];
        out_["x"][n / heads * width + c] += of_logit * in_["forgetting.weight"][c * heads + n % heads];
      }
    }
    return out_;
  }

  NamedNumbers decay() {
    const Grid grid{host_grid_rows, host_grid_cols, true};
    const GridDistances distances(grid);
    const GridCodes codes(grid, batch, distances, distances.size());
    const auto decay_of = [&](const std::string& part, Index n) {
      return value_and_slopes({in_[part + ".rate"][n % size]},
                              [&](const auto& rate) { return decay_at(distances[n / size], rate[0]); });
    };
    const Index count = distances.size() * size;
    NamedNumbers tables, gradients;
    for (const std::string part : {"decay.key", "decay.value"}) {
      for (Index n = 0; n < count + size; ++n)
        tables[part].push_back(n < count ? decay_of(part, n).value : in_[part + ".class_row"][n - count]);
      gradients[part].resize(tables[part].size());
    }
    const auto view = [&](Numbers& x) {
      return kernel::MutableView(x.data(), {1, 1, distances.size() + 1, size});
    };
    run(kernel::query_table(by_token(in_["q"]), view(tables["decay.key"]), codes, scale,
                            view(tables["decay.value"])),
        {by_token(out_["q"]), view(gradients["decay.key"]), view(gradients["decay.value"])}, false);
    for (const auto& [part, gradient] : gradients) {
      for (Index n = 0; n < count; ++n)
        out_[part + ".rate"][n % size] += gradient[n] * decay_of(part, n).slopes[0];
      out_[part + ".class_row"].assign(gradient.begin() + count, gradient.end());
    }
    return out_;
  }

 private:
  static kernel::MutableView by_token(Numbers& x, Index channels = size) {
    return {x.data(),
            {batch, heads, tokens, channels},
            {tokens * heads * channels, channels, heads * channels, 1}};
  }

  NamedNumbers run(const kernel::Term<Cpu<double>>& term, const std::vector<kernel::MutableView>& of_term,
                   bool causal = true) {
    const kernel::ProblemOn<Cpu<double>> problem{.queries = by_token(in_["q"]),
                                                 .keys = by_token(in_["k"]),
                                                 .values = by_token(in_["v"]),
                                                 .causal = causal,
                                                 .terms = {term}};
    std::vector<std::byte> scratch(kernel::plan(problem).scratch);
    kernel::forward(problem, by_token(out_["y"]), {}, {scratch});
    kernel::backward(problem, by_token(out_["y"]), by_token(in_["dy"]), {},
                     {.queries = by_token(out_["q"]),
                      .keys = by_token(out_["k"]),
                      .values = by_token(out_["v"]),
                      .terms = {of_term}},
                     {scratch});
    return out_;
  }

  NamedNumbers in_, out_;
};

}  // namespace

NamedNumbers run_as_a_host(const std::string& encoding, const NamedNumbers& given) {
  const std::map<std::string, NamedNumbers (Host::*)()> all{{"cope", &Host::cope},
                                                            {"alibi", &Host::alibi},
                                                            {"t5", &Host::t5},
                                                            {"forgetting", &Host::forgetting},
                                                            {"stick_breaking", &Host::stick_breaking},
                                                            {"decay", &Host::decay}};
  Host host(given);
  return (host.*all.at(encoding))();
}

}  // namespace attnpos::testing
