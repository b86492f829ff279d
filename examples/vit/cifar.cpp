#include <array>

#include "attnpos/io/file.hpp"
#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

constexpr ImageShape cifar_shape{32, 32, 3};
constexpr Index plane = Index{32} * 32;
constexpr std::uintmax_t largest_batch = std::uintmax_t{4} << 30;  // an official one has 30 MB

/// A record is one label byte, then a plane each of red, green and blue.
void append_batch(const std::filesystem::path& path, Images& images) {
  std::ifstream in = io::open_for_reading(path);
  std::array<char, 1 + 3 * plane> record{};
  const auto size = std::filesystem::file_size(path);
  require(size > 0 && size % record.size() == 0, path.string(),
          " is cut off or not a CIFAR-10 binary batch: its ", size, " bytes are no whole number of ",
          record.size(), "-byte records");
  require(size <= largest_batch, path.string(), " has ", size, " bytes, above the limit of ", largest_batch);
  for (std::size_t n = 0; n < size / record.size(); ++n) {
    if (!in.read(record.data(), std::ssize(record))) io::throw_file_error("read", path);
    const Index label = static_cast<std::uint8_t>(record[0]);
    require(label < 10, path.string(), ", record ", n + 1, ": label ", label,
            " is not one of CIFAR-10's 10 classes");
    images.labels.push_back(label);
    for (Index pixel = 0; pixel < plane; ++pixel) {
      for (Index channel = 0; channel < 3; ++channel)
        images.pixels.push_back(static_cast<std::uint8_t>(record[1 + channel * plane + pixel]));
    }
  }
}

}  // namespace

ImageSet read_cifar_folder(const std::filesystem::path& folder) {
  const auto unpacked = folder / "cifar-10-batches-bin";
  const auto batches = std::filesystem::exists(unpacked) ? unpacked : folder;
  require(std::filesystem::exists(batches / "data_batch_1.bin"), folder.string(),
          " has neither CIFAR-10's binary batches (data_batch_1.bin ...) nor train/ and test/ folders of "
          "images; if it holds an archive, unpack that");
  ImageSet set{{cifar_shape, {}, {}},
               {cifar_shape, {}, {}},
               {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}};
  for (int n = 1; n <= 5; ++n) append_batch(batches / to_text("data_batch_", n, ".bin"), set.train);
  append_batch(batches / "test_batch.bin", set.test);
  return set;
}

}  // namespace attnpos::examples
