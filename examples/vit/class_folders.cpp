#include <stb/stb_image.h>

#include <algorithm>
#include <memory>

#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

constexpr Index most_pixels = Index{4096} * 4096;

/// Sorted, and without what file managers leave behind.
std::vector<fs::path> entries_of(const fs::path& folder) {
  require(fs::is_directory(folder), folder.string(),
          " is missing: expected train/ and test/, each with a folder of images per class");
  std::vector<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "Thumbs.db" && name != "desktop.ini" && name != "__MACOSX")
      entries.push_back(entry.path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_notes(const fs::path& path) {
  const std::string ending = path.extension().string();
  return ending == ".txt" || ending == ".md" || ending == ".csv" || ending == ".json";
}

ImageShape stored_shape(const fs::path& path) {
  int width = 0;
  int height = 0;
  int channels = 0;
  require(fs::is_regular_file(path), path.string(), " is not a file");
  require(stbi_info(path.c_str(), &width, &height, &channels) != 0, path.string(),
          " is not a PNG or JPEG image; convert or remove it");
  require(Index{width} * height <= most_pixels, path.string(), " has ", width, " x ", height,
          " pixels, above the limit of ", most_pixels);
  return {height, width, channels < 3 ? 1 : 3};
}

struct Listing {
  std::vector<fs::path> files;
  Indices labels;
};

Listing list_split(const fs::path& folder, const std::vector<std::string>& classes) {
  Listing listing;
  for (const fs::path& entry : entries_of(folder)) {
    if (is_notes(entry) && !fs::is_directory(entry)) continue;
    require(fs::is_directory(entry), entry.string(), " is in no class's folder");
    const auto label = std::find(classes.begin(), classes.end(), entry.filename().string());
    require(label != classes.end(), entry.string(), " is a class that train/ does not have");
    for (const fs::path& file : entries_of(entry)) {
      if (is_notes(file)) continue;
      listing.files.push_back(file);
      listing.labels.push_back(label - classes.begin());
    }
  }
  require(!listing.files.empty(), folder.string(), " holds no image");
  return listing;
}

Images decode(const Listing& listing, ImageShape shape) {
  Images images{shape, {}, listing.labels};
  for (const fs::path& file : listing.files) {
    const Images one = read_image(file, shape.channels);
    images.pixels.insert(images.pixels.end(), one.pixels.begin(), one.pixels.end());
  }
  return images;
}

}  // namespace

Images read_image(const fs::path& path, Index channels) {
  ImageShape shape = stored_shape(path);
  shape.channels = channels;
  int ignored = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load(path.c_str(), &ignored, &ignored, &ignored, static_cast<int>(channels)), stbi_image_free);
  if (!pixels)
    detail::fail(path.string(), " is cut off or damaged (", stbi_failure_reason(), "); replace or remove it");
  return {shape, {pixels.get(), pixels.get() + shape.size()}, {0}};
}

ImageSet read_class_folders(const fs::path& folder) {
  ImageSet set;
  for (const fs::path& entry : entries_of(folder / "train")) {
    if (fs::is_directory(entry)) set.classes.push_back(entry.filename().string());
  }
  const Listing train = list_split(folder / "train", set.classes);
  const Listing test = list_split(folder / "test", set.classes);

  ImageShape shape = stored_shape(train.files.front());
  for (const Listing* listing : {&train, &test}) {
    for (const fs::path& file : listing->files) {
      const ImageShape own = stored_shape(file);
      require(own.height == shape.height && own.width == shape.width, file.string(), " is ", own.width,
              " wide and ", own.height, " high, but ", train.files.front().string(), " is ", shape.width,
              " wide and ", shape.height, " high; all images must have one size");
      shape.channels = std::max(shape.channels, own.channels);  // one colour image makes them all colour
    }
  }
  set.train = decode(train, shape);
  set.test = decode(test, shape);
  return set;
}

}  // namespace attnpos::examples
