// The readers of images, and their preparation.
#include <zlib.h>

#include <set>
#include <vips/vips8>

#include "support/compare.hpp"
#include "vit/preprocess.hpp"

namespace data_test {

using namespace attnpos;
using namespace attnpos::examples;
using namespace attnpos::testing;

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

  /// Two rows of `samples`, with 1 to 4 channels. Written by hand, so that the reader's library has no part
  /// in it.
  std::filesystem::path write_samples(const std::string& name, int channels, const std::vector<int>& samples,
                                      int bits = 8) const {
    const auto big_endian = [](std::size_t n) {
      return std::string{char(n >> 24), char(n >> 16), char(n >> 8), char(n)};
    };
    const auto chunk = [&](const std::string& body) {
      return big_endian(body.size() - 4) + body +
             big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
    };
    std::string rows(1, 0);
    for (const int sample : samples) rows += big_endian(sample).substr(4 - bits / 8);
    rows += rows;
    uLongf size = compressBound(rows.size());
    std::string packed(size, 0);
    compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(rows.data()),
             rows.size());
    const std::string kind{char(bits), "\0\4\2\6"[channels - 1], 0, 0, 0};
    return write(name, "\x89PNG\r\n\x1a\n" +
                           chunk("IHDR" + big_endian(samples.size() / channels) + big_endian(2) + kind) +
                           chunk("IDAT" + packed.substr(0, size)) + chunk("IEND"));
  }

  /// Of one opaque colour.
  void write_png(const std::string& name, int width, int channels, int value) const {
    std::vector<int> samples(static_cast<std::size_t>(width) * channels, value);
    for (std::size_t n = 3; channels == 4 && n < samples.size(); n += 4) samples[n] = 255;
    write_samples(name, channels, samples);
  }
};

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
  for (int n = 1; n <= 5; ++n) write(to_text("cifar-10-batches-bin/data_batch_", n, ".bin"), record + record);
  write("cifar-10-batches-bin/test_batch.bin", record);
  const ImageSet set = load_dataset("cifar10", path);
  BOOST_TEST(set.train.count() == 10);
  BOOST_TEST(set.classes[set.test.labels[0]] == "horse");
  for (std::size_t n = 0; n < 3072; ++n) BOOST_REQUIRE(set.test.pixels[n] == (n % 3 == 0 ? 255 : 0));

  write("cifar-10-batches-bin/test_batch.bin", record.substr(1));
  BOOST_TEST(throws([&] { read_cifar_folder(path); }, {"test_batch.bin", "3072", "3073"}));
}

