#pragma once

#include <cstdint>
#include <filesystem>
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

struct ImageSet {
  Images train;
  Images test;
  std::vector<std::string> classes;
};

/// MNIST's four IDX files, zipped or not, under their usual names.
ImageSet read_idx_folder(const std::filesystem::path& folder);

/// CIFAR-10's binary batches.
ImageSet read_cifar_folder(const std::filesystem::path& folder);

/// train/ and test/, each with a subfolder of PNG or JPEG files per class.
ImageSet read_class_folders(const std::filesystem::path& folder);

/// One PNG or JPEG file, unlabelled, as grey (1) or colour (3).
Images read_image(const std::filesystem::path& path, Index channels);

/// The data set that --dataset and --data name. Without a folder it is downloaded once.
ImageSet load_dataset(const std::string& name, std::filesystem::path folder);

}  // namespace attnpos::examples
