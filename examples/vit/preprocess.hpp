#pragma once

#include <vector>

#include "attnpos/core/random.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {

using ImageRows = RowMajorMatrix<float>;

/// Per channel, from the training images.
struct Standardisation {
  std::vector<double> mean;
  std::vector<double> deviation;

  static Standardisation of(const Images& images);
};

struct Augmentation {
  Index crop = 0;  // the largest shift in pixels; what comes in at the edge is black
  bool flip = false;
  Random random{0};

  struct Change {
    Index down, right;
    bool mirrored;
  };
  Change draw() {
    return {random.below(2 * crop + 1) - crop, random.below(2 * crop + 1) - crop,
            flip && random.below(2) == 1};
  }
  void skip(Index images) {
    for (Index n = 0; n < images; ++n) draw();
  }
};

/// The chosen images, standardised, one per row.
ImageRows prepare(const Images& images, const Indices& chosen, const Standardisation& standardisation,
                  Augmentation augmentation = {});

/// Moves `count` images, the same ones for every run, out of `train`.
Images hold_out(Images& train, Index count);

}  // namespace attnpos::examples
