// Trains with a rule of its own, and prints the instruction set, the threads and a norm of its results.
#include <attnpos/attnpos.hpp>
#include <iostream>
using namespace attnpos;

struct Fading {
  static constexpr std::string_view name = "fading";
  static constexpr Hooks hooks = Hooks::score_terms;
  static auto step(auto pair) { return sigmoid(pair.content); }
  static auto score(auto pair, auto sum) { return pair.score - log(1 + sum); }

  template <class Backend>
  struct Layer {
    Layer(const Fading&, const EncodingScope<Backend>&) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>&) const { return {score_rule(Fading{})}; }
  };
};

int main() try {
  set_threads(2);
  Decoder<Combine<CoPE<>, RoPE<>, Fading, StickBreaking>> model(
      {.vocabulary = 10, .width = 32, .heads = 2, .dropout = 0.1});
  TokenBatch batch;
  batch.add_text({1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 3, 5, 7, 9, 2, 4, 6, 8, 0, 0, 1});
  Trainer trainer(model.parameters(), {.steps = 3});
  trainer.run([&](auto& tape, Index) { return model.loss(tape, batch); });
  const double precise =
      Attention<CoPE<>, Cpu<double>>({.width = 8})(Eigen::MatrixXd::Identity(40, 8)).norm();
  std::cout << cpu_info().instruction_set << ' ' << cpu_info().threads << ' '
            << model(batch.tokens).norm() + precise << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
