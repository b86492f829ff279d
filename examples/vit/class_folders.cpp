#include <glib.h>

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>

#include "support/files.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// Sorted, and without what file managers leave behind.
Paths entries_of(const fs::path& folder) {
  Paths entries;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "Thumbs.db" && name != "desktop.ini" && name != "__MACOSX")
      entries.push_back(entry.path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

Paths subfolders_of(const fs::path& folder) {
  Paths entries = entries_of(folder);
  std::erase_if(entries, [](const fs::path& entry) { return !fs::is_directory(entry); });
  return entries;
}

std::string taken(char* text) { return std::unique_ptr<char, void (*)(void*)>(text, g_free).get(); }
std::string folded(const std::string& name) { return taken(g_utf8_casefold(name.c_str(), -1)); }

/// With its accents composed, as macOS does not store them.
std::string name_of(const fs::path& folder) {
  const std::string name = folder.filename().string();
  require(g_utf8_validate(name.c_str(), -1, nullptr) != 0, "the name of ",
          (folder.parent_path() / taken(g_strescape(name.c_str(), nullptr))).string(),
          " is not in UTF-8; rename it");
  return taken(g_utf8_normalize(name.c_str(), -1, G_NORMALIZE_NFC));
}

/// The subfolder with the first of these names that there is, in any letter case; or an empty path.
fs::path split_named(const fs::path& folder, const Words& names) {
  for (const std::string& name : names) {
    if (fs::is_directory(folder / name)) return folder / name;
    for (const fs::path& entry : subfolders_of(folder)) {
      if (folded(name_of(entry)) == name) return entry;
    }
  }
  return {};
}

struct Listing {
  std::vector<ImageFile> files;
  Indices labels;
};

class Lister {
 public:
  explicit Lister(const fs::path& train) {
    for (const fs::path& entry : subfolders_of(train)) {
      if (std::count(classes.begin(), classes.end(), name_of(entry)) == 0) classes.push_back(name_of(entry));
    }
  }

  Listing list(const fs::path& split) {
    Listing listing;
    for (const fs::path& entry : entries_of(split)) {
      require(fs::is_directory(entry) || !ImageFile::is_image(entry), entry.string(),
              " is in no class's folder");
      add(entry, fs::is_directory(entry) ? label_of(entry) : -1, listing);
    }
    require(!listing.files.empty(), split.string(), " holds no image: expected a folder of images per class");
    return listing;
  }

  Words classes;
  Paths skipped;

 private:
  Index label_of(const fs::path& folder) const {
    const std::string name = name_of(folder);
    const auto alike = [&](const std::string& known) { return folded(known) == folded(name); };
    auto label = std::find(classes.begin(), classes.end(), name);
    if (label == classes.end() && std::count_if(classes.begin(), classes.end(), alike) == 1)
      label = std::find_if(classes.begin(), classes.end(), alike);
    require(label != classes.end(), folder.string(), " is a class that train/ does not have");
    return label - classes.begin();
  }

  void add(const fs::path& path, Index label, Listing& listing) {
    if (fs::is_directory(path)) {
      for (const fs::path& entry : entries_of(path)) add(entry, label, listing);
    } else if (ImageFile::is_image(path)) {
      listing.files.emplace_back(path);
      listing.labels.push_back(label);
    } else {
      skipped.push_back(path);
    }
  }
};

/// Moves a fifth of each class, the same for every run, out of `train`.
Listing split_off(Listing& train, const fs::path& folder) {
  Indices order(train.labels.size());
  std::iota(order.begin(), order.end(), 0);
  Random(0).fork("test").shuffle(order);
  Listing kept;
  Listing test;
  std::map<Index, Index> seen;
  for (const Index n : order) {
    Listing& target = ++seen[train.labels[n]] % 5 == 2 ? test : kept;
    target.files.push_back(train.files[n]);
    target.labels.push_back(train.labels[n]);
  }
  require(!test.files.empty(), folder.string(),
          " has no test/, and no class with two images to make one from");
  say("There is no test/, so {} of the {} images are set aside for testing", test.files.size(), order.size());
  train = std::move(kept);
  return test;
}

ImageShape common_shape(const std::vector<ImageFile>& files, Index side) {
  constexpr Index most_pixels = Index{1} << 20;
  constexpr Index side_of_photos = 64;
  std::map<std::pair<Index, Index>, Index> counts;
  Index channels = 1;
  for (const ImageFile& file : files) {
    ++counts[{file.shape().height, file.shape().width}];
    channels = std::max(channels, file.shape().channels);  // one colour image makes them all colour
  }
  const auto [size, count] =
      *std::max_element(counts.begin(), counts.end(), [](auto a, auto b) { return a.second < b.second; });
  // Large photos, and those with no size in common, are beyond a small model at their own size.
  const Index pixels = size.first * size.second;
  const bool photos =
      pixels > most_pixels || (counts.size() > 1 && pixels > 4 * side_of_photos * side_of_photos);
  if (side == 0 && photos) side = side_of_photos;
  return side > 0 ? ImageShape{side, side, channels} : ImageShape{size.first, size.second, channels};
}

DeepRange deep_range(const std::vector<ImageFile>& files) {
  double least = 65535;
  double most = -1;
  for (const ImageFile& file : files) {
    if (const auto samples = file.deep_samples()) {
      least = std::min(least, samples->first);
      most = std::max(most, samples->second);
    }
  }
  const DeepRange range = most < 0 ? DeepRange{} : DeepRange::of(least, most);
  if (range.step != DeepRange{}.step)
    say("The 16-bit samples go from {} to {}, so a byte is (sample - {}) / {}", least, most, range.offset,
        range.step);
  return range;
}

Images decode(const Listing& listing, ImageShape shape, DeepRange range) {
  Images images{shape, {}, listing.labels};
  for (const ImageFile& file : listing.files) {
    const std::vector<std::uint8_t> pixels = file.pixels(shape, range);
    images.pixels.insert(images.pixels.end(), pixels.begin(), pixels.end());
  }
  return images;
}

}  // namespace

