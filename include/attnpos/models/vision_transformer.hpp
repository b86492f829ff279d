#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attnpos/models/transformer.hpp"

namespace attnpos {

enum class Pooling { mean, class_token };

struct ImageShape {
  Index height = 0;
  Index width = 0;
  Index channels = 1;

  Index size() const { return height * width * channels; }
  bool operator==(const ImageShape&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const ImageShape& s) {
    return out << s.height << " x " << s.width << " x " << s.channels;
  }
};

struct VisionOptions {
  ImageShape image = {};
  Index patch = 4;  // its side; zeros fill patches that reach over the right or lower edge
  Index classes = 0;
  ATTNPOS_SIZE_OPTIONS(ATTNPOS_FIELD)
  Index mlp_width = 0;  // 0: 4 * width
  Pooling pooling = Pooling::mean;
  ATTNPOS_FORM_OPTIONS(ATTNPOS_FIELD)
  ATTNPOS_BLOCK_OPTIONS(ATTNPOS_FIELD)

  Grid grid() const {
    require(patch > 0 && image.height > 0 && image.width > 0 && image.channels > 0,
            "VisionTransformer: sizes must be positive, got an image of ", image, " and patches of ", patch);
    checked_size("VisionTransformer: the patch's size",
                 checked_size("VisionTransformer: the patch", patch) * patch);
    checked_size("VisionTransformer: the image's size",
                 checked_size("VisionTransformer: the image's height", image.height) *
                     checked_size("VisionTransformer: the image's width", image.width));
    checked_size("VisionTransformer: the number of channels", image.channels);
    return {divide_up(image.height, patch), divide_up(image.width, patch), pooling == Pooling::class_token};
  }
};

/// Classifies images from their patches. An input has one image per row: pixels row by row, with a
/// pixel's channels together. With a relative encoding, the weights fit any image size.
template <class Encoding, class Backend = Cpu<float>>
class VisionTransformer {
 public:
  using Scalar = typename Backend::Scalar;

  explicit VisionTransformer(const VisionOptions& o, const Encoding& encoding = {})
      : VisionTransformer(Scope<Backend>(o.seed), o, encoding) {}

  VisionTransformer(const Scope<Backend>& scope, const VisionOptions& o, const Encoding& encoding = {})
      : options_(o),
        grid_(o.grid()),
        body_(scope,
              TransformerOptions{.mlp_width = o.mlp_width, .causal = false, .grid = grid_}.with_those_of(o),
              encoding),
        embedding_(scope.child("patch_embedding"), {o.patch * o.patch * o.image.channels, o.width}),
        classifier_(scope.child("classifier"), {o.width, o.classes}) {
    if (grid_.class_token) class_token_ = scope.parameter("class_token", {1, o.width}, init::normal(0.02));
    scope.describe({{"model", "vision_transformer"},
                    {"patch", o.patch},
                    {"channels", o.image.channels},
                    {"classes", o.classes},
                    {"pooling", grid_.class_token ? "class_token" : "mean"}});
  }

  /// [images, classes]. `first_example` numbers the images for dropout.
  template <class Derived>
  Tensor<Backend> logits(Tape<Backend>& tape, const Eigen::DenseBase<Derived>& images,
                         Index first_example = 0) const {
    const Index tokens = grid_.tokens();
    Layout layout = Layout::packed(Indices(static_cast<std::size_t>(images.rows()), tokens));
    layout.first_example = first_example;
    const auto embeddings = embed(tape, images);
    if (grid_.class_token) {
      const Indices first_rows(layout.key_offsets().begin(), layout.key_offsets().end() - 1);
      return classifier_(tape, body_.forward(tape, embeddings, layout.select(first_rows)));
    }
    Indices image_of;
    for (Index row = 0; row < embeddings.rows(); ++row) image_of.push_back(row / tokens);
    return classifier_(tape, segment_sum(body_.forward(tape, embeddings, layout), image_of, images.rows()) /
                                 static_cast<double>(tokens));
  }

  template <class Derived>
  Tensor<Backend> loss(Tape<Backend>& tape, const Eigen::DenseBase<Derived>& images,
                       const Indices& labels) const {
    return cross_entropy(logits(tape, images), labels);
  }

  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& images) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return logits(tape, images).to_matrix();
  }

  /// One entry per layer, for a single image.
  template <class Derived>
  std::vector<Inspection<Scalar>> inspect(const Eigen::DenseBase<Derived>& image) const {
    require(image.rows() == 1, "inspect takes one image, got ", image.rows());
    Tape<Backend> tape(Gradients::off, parameters());
    return body_.inspect(embed(tape, image));
  }

  const VisionOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return body_.parameters(); }
  const Parameters<Backend>& parameters() const { return body_.parameters(); }

 private:
  template <class Derived>
  RowMajorMatrix<Scalar> cut_patches(const Eigen::DenseBase<Derived>& images) const {
    const ImageShape& image = options_.image;
    require(images.cols() == image.size(), "VisionTransformer: an image of ", image, " has ", image.size(),
            " values, got ", images.cols());
    const auto& pixels = images.eval();
    const Index side = options_.patch;
    const Index run = side * image.channels;  // one row of one patch
    const Index line = image.width * image.channels;
    RowMajorMatrix<Scalar> patches =
        RowMajorMatrix<Scalar>::Zero(images.rows() * grid_.rows * grid_.cols, side * run);
    for (Index n = 0; n < images.rows(); ++n) {
      for (Index y = 0; y < image.height; ++y) {
        for (Index col = 0; col < grid_.cols; ++col) {
          Scalar* to = &patches((n * grid_.rows + y / side) * grid_.cols + col, y % side * run);
          for (Index c = col * run; c < (std::min)(line, (col + 1) * run); ++c)
            *to++ = static_cast<Scalar>(pixels(n, y * line + c));
        }
      }
    }
    return patches;
  }

  template <class Derived>
  Tensor<Backend> embed(Tape<Backend>& tape, const Eigen::DenseBase<Derived>& images) const {
    auto patches = embedding_(tape, tape.constant(cut_patches(images)));
    if (!grid_.class_token) return patches;
    Indices rows;  // row 0 is the class token
    for (Index patch = 0; patch < patches.rows(); ++patch) {
      if (patch % (grid_.rows * grid_.cols) == 0) rows.push_back(0);
      rows.push_back(patch + 1);
    }
    return take_rows(stack_rows(tape.use(class_token_), patches), rows);
  }

  VisionOptions options_;
  Grid grid_;
  Transformer<Encoding, Backend> body_;
  Linear<Backend> embedding_, classifier_;
  Parameter<Backend> class_token_;
};

}  // namespace attnpos
