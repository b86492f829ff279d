#pragma once

#include <vector>

#include "attnpos/attnpos.hpp"
#include "common/catalogue.hpp"
#include "common/scoring.hpp"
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
                     {"patch", model.options().patch}};

  Json panels = Json::array();
  for (Index l = 0; l < std::ssize(layers); ++l) {
    for (Index h = 0; h < std::ssize(layers[l].weights); ++h) {
      const HostMatrix<float> weights = on_grid(layers[l].weights[h], middle, grid);
      panels.push_back({{"title", detail::text("layer ", l, " head ", h)}, {"heat", as_json(weights)}});
    }
  }
  return {{"title", "Attention of the middle patch over a test image"},
          {"columns", std::min<Index>(9, std::ssize(panels))},
          {"image", picture},
          {"panels", panels}};
}

/// The learned f(distance) of each layer and head: a line per channel, on the grid's own distances.
inline Json distance_functions(const Classifier& model, const Variant& variant, const Encoding& encoding) {
  const VisionOptions& o = model.options();
  const AttentionOptions attention =
      detail::resolve({.width = o.width, .heads = o.heads, .causal = false, .grid = o.grid()});
  const Layout layout = Layout::packed({o.grid().tokens()});
  Tape<Backend> tape(Gradients::off);
  const ScoreInputs<Backend> inputs{{tape, attention}, layout, 1, {}, {}, {}, {}};
  const HostMatrix<float> distances = inputs.distances().values.to_matrix();

  Json panels = Json::array();
  for (Index l = 0; l < o.layers; ++l) {
    // The encoding alone, with this layer's weights, hands over the table that the kernel would get.
    Parameters<Backend> parameters;
    detail::EncodingBuilder<Backend> builder(Scope<Backend>(parameters, 0).child(detail::text("block.", l)),
                                             attention, 0);
    builder.add(encoding);
    for (auto& [name, parameter] : parameters)
      parameter.assign(model.parameters().at(name).value().to_matrix());
    const auto term = builder.finish().front().score_terms(inputs).front().data;

    HostMatrix<float> table = HostMatrix<float>::Zero(
        distances.rows() + 1, variant.form == "vector" ? term.table.cols() : term.table.rows());
    const HostMatrix<float> given = term.table.to_matrix();
    if (variant.form == "vector") {
      table.topRows(given.rows()) = given;
    } else {
      for (Index code = 0; code < given.cols(); ++code)
        table.row(term.pairs->rows[code]) = given.col(code).transpose();
    }
    const Index channels = variant.form == "vector" ? attention.head_size : table.cols();
    for (Index set = 0; set < table.cols() / channels; ++set) {
      const std::string heads = variant.sharing == "shared" ? ""
                                : variant.form == "vector"  ? detail::text(" head ", set)
                                                            : ", a line per head";
      panels.push_back(
          {{"title", detail::text("layer ", l, heads)},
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
