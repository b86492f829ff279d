#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>

#include "attnpos/io/file.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::uint8_t>;

struct IdxArray {
  fs::path path;
  Indices extents;
  Bytes values;
};

/// The files named [PREFIX]`stem`-`kind`-ubyte[.gz], by their prefix. Mirrors write "images-idx3" or
/// "images.idx3", EMNIST has a prefix and "test" for "t10k", and torchvision keeps the files under NAME/raw.
std::map<std::string, fs::path> idx_files(const fs::path& folder, const std::string& stem,
                                          const std::string& kind) {
  std::map<std::string, fs::path> found;
  const std::string other_stem = stem.starts_with("t10k") ? "test" + stem.substr(4) : stem;
  for (const char* below : {"", "raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw", "EMNIST/raw", "gzip"}) {
    if (!found.empty() || !fs::is_directory(folder / below)) continue;
    for (const auto& entry : fs::directory_iterator(folder / below)) {
      std::string name = entry.path().filename().string();
      if (name.starts_with('.') || !entry.is_regular_file()) continue;
      for (char& c : name)
        c = c == '.' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      if (name.ends_with("-gz")) name.resize(name.size() - 3);
      for (const std::string& ending :
           {to_text(stem, "-", kind, "-ubyte"), to_text(other_stem, "-", kind, "-ubyte")}) {
        if (!name.ends_with(ending)) continue;
        fs::path& path = found[name.substr(0, name.size() - ending.size())];
        if (path.empty() || entry.path() < path) path = entry.path();  // the unzipped one first
      }
    }
  }
  return found;
}

fs::path find_idx(const fs::path& folder, const std::string& stem, const std::string& kind) {
  const auto found = idx_files(folder, stem, kind);
  require(!found.empty(), folder.string(), " has no ", stem, "-", kind, "-ubyte, zipped (.gz) or not");
  require(found.size() == 1 || found.contains(""), folder.string(), " holds several data sets, such as ",
          found.begin()->second.filename().string(), " and ", found.rbegin()->second.filename().string(),
          "; give a folder with one");
  return found.begin()->second;
}

/// EMNIST stores its images column by column.
void turn_upright(IdxArray& images) {
  const Index rows = images.extents[1];
  const Index cols = images.extents[2];
  const Bytes stored = images.values;
  for (Index n = 0; n < std::ssize(stored); ++n)
    images.values[n - n % (rows * cols) + n % cols * rows + n / cols % rows] = stored[n];
  std::swap(images.extents[1], images.extents[2]);
}

/// zlib passes a file that is not zipped through.
class MaybeZipped {
 public:
  explicit MaybeZipped(const fs::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) io::throw_file_error("read", path);
  }

  /// At most `count` bytes. Memory follows the bytes that are there, not a header's promise.
  Bytes read(Index count) const {
    Bytes bytes;
    for (int got = 1; got > 0 && std::ssize(bytes) < count;) {
      const Index before = std::ssize(bytes);
      const Index piece = std::min<Index>(count - before, 1 << 16);
      bytes.resize(before + piece);
      got = gzread(file_.get(), bytes.data() + before, piece);
      bytes.resize(before + std::max(got, 0));
    }
    int status = Z_OK;
    const char* cause = gzerror(file_.get(), &status);
    require(status == Z_OK, path_.string(), " is cut off or damaged (", cause, "); download it again");
    return bytes;
  }

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

/// 0, 0, 8 for unsigned bytes, the number of axes, then each extent in 4 big-endian bytes.
IdxArray read_idx(const fs::path& path, Index axes) {
  constexpr Index limit = Index{4} << 30;
  const MaybeZipped file(path);
  const Bytes header = file.read(4 + 4 * axes);
  require(std::ssize(header) == 4 + 4 * axes, path.string(), " is empty or cut off: it has only ",
          header.size(), " bytes; download it again");
  require(header[0] == 0 && header[1] == 0 && header[2] == 8 && header[3] == axes, path.string(),
          " is not an IDX file of bytes with ", axes, " axes");
  IdxArray array{path, {}, {}};
  Index promised = 1;
  for (Index axis = 0; axis < axes; ++axis) {
    Index& extent = array.extents.emplace_back(0);
    for (Index n = 0; n < 4; ++n) extent = extent * 256 + header[4 + 4 * axis + n];
    require(extent > 0, path.string(), " holds no data");
    require(extent <= limit / promised, path.string(), ": its header promises ", promised, " x ", extent,
            " bytes or more, above the limit of ", limit);
    promised *= extent;
  }
  array.values = file.read(promised + 1);
  require(std::ssize(array.values) <= promised, path.string(), " is too long: its header promises ", promised,
          " bytes of data, but it has more; download it again");
  require(std::ssize(array.values) == promised, path.string(), " is cut off: its header promises ", promised,
          " bytes of data, but it has ", array.values.size(), "; download it again");
  return array;
}

Images read_split(const fs::path& folder, const std::string& split) {
  IdxArray images = read_idx(find_idx(folder, split + "-images", "idx3"), 3);
  if (images.path.filename().string().starts_with("emnist")) turn_upright(images);
  const IdxArray labels = read_idx(find_idx(folder, split + "-labels", "idx1"), 1);
  require(images.extents[0] == labels.extents[0], images.path.string(), " has ", images.extents[0],
          " images, but ", labels.path.string(), " has ", labels.extents[0], " labels");
  return {{images.extents[1], images.extents[2], 1},
          std::move(images.values),
          {labels.values.begin(), labels.values.end()}};
}

}  // namespace

bool is_idx_folder(const fs::path& folder) { return !idx_files(folder, "train-images", "idx3").empty(); }

ImageSet read_idx_folder(const fs::path& folder) {
  ImageSet set{read_split(folder, "train"), read_split(folder, "t10k"), {}};
  require(set.train.shape == set.test.shape, folder.string(), ": the training images are ", set.train.shape,
          ", but the test images are ", set.test.shape);
  const auto highest = [](const Images& images) {
    return *std::max_element(images.labels.begin(), images.labels.end());
  };
  for (Index label = 0; label <= std::max(highest(set.train), highest(set.test)); ++label)
    set.classes.push_back(std::to_string(label));
  return set;
}

}  // namespace attnpos::examples
