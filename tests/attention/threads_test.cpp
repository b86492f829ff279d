// Built alone, header-only and under ThreadSanitizer.
#include <iostream>
#include <thread>

#include "attnpos/attnpos.hpp"

#ifdef _OPENMP
extern std::atomic<int> parallel_regions;  // of support/openmp_on_threads.cpp
#endif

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
  // Large enough for each kernel to share its tasks among threads, and for those to take each other's.
  Decoder<CoPE<PerHead>> wide({.vocabulary = 9, .width = 32, .heads = 4});
  TokenBatch batch;
  for (Index n = 0; n < 6; ++n) batch.add_text(Indices(static_cast<std::size_t>(20 + 25 * n), n));
  Trainer trainer(wide.parameters(), {.adam = {.muon = is_block_matrix}});
  const auto loss = [&](Tape<Cpu<float>>& tape, Index) { return wide.loss(tape, batch); };
  const double first = trainer.step(loss).loss;
  require(trainer.step(loss).loss < first, "a step on several threads does not lower the loss");
#ifdef _OPENMP
  require(parallel_regions > 10, "only ", parallel_regions.load(), " operations ran on several threads");
#endif
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
