// Built alone, header-only and under ThreadSanitizer.
#include <iostream>
#include <thread>

#include "attnpos/attnpos.hpp"

int main() try {
  using namespace attnpos;
  const Decoder<Combine<CoPE<PerHead>, RoPE<>>> model(
      {.vocabulary = 9, .width = 16, .layers = 2, .heads = 2});
  const auto work = [&](Index first) {
    TokenBatch batch;
    batch.add_text(generate(model, {first}, {.max_tokens = 40, .temperature = 1}));
    Tape<Cpu<float>> tape;
    tape.backward(model.loss(tape, batch));
    return tape.gradient(model.parameters().at("block.0.cope.table")).to_vector();
  };

  std::vector<std::vector<float>> results(4);
  std::vector<std::thread> callers;
  for (Index n = 0; n < 4; ++n) callers.emplace_back([&, n] { results[n] = work(n); });
  for (std::thread& caller : callers) caller.join();
  for (Index n = 0; n < 4; ++n)
    require(results[n] == work(n) && results[n] != results[(n + 1) % 4], "caller ", n,
            " differs from the serial result");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
