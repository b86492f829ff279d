#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "attnpos/models/vision_transformer.hpp"

// Readers of labelled images.
namespace attnpos::examples {

struct Images {
  ImageShape shape;
  std::vector<std::uint8_t> pixels;  // image by image, row by row, a pixel's channels together
  Indices labels;

  Index count() const { return std::ssize(labels); }
  const std::uint8_t* image(Index n) const { return pixels.data() + n * shape.size(); }
};

/// How the samples of 16-bit files become bytes: (sample - offset) / step. Cameras and scanners often use a
/// small part of the range.
struct DeepRange {
  double offset = 0;
  double step = 257;

  /// The one that holds these samples.
  static DeepRange of(double least, double most);
};

struct ImageSet {
  Images train;
  Images test;
  std::vector<std::string> classes;
  std::string name = {};  // "mnist" or "cifar10" only for the whole of that data set
  bool decoded = false;   // from image files
  bool resized = false;
  DeepRange deep_range = {};
};

/// An image file as a viewer shows it: upright, and on white where it is transparent.
class ImageFile {
 public:
  /// Reads its header.
  explicit ImageFile(std::filesystem::path path);

  /// By its ending or, failing that, its first bytes.
  static bool is_image(const std::filesystem::path& path);

  /// With 1 channel for grey, and 3 for colour.
  ImageShape shape() const { return shape_; }
  /// The least and the greatest sample of a 16-bit file.
  std::optional<std::pair<double, double>> deep_samples() const;
  /// Scaled to `shape`, if that is another.
  std::vector<std::uint8_t> pixels(ImageShape shape, DeepRange range) const;

 private:
  std::filesystem::path path_;
  ImageShape shape_;
  bool deep_ = false;
};

/// Whether it has IDX files, under their usual names.
bool is_idx_folder(const std::filesystem::path& folder);

/// MNIST's four IDX files, zipped or not, under their usual names.
ImageSet read_idx_folder(const std::filesystem::path& folder);

/// CIFAR-10's binary batches.
ImageSet read_cifar_folder(const std::filesystem::path& folder);

/// A folder of image files per class, under train/ and test/ or not. Images are scaled to `side` x `side` or,
/// if that is 0, to their commonest size.
ImageSet read_class_folders(const std::filesystem::path& folder, Index side = 0);

/// The data set that --dataset and --data name. Without a folder it is downloaded once.
ImageSet load_dataset(const std::string& name, std::filesystem::path folder, Index side = 0);

}  // namespace attnpos::examples
