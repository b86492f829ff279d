// Draws what each encoding adds to the scores, for docs/encodings.md.
#include "attnpos/attention/attention.hpp"
#include "common/catalogue.hpp"
#include "runner/scoring.hpp"
#include "runner/study.hpp"

namespace attnpos::examples {
namespace {

constexpr Index width = 16;
constexpr Index tokens = 49;

/// One token over and over, with its opposite at a few places. A query is its token and a key the
/// opposite, so CoPE counts the tokens that are unlike the query.
HostMatrix<float> weights_of(const Encoding& encoding, bool grid) {
  AttentionOptions options{.width = width, .causal = !grid, .bias = false};
  if (grid) options.grid = Grid{7, 7};
  Attention<Encoding, Backend> attention(options, encoding);
  Random random(1);
  for (auto& [name, parameter] : attention.parameters()) {
    const auto [rows, cols] = parameter.shape();
    if (name == "query.weight" || name == "key.weight") {
      parameter.assign(HostMatrix<float>::Identity(rows, cols) * (name == "key.weight" ? -1 : 1));
    } else if (name.ends_with("table") || name == "forgetting.weight") {  // as if they had learned something
      parameter.assign(HostMatrix<float>::NullaryExpr(
          rows, cols, [&] { return static_cast<float>(0.3 * random.normal()); }));
    }
  }
  HostMatrix<float> x = HostMatrix<float>::Ones(tokens, width);
  for (const Index marked : {7, 12, 25, 33, 36}) x.row(marked) *= grid ? 1 : -1;
  return attention.inspect(x).weights[0];
}

Json panel(const Catalogue& catalogue, const std::string& name, bool grid) {
  const Variant variant{name, "shared", "scalar"};
  const Encoding encoding = catalogue.make(
      variant,
      {.tokens = tokens, .head_size = width, .cope_positions = 16, .relative_positions = grid ? 3 : 16});
  HostMatrix<float> added =
      weights_of(encoding, grid).array().log() - weights_of(catalogue.make({"none"}, {}), grid).array().log();
  added.colwise() -= added.diagonal().eval();  // a softmax forgets what is added to a whole row
  if (grid) added = on_grid(added, tokens / 2, {7, 7});
  return {{"title", grid ? name + ", on a grid" : name}, {"heat", as_json(added)}};
}

}  // namespace
}  // namespace attnpos::examples

int main(int argc, char** argv) {
  using namespace attnpos::examples;
  return report_errors([&] {
    attnpos::require(argc == 2 && argv[1][0] != '-', "usage: examples/run score_patterns FILE.png");
    Json panels = Json::array();
    for (const char* name :
         {"none", "learned", "sinusoidal", "relative", "cope", "cope-slope", "alibi", "t5", "kerple",
          "kerple-power", "fire", "forgetting", "rope", "general", "decay", "ratio"}) {
      panels.push_back(panel(Catalogue::for_sequences(), name, false));
    }
    for (const char* name : {"relative", "rope", "general", "decay", "ratio"})
      panels.push_back(panel(Catalogue::for_grids(), name, true));
    draw_picture({{"title", "What each encoding adds to the scores"}, {"columns", 7}, {"panels", panels}},
                 argv[1]);
    return 0;
  });
}