ImageSet read_class_folders(const fs::path& given, Index side) {
  const Words train_names{"train", "training"};
  fs::path folder = given;
  // An archive often unpacks into one more folder.
  for (Paths inner; split_named(folder, train_names).empty() && (inner = subfolders_of(folder)).size() == 1 &&
                    !subfolders_of(inner[0]).empty();)
    folder = inner[0];
  const fs::path train_folder = split_named(folder, train_names);
  const fs::path tests = split_named(folder, {"test", "testing"});
  const fs::path validation = split_named(folder, {"val", "valid", "validation", "dev"});
  require(!train_folder.empty() || (tests.empty() && validation.empty()), folder.string(), " has ",
          (tests.empty() ? validation : tests).filename().string(), "/, but no train/");
  if (!validation.empty())
    say("{} {}", validation.string(),
        tests.empty() ? "serves as the test set"
                      : "is not used: validation images come from the training set");

  Lister lister(train_folder.empty() ? folder : train_folder);
  Listing train = lister.list(train_folder.empty() ? folder : train_folder);
  const Listing test = tests.empty() && validation.empty() ? split_off(train, folder)
                                                           : lister.list(tests.empty() ? validation : tests);
  if (!lister.skipped.empty())
    say("Skipped what is no image: {} in all, such as {}", lister.skipped.size(), lister.skipped[0].string());

  std::vector<ImageFile> files = train.files;
  files.insert(files.end(), test.files.begin(), test.files.end());
  const ImageShape shape = common_shape(files, side);
  const auto resized = std::count_if(files.begin(), files.end(), [&](const ImageFile& file) {
    return file.shape().height != shape.height || file.shape().width != shape.width;
  });
  if (resized > 0)
    say("Resized {} of {} images to {} wide and {} high; --image-size gives another size", resized,
        files.size(), shape.width, shape.height);
  const DeepRange range = deep_range(files);
  return {
      decode(train, shape, range), decode(test, shape, range), lister.classes, {}, true, resized > 0, range};
}

}  // namespace attnpos::examples
