#pragma once

#include <vector>

#include "attnpos/attnpos.hpp"
#include "common/catalogue.hpp"
#include "runner/scoring.hpp"
#include "vit/preprocess.hpp"

namespace attnpos::examples {

using Classifier = VisionTransformer<Encoding, Backend>;

/// Where the middle patch looks in one image, for each layer and head.
inline Json attention_over_image(const Classifier& model, const Images& images,
                                 const Standardisation& standardisation) {
  const Grid grid = model.options().grid();
  const Index middle = (grid.class_token ? 1 : 0) + grid.rows / 2 * grid.cols + grid.cols / 2;
  const auto layers = model.inspect(prepare(images, {0}, standardisation));
  const ImageShape shape = images.shape;
  const Json picture{{"shape", {shape.height, shape.width, shape.channels}},
                     {"pixels", std::vector<std::uint8_t>(images.image(0), images.image(1))},
                     {"patch", model.options().patch},
                     {"query", {grid.rows / 2, grid.cols / 2}}};

  Json panels = Json::array();
  for (Index l = 0; l < std::ssize(layers); ++l) {
    for (Index h = 0; h < std::ssize(layers[l].weights); ++h) {
      const HostMatrix<float> weights = on_grid(layers[l].weights[h], middle, grid);
      panels.push_back({{"title", to_text("layer ", l, " head ", h)}, {"heat", as_json(weights)}});
    }
  }
  return {{"title", "Attention of the framed patch over a test image"},
          {"columns", std::min<Index>(9, std::ssize(panels))},
          {"image", picture},
          {"panels", panels}};
}

/// The model's own f at the `distances`: asking a scope for a parameter that exists gives that one.
template <class Policy>
Tensor<Backend> learned_function(const Scope<Backend>& scope, FunctionShape shape,
                                 const HookContext<Backend>& context, const Tensor<Backend>& distances) {
  return typename Policy::template Function<Backend>(Policy{}, scope.child("key"), shape)(context, distances);
}

/// The learned f(distance) of each layer and head: a line per channel, on the grid's own distances.
inline Json distance_functions(Classifier& model, const Variant& variant) {
  const VisionOptions& o = model.options();
  const AttentionOptions attention{.width = o.width, .heads = o.heads, .causal = false, .grid = o.grid()};
  const Layout layout = Layout::packed({o.grid().tokens()});
  Tape<Backend> tape(Gradients::off);
  const ScoreInputs<Backend> inputs{{tape, attention}, layout, 1, {}, {}, {}, {}};
  const Tensor<Backend> at = inputs.distances().values;
  const HostMatrix<float> distances = at.to_matrix();
  const bool vector = variant.form == "vector";
  const FunctionShape shape{variant.sharing == "shared" ? 1 : o.heads, vector ? o.width / o.heads : 1};
  const auto function = variant.encoding == "general" ? learned_function<DistanceMlp<>>
                        : variant.encoding == "decay" ? learned_function<DistanceDecay<>>
                                                      : learned_function<DistanceRatio<>>;

  Json panels = Json::array();
  for (Index l = 0; l < o.layers; ++l) {
    const std::string name = to_text("block.", l, ".", variant.encoding);
    Tensor<Backend> values =
        function(Scope<Backend>(model.parameters(), 0).child(name).shared(), shape, inputs, at);
    if (!vector) values = softplus(model.parameters().at(name + ".gain").value()) * values;
    const HostMatrix<float> table = values.to_matrix();
    const Index channels = vector ? shape.channels : table.cols();
    for (Index set = 0; set < table.cols() / channels; ++set) {
      const std::string heads = variant.sharing == "shared" ? ""
                                : variant.form == "vector"  ? to_text(" head ", set)
                                                            : ", a line per head";
      panels.push_back(
          {{"title", to_text("layer ", l, heads)},
           {"x", as_json(distances.transpose())[0]},
           {"xlabel", "distance in patches"},
           {"lines", as_json(table.block(0, set * channels, distances.rows(), channels).transpose())}});
    }
  }
  return {{"title", variant.form == "vector" ? "Learned f(distance) on the keys, a line per channel"
                                             : "Learned f(distance), added to the score"},
          {"columns", 3},
          {"panels", panels}};
}

}  // namespace attnpos::examples
