// Forward + backward as a host calls it, in the protocol of contest.py. It compiles with any release.
#include <array>
#include <attnpos/attnpos.hpp>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "../timing.hpp"

using namespace attnpos;
using B = Cpu<float>;
using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The folder, then `tape` or `eigen`, then `cope` or `none`.
int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("benchmarks/run host starts this program");
  const std::string folder = argv[1];
  const bool on_tape = std::string(argv[2]) == "tape";
  const auto settings = nlohmann::json::parse(std::ifstream(folder + "/case.json"));
  const auto [batch, heads, tokens, size] = settings["shape"].get<std::array<Index, 4>>();

  std::ifstream inputs(folder + "/inputs", std::ios::binary);
  const auto next = [&](Shape shape) {
    Rows values(shape.rows, shape.cols);
    inputs.read(reinterpret_cast<char*>(values.data()), 4 * values.size());
    return Eigen::MatrixXf(values);
  };
  const Shape per_token{batch * tokens, heads * size};
  const std::array x{next(per_token), next(per_token), next(per_token), next(per_token)};  // q, k, v, dy
  const std::array<Tensor<B>, 4> t{Tensor<B>(x[0]), Tensor<B>(x[1]), Tensor<B>(x[2]), Tensor<B>(x[3])};
  const AnyEncoding<B> cope = CoPE<>{settings["table"][0]};
  AttentionFunction<AnyEncoding<B>> attend({.heads = heads, .head_size = size},
                                           std::string(argv[3]) == "cope" ? cope : NoEncoding{});
  for (auto& [name, table] : attend.parameters()) table.assign(next(table.shape()));
  const CallOptions<B> options{Layout::packed(Indices(batch, tokens))};

  Tape<B> tape;
  const auto run = [&](bool keep) -> std::array<Eigen::MatrixXf, 2> {
    if (!on_tape) {
      auto call = attend.forward(x[0], x[1], x[2], options);
      return {call.output(), call.backward(x[3]).queries};
    }
    tape.clear();
    const auto q = tape.variable(t[0]);
    const auto y = attend.forward(tape, q, tape.variable(t[1]), tape.variable(t[2]), options);
    tape.backward(y, t[3]);
    if (!keep) return {};
    return {y.to_matrix(), tape.gradient(q).to_matrix()};
  };

  for (std::string command; std::getline(std::cin, command);) {
    const double taken = command == "time" ? benchmarks::milliseconds([&] { run(false); }) : 0;
    if (command == "check") {
      const auto results = run(true);
      for (const int n : {0, 1}) {
        const Rows rows = results[n];
        std::ofstream(folder + (n == 0 ? "/outputs/output" : "/outputs/dq"), std::ios::binary)
            .write(reinterpret_cast<const char*>(rows.data()), 4 * rows.size());
      }
    }
    std::cout << taken << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
