#include "common/downloads.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

fs::path default_folder(const std::string& name) {
  require(name != "folder", "--dataset folder needs --data DIR, with train/ and test/ in it");
  if (name == "fashion-mnist") {
    fs::path packaged = "/usr/share/datasets/fashion-mnist";
    require(fs::exists(packaged), "Fashion-MNIST is not in ", packaged.string(),
            ": install the package dataset-fashion-mnist, or give --data DIR");
    return packaged;
  }
  return downloaded_data(name);
}

}  // namespace

ImageSet load_dataset(const std::string& name, fs::path folder) {
  if (folder.empty()) folder = default_folder(name);
  require(fs::is_directory(folder), "--data: ", folder.string(), " is not a folder");
  if (name != "folder" && fs::is_directory(folder / name)) folder /= name;
  if (name == "folder" || (fs::is_directory(folder / "train") && fs::is_directory(folder / "test")))
    return read_class_folders(folder);
  if (name == "cifar10") return read_cifar_folder(folder);
  ImageSet set = read_idx_folder(folder);
  if (name == "fashion-mnist" && set.classes.size() == 10) {
    set.classes = {"T-shirt/top", "trouser", "pullover", "dress", "coat",
                   "sandal",      "shirt",   "sneaker",  "bag",   "ankle boot"};
  }
  return set;
}

}  // namespace attnpos::examples
