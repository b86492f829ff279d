#pragma once

#include <iostream>
#include <limits>
#include <map>
#include <string>

#include "attnpos/attnpos.hpp"

// Runs an exported encoding for test_exported_code.py. A matrix goes in and out as a line of text: its name,
// and then its numbers, row by row.
namespace attnpos::testing {

using Matrix = RowMajorMatrix<double>;

inline void print(const std::string& name, const Matrix& x) {
  std::cout.precision(std::numeric_limits<double>::max_digits10);
  std::cout << name;
  for (Index n = 0; n < x.size(); ++n) std::cout << ' ' << x.data()[n];
  std::cout << '\n';
}

inline Matrix read(Shape shape) {
  Matrix x(shape.rows, shape.cols);
  for (Index n = 0; n < x.size(); ++n) std::cin >> x.data()[n];
  return x;
}

/// It prints its verdict, its first values from two seeds, or the output and the gradients of two sequences.
inline int drive(const AnyEncoding<Cpu<double>>& encoding, const EncodingCheck& check,
                 const std::string& job) {
  if (job == "check") {
    std::cout << check << '\n';
    return check ? 0 : 1;
  }
  AttentionOptions options;
  Index tokens = 0;
  std::cin >> options.width >> options.heads >> options.head_size >> options.trained_length >> tokens;
  for (const std::uint64_t seed : {1, 2}) {
    const Scope<Cpu<double>> scope(seed);
    const AttentionFunction<AnyEncoding<Cpu<double>>, Cpu<double>> attend(scope, options, encoding);
    Parameters<Cpu<double>> parameters = scope.parameters();
    if (job == "start") {
      for (const auto& [name, parameter] : parameters) print(name, parameter.value().to_matrix());
      continue;
    }
    Tape<Cpu<double>> tape;
    std::map<std::string, Tensor<Cpu<double>>> inputs;
    for (std::string name; std::cin >> name;) {
      const Shape shape{2 * tokens, name == "x" ? options.width : options.heads * options.head_size};
      if (parameters.contains(name)) {
        parameters.at(name).assign(read(parameters.at(name).shape()));
      } else {
        inputs[name] = tape.variable(read(shape));
      }
    }
    const auto y = attend.forward(tape, inputs["q"], inputs["k"], inputs["v"],
                                  {Layout::packed({tokens, tokens}), inputs["x"]});
    print("y", y.to_matrix());
    tape.backward(sum(y * stop_gradient(inputs["direction"])));
    for (const char* name : {"q", "k", "v", "x"}) print(name, tape.gradient(inputs[name]).to_matrix());
    for (const auto& [name, parameter] : parameters) print(name, tape.gradient(parameter).to_matrix());
    break;
  }
  return 0;
}

template <class Encoding>
int drive(const std::string& job) {
  return drive(Encoding{}, job == "check" ? check_encoding(Encoding{}) : EncodingCheck{}, job);
}

}  // namespace attnpos::testing
