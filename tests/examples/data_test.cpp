// The experiments' generators and readers.
#include <stb/stb_image_write.h>
#include <zlib.h>

#include <set>

#include "counting/programs.hpp"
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

BOOST_AUTO_TEST_CASE(generated_programs_have_the_answer_that_running_them_gives) {
  Vocabulary vocabulary;
  const Programs programs = generate_programs({3, 200, 10}, 300, Random(1), vocabulary);
  std::map<std::string, int> used;
  for (std::size_t n = 0; n < 300; ++n) {
    std::map<std::string, int> values;
    std::string previous;
    for (const Index token : programs.tokens[n]) {
      const std::string& word = vocabulary.words()[token];
      ++used[word];
      if (word == "=") values[previous] = 0;
      if (word == "++;") BOOST_REQUIRE(++values.at(previous) <= 10);
      previous = word;
    }
    BOOST_TEST(vocabulary.words()[programs.answers[n]] == std::to_string(values.at(previous)));
    BOOST_TEST(programs.tokens[n].size() <= 4 * 200 + 2);
  }
  BOOST_TEST(std::abs(1.0 * used["pass;"] / used["="] - 10) < 1);
}

BOOST_AUTO_TEST_CASE(programs_load_as_people_save_them) {
  Vocabulary vocabulary;
  const Programs authors = read_programs(ATTNPOS_TEST_DATA "/reference/counting-3var/test.jsonl", vocabulary);
  BOOST_TEST(authors.answers.size() == 16);
  BOOST_TEST(authors.answers[0] == vocabulary.id("2"));

  const std::string line = R"({"context": "a = 0 ; a ++;", "question": "print a", "answer": "1"})";
  const Programs clean = read_programs(write("clean", line + "\n" + line + "\n"), vocabulary);
  const std::string other = R"({"answer": 1, "question": "PRINT\u00a0A", "context": ["a = 0 ;", "a ++;"]})";
  const Programs saved =
      read_programs(write("saved", "\xEF\xBB\xBF" + line + "\r\n\r\n" + other), vocabulary);
  BOOST_TEST((saved.tokens == clean.tokens && saved.answers == clean.answers));

  BOOST_TEST(throws([&] { read_programs(write("bad", line + "\n{\"context\": \"pass;\"}"), vocabulary); },
                    {"bad, line 2", "question"}));
  BOOST_TEST(
      throws([&] { read_programs(write("bad", line.substr(0, 30)), vocabulary); }, {"bad, line 1", "JSON"}));
  BOOST_TEST(throws([&] { read_programs(write("bad", ""), vocabulary); }, {"no program"}));
}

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
