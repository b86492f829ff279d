#include <algorithm>

#include "support/downloads.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

fs::path default_folder(const std::string& name) {
  require(name != "folder", "--dataset folder needs --data DIR, with a folder of images per class");
  if (name == "fashion-mnist") {
    fs::path packaged = "/usr/share/datasets/fashion-mnist";
    require(fs::exists(packaged), "Fashion-MNIST is not in ", packaged.string(),
            ": install the package dataset-fashion-mnist, or give --data DIR");
    return packaged;
  }
  return downloaded_data(name);
}

bool has_subfolders(const fs::path& folder) {
  const fs::directory_iterator entries(folder);
  return std::any_of(begin(entries), end(entries), [](const auto& entry) { return entry.is_directory(); });
}

ImageSet read_any(const std::string& name, const fs::path& folder, Index side) {
  const bool batches = fs::exists(folder / "data_batch_1.bin") || fs::exists(folder / "cifar-10-batches-bin");
  const bool split = fs::is_directory(folder / "train") && fs::is_directory(folder / "test");
  if (name == "folder" || split || (!batches && !is_idx_folder(folder) && has_subfolders(folder)))
    return read_class_folders(folder, side);
  require(side == 0, "--image-size applies to folders of image files");
  return name == "cifar10" || (batches && !is_idx_folder(folder)) ? read_cifar_folder(folder)
                                                                  : read_idx_folder(folder);
}

/// A known data set by its sizes, or else the folder's own name.
std::string title_of(const ImageSet& set, const std::string& asked_for, const fs::path& folder) {
  const auto has = [&](Index images, ImageShape shape) {
    return set.train.count() == images && set.test.count() == 10'000 && set.train.shape == shape &&
           set.classes.size() == 10;
  };
  constexpr Index zeros_in_mnist = 5923;
  if (has(60'000, {28, 28, 1}) &&
      std::count(set.train.labels.begin(), set.train.labels.end(), 0) == zeros_in_mnist)
    return "mnist";
  if (has(60'000, {28, 28, 1}) && asked_for == "fashion-mnist") return asked_for;
  if (has(50'000, {32, 32, 3}) && asked_for == "cifar10") return asked_for;
  const std::string own = fs::canonical(folder).filename().string();
  return own == "mnist" || own == "cifar10" ? "the folder " + own : own;
}

}  // namespace

ImageSet load_dataset(const std::string& name, fs::path folder, Index side) {
  if (folder.empty()) folder = default_folder(name);
  require(fs::is_directory(folder), "--data: ", folder.string(), " is not a folder");
  if (name != "folder" && fs::is_directory(folder / name)) folder /= name;
  ImageSet set = read_any(name, folder, side);
  set.name = title_of(set, name, folder);
  if (name == "fashion-mnist" && set.classes.size() == 10 && !set.decoded) {
    set.classes = {"T-shirt/top", "trouser", "pullover", "dress", "coat",
                   "sandal",      "shirt",   "sneaker",  "bag",   "ankle boot"};
  }
  return set;
}

}  // namespace attnpos::examples
