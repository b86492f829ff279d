// Cases that any release can compile, for `benchmarks/run release`. Prints the median milliseconds of each.
#include <attnpos/attnpos.hpp>
#include <cstdio>

#include "timing.hpp"

using namespace attnpos;
using namespace attnpos::benchmarks;

namespace {

void report(const char* name, int rounds, const std::function<void()>& job) {
  std::vector<double> times(static_cast<std::size_t>(rounds));
  job();
  for (double& time : times) time = milliseconds(job);
  std::printf("%s\t%.4f\n", name, median(times));
}

void attention(const char* name, const AnyEncoding<Backend>& encoding, Index batch, Index tokens,
               Index size) {
  const auto noise = [&] {
    return Tensor<Backend>(Eigen::MatrixXf::Random(batch * tokens, 4 * size) * 1.7F);
  };
  const AttentionInputs inputs{noise(), noise(), noise(), noise(), Layout::packed(Indices(batch, tokens))};
  const AttentionFunction<AnyEncoding<Backend>, Backend> attend({.width = 4 * size, .heads = 4}, encoding);
  Tape<Backend> tape;
  report(name, tokens > 128 ? 15 : 100, [&] { inputs.forward_and_backward(attend, tape); });
}

}  // namespace

int main() try {
  attention("no encoding", NoEncoding{}, 8, 512, 64);
  attention("CoPE", CoPE<>{}, 8, 512, 64);
  attention("CoPE, 513 positions", CoPE<>{513}, 8, 512, 64);
  attention("CoPE, 32 x 4 x 128 x 16", CoPE<>{16}, 32, 128, 16);
  attention("no encoding, 32 x 4 x 128 x 16", NoEncoding{}, 32, 128, 16);

  Decoder<CoPE<>, Backend> counter({.vocabulary = 17, .width = 32, .layers = 2, .heads = 2}, {64});
  TokenBatch programs;
  for (Index n = 0; n < 32; ++n) programs.add_question(Indices(5 + n * 37 % 145, n % 17), 0);
  Trainer trainer(counter.parameters(), {});
  report("a Counting step", 100,
         [&] { trainer.step([&](auto& tape, Index) { return counter.loss(tape, programs); }); });

  VisionTransformer<DistanceDecay<>, Backend> vision(
      {.image = {28, 28}, .classes = 10, .width = 64, .layers = 4, .heads = 4});
  const Eigen::MatrixXf images = Eigen::MatrixXf::Random(128, Index{28} * 28);
  Trainer seer(vision.parameters(), {});
  report("a vision transformer's step", 20,
         [&] { seer.step([&](auto& tape, Index) { return vision.loss(tape, images, Indices(128, 1)); }); });

  const auto decode = [](const char* name, const AnyEncoding<Backend>& encoding, Index width, Index context) {
    const Decoder<AnyEncoding<Backend>, Backend> model(
        {.vocabulary = 256, .width = width, .layers = 2, .heads = 4}, encoding);
    Cache<Backend> cache;
    model.next_logits(Indices(context, 1), cache);
    report(name, 100, [&] { model.next_logits({1}, cache); });
  };
  decode("decoding with RoPE, after 1,024", RoPE<>{}, 256, 1024);
  decode("decoding with CoPE, after 1,024", CoPE<>{}, 256, 1024);
  decode("decoding with CoPE, width 64, after 64", CoPE<>{}, 64, 64);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
