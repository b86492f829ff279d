#include <zlib.h>

#include <algorithm>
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

/// Mirrors write "images-idx3" or "images.idx3", and torchvision keeps the files under MNIST/raw.
fs::path find_idx(const fs::path& folder, const std::string& stem, const std::string& kind) {
  for (const char* below : {"", "raw", "MNIST/raw", "FashionMNIST/raw"}) {
    for (const char* joint : {"-", "."}) {
      for (const char* ending : {"", ".gz"}) {
        fs::path path = folder / below / detail::text(stem, joint, kind, "-ubyte", ending);
        if (fs::is_regular_file(path)) return path;
      }
    }
  }
  detail::fail(folder.string(), " has no ", stem, "-", kind, "-ubyte, zipped (.gz) or not");
}

/// zlib passes a file that is not zipped through.
class MaybeZipped {
 public:
  explicit MaybeZipped(const fs::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) io::detail::fail_on_errno("read", path);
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
  const IdxArray labels = read_idx(find_idx(folder, split + "-labels", "idx1"), 1);
  require(images.extents[0] == labels.extents[0], images.path.string(), " has ", images.extents[0],
          " images, but ", labels.path.string(), " has ", labels.extents[0], " labels");
  return {{images.extents[1], images.extents[2], 1},
          std::move(images.values),
          {labels.values.begin(), labels.values.end()}};
}

}  // namespace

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
