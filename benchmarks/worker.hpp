#pragma once

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "attention_inputs.hpp"
#include "memory.hpp"
#include "timing.hpp"

// attnpos's side of contest.py, which describes the protocol.
namespace attnpos::benchmarks {

using Json = nlohmann::json;
using Outputs = std::map<std::string, std::vector<float>>;

struct Job {
  Action run;
  std::function<Outputs()> check;
};

class Folder {
 public:
  explicit Folder(std::filesystem::path where)
      : path(std::move(where)),
        settings(Json::parse(std::ifstream(path / "case.json"))),
        inputs_(path / "inputs", std::ios::binary) {}

  RowMajorMatrix<float> next_input(Shape shape) {
    RowMajorMatrix<float> values(shape.rows, shape.cols);
    inputs_.read(reinterpret_cast<char*>(values.data()), 4 * values.size());
    require(inputs_.good(), path.string(), "/inputs is too short");
    return values;
  }

  void write(const Outputs& outputs) const {
    for (const auto& [name, values] : outputs)
      std::ofstream(path / "outputs" / name, std::ios::binary)
          .write(reinterpret_cast<const char*>(values.data()), 4 * std::ssize(values));
  }

  const std::filesystem::path path;
  const Json settings;

 private:
  std::ifstream inputs_;
};

inline int serve(int argc, const char* const* argv, const std::function<Job(Folder&)>& make) try {
  require(argc == 2, "a worker takes one folder; benchmarks/run starts it");
  wait_for_device();
  const double idle = megabytes();
  Folder folder(argv[1]);
  const Job job = make(folder);
  for (std::string command; std::getline(std::cin, command);) {
    if (command == "check") folder.write(job.check());
    std::cout << (command == "time" ? milliseconds(job.run) / folder.settings.value("new_tokens", 1)
                                    : megabytes() - idle)
              << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

}  // namespace attnpos::benchmarks
