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

/// zlib passes a file that is not zipped through. Memory follows the bytes that are there, not a header.
Bytes read_maybe_zipped(const fs::path& path) {
  constexpr unsigned piece = 1U << 20;
  constexpr std::size_t limit = std::size_t{4} << 30;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) io::detail::fail_on_errno("read", path);
  Bytes bytes;
  for (int got = 1; got > 0;) {
    require(bytes.size() <= limit, path.string(), " unpacks to more than the limit of ", limit, " bytes");
    bytes.resize(bytes.size() + piece);
    got = gzread(file.get(), bytes.data() + bytes.size() - piece, piece);
    bytes.resize(bytes.size() - piece + static_cast<std::size_t>(std::max(got, 0)));
  }
  int status = Z_OK;
  const char* cause = gzerror(file.get(), &status);
  require(status == Z_OK, path.string(), " is cut off or damaged (", cause, "); download it again");
  return bytes;
}

/// 0, 0, 8 for unsigned bytes, the number of axes, then each extent in 4 big-endian bytes.
IdxArray read_idx(const fs::path& path, Index axes) {
  IdxArray array{path, {}, read_maybe_zipped(path)};
  const Bytes& bytes = array.values;
  const Index header = 4 + 4 * axes;
  require(std::ssize(bytes) >= header, path.string(), " is empty or cut off: it has only ", bytes.size(),
          " bytes; download it again");
  require(bytes[0] == 0 && bytes[1] == 0 && bytes[2] == 8 && bytes[3] == axes, path.string(),
          " is not an IDX file of bytes with ", axes, " axes");
  double promised = 1;
  for (Index axis = 0; axis < axes; ++axis) {
    Index& extent = array.extents.emplace_back(0);
    for (Index n = 0; n < 4; ++n) extent = extent * 256 + bytes[4 + 4 * axis + n];
    promised *= static_cast<double>(extent);
  }
  const auto found = static_cast<double>(std::ssize(bytes) - header);
  require(promised > 0, path.string(), " holds no data");
  require(found == promised, path.string(), found < promised ? " is cut off" : " is too long",
          ": its header promises ", promised, " bytes of data, but it has ", found, "; download it again");
  array.values.erase(array.values.begin(), array.values.begin() + header);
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
