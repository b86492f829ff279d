// attnpos's side of attention.py, which describes the protocol.
#include <fstream>
#include <iostream>
#include <string>

#include "attnpos/encodings/cope.hpp"
#include "timing.hpp"

using namespace attnpos;
using namespace attnpos::benchmarks;

int main(int argc, char** argv) try {
  require(argc == 7, "usage: attention_worker FOLDER BATCH HEADS TOKENS HEAD_SIZE POSITIONS");
  const std::string folder = argv[1];
  const Index batch = std::stol(argv[2]);
  const Index heads = std::stol(argv[3]);
  const Index tokens = std::stol(argv[4]);
  const Index size = std::stol(argv[5]);
  const Index positions = std::stol(argv[6]);
  milliseconds([] {});
  const double idle = megabytes();

  std::ifstream file(folder + "/inputs", std::ios::binary);
  const auto next = [&](Index rows, Index cols) {
    detail::RowMajorMatrix<float> values(rows, cols);
    require(static_cast<bool>(file.read(reinterpret_cast<char*>(values.data()), 4 * values.size())), folder,
            "/inputs is too short");
    return values;
  };
  const auto per_token = [&] { return Tensor<Backend>(next(batch * tokens, heads * size)); };
  const AttentionInputs inputs{per_token(), per_token(), per_token(), per_token(),
                               Layout::packed(Indices(batch, tokens))};
  AttentionFunction<CoPE<>, Backend> attend({.heads = heads, .head_size = size}, {.positions = positions});
  attend.parameters().at("cope.table").assign(next(positions, size));

  Tape<Backend> tape;
  for (std::string command; std::getline(std::cin, command);) {
    if (command == "time") {
      std::cout << milliseconds([&] { inputs.forward_and_backward(attend, tape); }) << std::endl;
    } else if (command == "memory") {
      std::cout << megabytes() - idle << std::endl;
    } else {
      const auto x = inputs.forward_and_backward(attend, tape);
      std::ofstream out(folder + "/outputs", std::ios::binary);
      for (const auto& result : {x[0], tape.gradient(x[1]), tape.gradient(x[2]), tape.gradient(x[3]),
                                 tape.gradient(attend.parameters().at("cope.table"))}) {
        out.write(reinterpret_cast<const char*>(result.to_vector().data()), 4 * result.size());
      }
      out.close();
      std::cout << 0 << std::endl;
    }
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
