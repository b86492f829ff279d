// The readers of images, and their preparation.
#include <stb/stb_image_write.h>
#include <zlib.h>

#include <set>

#include "support/compare.hpp"
#include "vit/preprocess.hpp"

using namespace attnpos;
using namespace attnpos::examples;
using namespace attnpos::testing;

namespace {

std::string idx(const std::vector<char>& extents, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(extents.size())};
  for (const char extent : extents) bytes += std::string{0, 0, 0, extent};
  return bytes + values;
}

struct Folder : TemporaryFolder {
  void write_zipped(const std::string& name, const std::string& bytes) const {
    gzFile file = gzopen((path / name).c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
  }

  void write_png(const std::string& name, int width, int channels, std::uint8_t value) const {
    const std::vector<std::uint8_t> pixels(static_cast<std::size_t>(width) * 2 * channels, value);
    stbi_write_png(write(name, "").c_str(), width, 2, channels, pixels.data(), 0);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(example_data, Folder)

BOOST_AUTO_TEST_CASE(idx_files_load_as_mirrors_name_and_pack_them) {
  const std::string images = idx({2, 1, 3}, "abcdef");
  write_zipped("train-images-idx3-ubyte.gz", images);
  write("train-labels.idx1-ubyte", idx({2}, {2, 0}));
  write("t10k-images-idx3-ubyte.gz", images);  // unzipped by a browser that kept the name
  write("t10k-labels-idx1-ubyte", idx({2}, {1, 1}));
  const ImageSet set = load_dataset("mnist", path);
  BOOST_TEST((set.train.shape == ImageShape{1, 3, 1} && set.train.pixels == set.test.pixels &&
              set.train.image(1)[0] == 'd'));
  BOOST_TEST(set.train.labels == (Indices{2, 0}));

  write("t10k-labels-idx1-ubyte", idx({3}, {1, 1, 1}));
  BOOST_TEST(throws([&] { read_idx_folder(path); }, {"2 images", "3 labels"}));
  write("t10k-images-idx3-ubyte.gz", idx({127, 127, 127}, "abc"));
  BOOST_TEST(throws([&] { read_idx_folder(path); }, {"t10k-images", "cut off", "2048383", "3"}));
  write("t10k-images-idx3-ubyte.gz", images + "g");
  BOOST_TEST(throws([&] { read_idx_folder(path); }, {"t10k-images", "too long", "6 bytes"}));
  write("t10k-images-idx3-ubyte.gz", images.substr(0, 4) + std::string(12, '\xff'));
  BOOST_TEST(throws([&] { read_idx_folder(path); }, {"t10k-images", "4294967295", "limit"}));
  write("train-images-idx3-ubyte.gz", read_bytes(path / "train-images-idx3-ubyte.gz").substr(0, 20));
  BOOST_TEST(throws([&] { read_idx_folder(path); }, {"train-images", "cut off"}));
}

BOOST_AUTO_TEST_CASE(a_cifar_record_with_only_red_loads_as_red) {
  const std::string record = '\7' + std::string(1024, '\xff') + std::string(2048, '\0');
  for (int n = 1; n <= 5; ++n)
    write(detail::text("cifar-10-batches-bin/data_batch_", n, ".bin"), record + record);
  write("cifar-10-batches-bin/test_batch.bin", record);
  const ImageSet set = load_dataset("cifar10", path);
  BOOST_TEST(set.train.count() == 10);
  BOOST_TEST(set.classes[set.test.labels[0]] == "horse");
  for (std::size_t n = 0; n < 3072; ++n) BOOST_REQUIRE(set.test.pixels[n] == (n % 3 == 0 ? 255 : 0));

  write("cifar-10-batches-bin/test_batch.bin", record.substr(1));
  BOOST_TEST(throws([&] { read_cifar_folder(path); }, {"test_batch.bin", "3072", "3073"}));
}

BOOST_AUTO_TEST_CASE(class_folders_load_and_name_an_odd_image) {
  write_png("train/cat/a.PNG", 3, 1, 10);
  write_png("train/dog/b.png", 3, 4, 20);
  write_png("test/dog/c.png", 3, 3, 30);
  write("train/dog/.DS_Store", "x");
  write("train/README.txt", "x");
  const ImageSet set = load_dataset("folder", path);
  BOOST_TEST((set.train.shape == ImageShape{2, 3, 3} && set.train.image(0)[17] == 10 &&
              set.train.image(1)[0] == 20));
  BOOST_TEST(set.test.labels == Indices{1});

  write_png("test/dog/d.png", 5, 3, 0);
  BOOST_TEST(throws([&] { read_class_folders(path); }, {"d.png", "5 wide", "3 wide"}));
  write("test/dog/d.png", read_bytes(path / "test/dog/c.png").substr(0, 45));
  BOOST_TEST(throws([&] { read_class_folders(path); }, {"d.png", "cut off"}));
  write_png("test/bird/e.png", 3, 3, 0);
  BOOST_TEST(throws([&] { read_class_folders(path); }, {"bird", "train/ does not have"}));
}

BOOST_AUTO_TEST_CASE(augmentation_only_shifts_and_mirrors) {
  const Images image{{1, 3, 1}, {1, 2, 3}, {0}};
  const ImageRows rows = prepare(image, Indices(300, 0), {{0}, {1}}, {1, true, Random(1)});
  std::set<int> seen;
  for (Index n = 0; n < rows.rows(); ++n)
    seen.insert(static_cast<int>(100 * rows(n, 0) + 10 * rows(n, 1) + rows(n, 2)));
  BOOST_TEST((seen == std::set<int>{0, 123, 321, 12, 210, 230, 32}));
}

BOOST_AUTO_TEST_SUITE_END()
