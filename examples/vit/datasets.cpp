#include <cstdlib>

#include "common/files.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0')
    return fs::path(cache) / "attnpos";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache" / "attnpos";
}

fs::path default_folder(const std::string& name) {
  require(name != "folder", "--dataset folder needs --data DIR, with train/ and test/ in it");
  if (name == "fashion-mnist") {
    fs::path packaged = "/usr/share/datasets/fashion-mnist";
    require(fs::exists(packaged), "Fashion-MNIST is not in ", packaged.string(),
            ": install the package dataset-fashion-mnist, or give --data DIR");
    return packaged;
  }
  fs::path folder = cache_folder() / name;
  require(run_script("vit/download", {name, folder.string()}), "there is no ", name,
          " data; see above, or give --data DIR");
  return folder;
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
