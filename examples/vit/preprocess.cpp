#include "vit/preprocess.hpp"

#include <cmath>
#include <numeric>

namespace attnpos::examples {

Standardisation Standardisation::of(const Images& images) {
  const Index channels = images.shape.channels;
  using Pixels = Eigen::Array<std::uint8_t, Eigen::Dynamic, Eigen::Dynamic>;
  const Eigen::Map<const Pixels> pixels(images.pixels.data(), channels, std::ssize(images.pixels) / channels);
  Standardisation s;
  for (Index c = 0; c < channels; ++c) {
    s.mean.push_back(pixels.row(c).cast<double>().mean());
    s.deviation.push_back(
        std::max(1.0, std::sqrt((pixels.row(c).cast<double>() - s.mean.back()).square().mean())));
  }
  return s;
}

ImageRows prepare(const Images& images, const Indices& chosen, const Standardisation& standardisation,
                  Augmentation augmentation) {
  const auto [height, width, channels] = images.shape;
  ImageRows rows(std::ssize(chosen), images.shape.size());
  for (Index n = 0; n < rows.rows(); ++n) {
    const auto [down, right, mirrored] = augmentation.draw();
    const std::uint8_t* image = images.image(chosen[n]);
    for (Index c = 0; c < channels; ++c) {
      const auto mean = static_cast<float>(standardisation.mean[c]);
      const auto factor = static_cast<float>(1 / standardisation.deviation[c]);
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < width; ++x) {
          const Index from_y = y + down;
          const Index from_x = (mirrored ? width - 1 - x : x) + right;
          const bool inside = 0 <= from_y && from_y < height && 0 <= from_x && from_x < width;
          const float value =
              inside ? static_cast<float>(image[(from_y * width + from_x) * channels + c]) : 0;
          rows(n, (y * width + x) * channels + c) = (value - mean) * factor;
        }
      }
    }
  }
  return rows;
}

Images hold_out(Images& train, Index count) {
  require(count > 0 && count < train.count(), "cannot hold ", count, " of ", train.count(),
          " training images out for validation");
  Indices order(train.labels.size());
  std::iota(order.begin(), order.end(), 0);
  Random(0).fork("validation").shuffle(order);
  Images held{train.shape, {}, {}};
  Images kept = held;
  for (Index n = 0; n < train.count(); ++n) {
    Images& target = n < count ? held : kept;
    target.pixels.insert(target.pixels.end(), train.image(order[n]), train.image(order[n] + 1));
    target.labels.push_back(train.labels[order[n]]);
  }
  train = std::move(kept);
  return held;
}

}  // namespace attnpos::examples
