// Cases that any release can compile, for `benchmarks/run release`. It prints the median milliseconds of the
// case that its argument names. With no argument, it lists them.
#include <attnpos/attnpos.hpp>
#include <cstdio>
#include <string>

#include "attention_inputs.hpp"
#include "timing.hpp"

using namespace attnpos;
using namespace attnpos::benchmarks;

namespace {

double attention(const AnyEncoding<Backend>& encoding, Index batch, Index tokens, Index size) {
  const auto noise = [&] {
    return Tensor<Backend>(Eigen::MatrixXf::Random(batch * tokens, 4 * size) * 1.7F);
  };
  const AttentionInputs inputs{noise(), noise(), noise(), noise(), Layout::packed(Indices(batch, tokens))};
  const AttentionFunction<AnyEncoding<Backend>, Backend> attend({.width = 4 * size, .heads = 4}, encoding);
  Tape<Backend> tape;
  const auto step = [&] { inputs.forward_and_backward(attend, tape); };
  return median_milliseconds({step}, tokens > 128 ? 15 : 100)[0];
}

double counting_step() {
  Decoder<CoPE<>, Backend> model({.vocabulary = 17, .width = 32, .layers = 2, .heads = 2}, {64});
  TokenBatch programs;
  for (Index n = 0; n < 32; ++n) programs.add_question(Indices(5 + n * 37 % 145, n % 17), 0);
  Trainer trainer(model.parameters(), {});
  const auto loss = [&](auto& tape, Index) { return model.loss(tape, programs); };
  return median_milliseconds({[&] { trainer.step(loss); }}, 100)[0];
}

double vision_step() {
  VisionTransformer<DistanceDecay<>, Backend> model(
      {.image = {28, 28}, .classes = 10, .width = 64, .layers = 4, .heads = 4});
  const Eigen::MatrixXf images = Eigen::MatrixXf::Random(128, Index{28} * 28);
  Trainer trainer(model.parameters(), {});
  const auto loss = [&](auto& tape, Index) { return model.loss(tape, images, Indices(128, 1)); };
  return median_milliseconds({[&] { trainer.step(loss); }}, 20)[0];
}

double decoding(const AnyEncoding<Backend>& encoding, Index width, Index context) {
  const Decoder<AnyEncoding<Backend>, Backend> model(
      {.vocabulary = 256, .width = width, .layers = 2, .heads = 4}, encoding);
  Cache<Backend> cache;
  model.next_logits(Indices(context, 1), cache);
  return median_milliseconds({[&] { model.next_logits({1}, cache); }}, 100)[0];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::pair<std::string, std::function<double()>>> cases{
      {"no encoding", [] { return attention(NoEncoding{}, 8, 512, 64); }},
      {"CoPE", [] { return attention(CoPE<>{}, 8, 512, 64); }},
      {"CoPE, 513 positions", [] { return attention(CoPE<>{513}, 8, 512, 64); }},
      {"CoPE, 32 x 4 x 128 x 16", [] { return attention(CoPE<>{16}, 32, 128, 16); }},
      {"no encoding, 32 x 4 x 128 x 16", [] { return attention(NoEncoding{}, 32, 128, 16); }},
      {"a Counting step", counting_step},
      {"a vision transformer's step", vision_step},
      {"decoding with RoPE, after 1,024", [] { return decoding(RoPE<>{}, 256, 1024); }},
      {"decoding with CoPE, after 1,024", [] { return decoding(CoPE<>{}, 256, 1024); }},
      {"decoding with CoPE, width 64, after 64", [] { return decoding(CoPE<>{}, 64, 64); }}};
  for (const auto& [name, measure] : cases) {
    if (argc == 1) std::puts(name.c_str());
    if (argc == 2 && name == argv[1]) std::printf("%.4f\n", measure());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
