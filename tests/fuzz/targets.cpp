// libFuzzer targets for the readers. ATTNPOS_FUZZ_TARGET chooses one, which writes its input into the current
// folder. A reader may throw attnpos::Error; anything else is a finding. programs/test_fuzz.py runs them.
#include <cstdlib>
#include <iostream>

#include "attnpos/io/checkpoint.hpp"
#include "attnpos/io/gpt2_config.hpp"
#include "attnpos/io/llama_config.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "causal_embeddings/pairs.hpp"
#include "counting/programs.hpp"
#include "vit/images.hpp"

using namespace attnpos;
using namespace attnpos::examples;

namespace {

std::string write(const std::string& name, std::string_view bytes) {
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

/// Takes what comes before the first "@@" off `bytes`.
std::string_view next_part(std::string_view& bytes) {
  const std::string_view part = bytes.substr(0, bytes.find("@@"));
  bytes.remove_prefix(std::min(bytes.size(), part.size() + 2));
  return part;
}

void expect(bool holds, const char* promise) {
  if (holds) return;
  std::cerr << "broken: " << promise << '\n';
  std::abort();
}

template <class Read>
bool accepted(const Read& read) {
  try {
    read();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Puts the header's length before `bytes` if they begin with a brace, since few mutations would keep it
/// right.
std::string safetensors_file(std::string_view bytes) {
  if (!bytes.starts_with('{')) return write("file", bytes);
  const std::string_view header = next_part(bytes);
  const std::uint64_t length = header.size();
  return write("file", std::string(reinterpret_cast<const char*>(&length), 8).append(header).append(bytes));
}

void safetensors(std::string_view bytes) {
  io::SafetensorsReader file(safetensors_file(bytes));
  std::size_t numbers = 0;
  for (const std::string& name : file.names()) {
    accepted([&] { numbers += file.matrix<float>(name).size(); });
    accepted([&] { file.values<Index>(name); });
  }
  expect(numbers <= bytes.size(), "a file gives no more numbers than it has bytes");
}

void checkpoint(std::string_view bytes) {
  Parameters<Cpu<float>> parameters;
  const Scope scope(parameters, 1);
  const auto weight = scope.parameter("w", {1, 2}, init::constant(7));
  scope.describe({{"heads", 2}});
  Trainer trainer(parameters, {});
  const std::string file = safetensors_file(bytes);
  if (!accepted([&] { io::load(file, trainer); }))
    expect(weight.value().to_vector() == std::vector{7.F, 7.F} && trainer.steps_done() == 0,
           "a refused file changes nothing");
  io::read_notes(file);
}

void check_images(const ImageSet& set) {
  for (const Images* images : {&set.train, &set.test}) {
    expect(images->count() > 0 && std::ssize(images->pixels) == images->count() * images->shape.size(),
           "each label has an image");
    for (const Index label : images->labels)
      expect(label < std::ssize(set.classes), "each label has a class");
  }
}

void idx(std::string_view bytes) {
  const std::string_view labels = next_part(bytes);
  for (const std::string split : {"train", "t10k"}) {
    write(split + "-labels-idx1-ubyte", labels);
    write(split + "-images-idx3-ubyte", bytes);
  }
  check_images(read_idx_folder("."));
}

void cifar(std::string_view bytes) {
  for (int n = 1; n <= 5; ++n) write(to_text("data_batch_", n, ".bin"), bytes);
  write("test_batch.bin", bytes);
  check_images(read_cifar_folder("."));
}

/// The parts are more entries for the vocabulary of bytes, the merges, and a text.
void merges(std::string_view bytes) {
  static const std::string letters = [] {
    io::Tokenizer::bytes().save(".");
    return io::detail::read_description("vocab.json");
  }();
  write("vocab.json", letters.substr(0, letters.size() - 1).append(next_part(bytes)).append("}"));
  write("merges.txt", next_part(bytes));
  const io::Tokenizer tokenizer(".");
  expect(tokenizer.decode(tokenizer.encode(bytes)) == bytes, "decoding gives the text back");
}

/// The parts are a pre_tokenizer and a text.
void splits(std::string_view bytes) {
  write("step.json", next_part(bytes));
  const auto splitter = io::detail::read_json_object(
      "step.json", [](const nlohmann::json& json) { return io::detail::WordSplitter(json); });
  io::detail::Pattern::require_utf8(bytes);
  splitter.for_each_word(bytes, [](std::string_view word) { expect(!word.empty(), "a word has a byte"); });
}

void text(std::string_view bytes) {
  const std::string file = write("config.json", bytes);
  Vocabulary vocabulary;
  accepted([&] { expect(!read_programs(file, vocabulary).empty(), "there is a program"); });
  accepted([&] { expect(!read_pairs(file).at(0).cause.empty(), "a pair has a cause"); });
  accepted([&] { read_atomic(file); });
  accepted([&] { io::read_llama_config("."); });
  io::read_gpt2_config(".");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target = [] {
    const std::map<std::string, void (*)(std::string_view)> targets{
        {"safetensors", safetensors}, {"checkpoint", checkpoint}, {"idx", idx},  {"cifar", cifar},
        {"merges", merges},           {"splits", splits},         {"text", text}};
    const char* const name = std::getenv("ATTNPOS_FUZZ_TARGET");
    expect(name != nullptr && targets.contains(name), "ATTNPOS_FUZZ_TARGET names a target");
    return targets.at(name);
  }();
  // ATTNPOS_FUZZ_VERBOSE lets a test see that its seeds get through the whole reader.
  if (accepted([&] { target({data, size}); }) && std::getenv("ATTNPOS_FUZZ_VERBOSE") != nullptr)
    std::cerr << "accepted\n";
  return 0;
}