BOOST_AUTO_TEST_CASE(class_folders_load_resize_an_odd_image_and_name_a_bad_one) {
  write_png("train/cat/a.PNG", 3, 1, 10);
  write_png("train/dog/b.png", 3, 4, 20);
  write_png("test/dog/c.png", 3, 3, 30);
  write("train/dog/.DS_Store", "x");
  write("train/README.txt", "x");
  const ImageSet set = load_dataset("folder", path);
  BOOST_TEST((set.train.shape == ImageShape{2, 3, 3} && set.train.image(0)[17] == 10 &&
              set.train.image(1)[0] == 20));
  BOOST_TEST(set.test.labels == Indices{1});

  write_png("test/dog/d.png", 5, 3, 40);
  const ImageSet mixed = read_class_folders(path);
  BOOST_TEST((mixed.resized && mixed.test.shape == set.train.shape && mixed.test.image(1)[8] == 40));
  BOOST_TEST((read_class_folders(path, 4).train.shape == ImageShape{4, 4, 3}));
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

BOOST_AUTO_TEST_CASE(sixteen_bits_load_as_their_eight_bit_twin_in_any_part_of_their_range) {
  for (const auto& [step, offset] : {std::pair{257, 0}, {1, 0}, {1, 1024}, {16, 0}}) {
    for (const int channels : {1, 3}) {
      const std::vector<std::uint8_t> twin{0, 17, 249, 3, 200, 128, 0, 17, 249, 3, 200, 128};
      std::vector<int> samples(twin.begin(), twin.begin() + 6);
      for (int& sample : samples) sample = sample * step + offset;
      for (const char* name : {"train/a/1.png", "test/a/1.png"}) write_samples(name, channels, samples, 16);
      BOOST_TEST((read_class_folders(path).train.pixels == twin), step << " " << offset << " " << channels);
    }
  }
}

BOOST_AUTO_TEST_CASE(what_is_transparent_is_white) {
  for (const int bits : {8, 16}) {
    const int opaque = (1 << bits) - 1;
    for (const auto& file : {write_samples("grey.png", 2, {0, 0, 0, opaque}, bits),
                             write_samples("colour.png", 4, {0, 0, 0, 0, 0, 0, 0, opaque}, bits)})
      BOOST_TEST((ImageFile(file).pixels({2, 2, 1}, {}) == std::vector<std::uint8_t>{255, 0, 255, 0}),
                 file << bits);
  }
}

BOOST_AUTO_TEST_CASE(a_jpeg_is_turned_upright_and_damage_is_refused) {
  std::vector<int> samples(32, 0);
  std::fill_n(samples.begin(), 16, 255);
  const ImageFile png(write_samples("a [1].png", 1, samples));
  vips::VImage sideways =
      vips::VImage::new_from_source(vips::VSource::new_from_file((path / "a [1].png").c_str()), "").copy();
  sideways.set("orientation", 6);  // its left side is the top
  sideways.write_to_file((path / "a.jpg").c_str());
  const ImageFile jpeg(path / "a.jpg");
  BOOST_TEST((jpeg.shape() == ImageShape{32, 2, 1}));
  BOOST_TEST((jpeg.pixels(jpeg.shape(), {})[1] > 240 && jpeg.pixels(jpeg.shape(), {})[62] < 15));

  std::filesystem::resize_file(path / "a.jpg", std::filesystem::file_size(path / "a.jpg") - 6);
  BOOST_TEST(throws([&] { jpeg.pixels(jpeg.shape(), {}); }, {"a.jpg", "cut off"}));
  const std::string whole = read_bytes(path / "a [1].png");
  for (std::size_t at = 16; at < whole.size() - 12; ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    BOOST_TEST(
        throws([&] { ImageFile(write("flipped.png", flipped)).pixels(png.shape(), {}); }, {"flipped.png"}),
        "byte " << at);
  }
}

BOOST_AUTO_TEST_CASE(class_folders_load_in_their_usual_layouts) {
  for (int n = 0; n < 5; ++n) {
    write_png(to_text("unsplit/caf\u00e9/deeper/", n, ".png"), 3, 1, n);
    write_png(to_text("unsplit/tea/", n), 3, 1, n);
  }
  write("unsplit/tea/notes.docx", "x");
  const ImageSet unsplit = load_dataset("mnist", path / "unsplit");
  BOOST_TEST((unsplit.name == "unsplit" && unsplit.train.count() == 8 && unsplit.test.count() == 2));
  BOOST_TEST(unsplit.test.labels[0] != unsplit.test.labels[1]);

  write_png("archive/inner/Train/caf\u00e9/1.png", 3, 1, 0);
  write_png("archive/inner/Train/tea/1.png", 3, 1, 0);
  write_png("archive/inner/val/cafe\u0301/1.png", 3, 1, 0);
  write_png("archive/inner/val/Tea/1.png", 3, 1, 0);
  BOOST_TEST(load_dataset("folder", path / "archive").test.labels == (Indices{1, 0}));
  write_png("archive/inner/Train/\xba\xe1/1.png", 3, 1, 0);
  BOOST_TEST(throws([&] { load_dataset("folder", path / "archive"); }, {"\\272\\341", "UTF-8"}));
}

BOOST_AUTO_TEST_CASE(emnist_loads_under_its_own_names_and_upright) {
  for (const std::string& split : std::vector<std::string>{"train", "test"}) {
    write("emnist-letters-" + split + "-images-idx3-ubyte", idx({1, 2, 3}, "abcdef"));
    write("emnist-letters-" + split + "-labels-idx1-ubyte", idx({1}, {1}));
  }
  const ImageSet set = load_dataset("mnist", path);
  BOOST_TEST(std::string(set.test.pixels.begin(), set.test.pixels.end()) == "adbecf");
  BOOST_TEST(set.name != "mnist");
  write("emnist-digits-train-images-idx3-ubyte", "");
  BOOST_TEST(throws([&] { load_dataset("mnist", path); }, {"several data sets"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace data_test
