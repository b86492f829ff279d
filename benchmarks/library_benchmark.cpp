// The benchmarks that need no PyTorch.
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <string>

#include "attention_inputs.hpp"
#include "attnpos/attnpos.hpp"
#include "memory.hpp"
#include "timing.hpp"
#include "user_rules.hpp"

using namespace attnpos;
using namespace attnpos::benchmarks;

namespace {

using Encoding = AnyEncoding<Backend>;

AttentionInputs normal_inputs(Index batch, Index tokens, Index width) {
  Random random(1);
  const auto normal = [&] {
    return Tensor<Backend>(Eigen::MatrixXf::NullaryExpr(batch * tokens, width,
                                                        [&] { return static_cast<float>(random.normal()); }));
  };
  return {normal(), normal(), normal(), normal(), Layout::packed(Indices(batch, tokens))};
}

std::vector<std::pair<std::string, Encoding>> all_encodings() {
  return {
      {"RoPE", RoPE<>{}},
      {"ALiBi", ALiBi{}},
      {"T5Bias", T5Bias<>{}},
      {"Kerple", Kerple<>{}},
      {"Forgetting", Forgetting<>{}},
      {"DistanceMlp, scalar", DistanceMlp<PerHead, ScalarForm>{}},
      {"DistanceDecay, scalar", DistanceDecay<PerHead, ScalarForm>{}},
      {"DistanceRatio, scalar", DistanceRatio<PerHead, ScalarForm>{}},
      {"Relative, 64 rows", Relative<PerHead>{}},
      {"CoPE, 64 rows", CoPE<>{}},
      {"CoPE per head, 64 rows", CoPE<PerHead>{}},
      {"CoPESlope (uncapped)", CoPESlope<>{}},
      {"CoPE + RoPE", Combine<CoPE<>, RoPE<>>{}},
      {"CoPE + Relative", Combine<CoPE<>, Relative<>>{}},
      {"CoPE, value gates", CoPE<SharedHeads, ValueGates>{}},
      {"CoPE, separate keys, with their projection", CoPE<SharedHeads, SeparateKeyGates>{}},
      {"CoPE, uncapped", CoPE<>{513}},
      {"Relative, uncapped", Relative<>{512}},
      {"Relative with values, 64 rows", Relative<PerHead, KeysAndValues>{}},
      {"Relative with values, uncapped", Relative<SharedHeads, KeysAndValues>{512}},
      {"DistanceMlp, vector, 64 rows", DistanceMlp<PerHead>{.max_distance = 63}},
      {"DistanceDecay, vector, 64 rows", DistanceDecay<PerHead>{.max_distance = 63}},
      {"DistanceRatio, vector, 64 rows", DistanceRatio<PerHead>{.max_distance = 63}},
      {"DistanceDecay, vector, uncapped", DistanceDecay<>{}},
      {"Fire", Fire<>{}},
      {"DAPE", DAPE<>{}},
      {"SoftCap", SoftCap{}},
      {"Sink", Sink{}},
      {"ScalableSoftmax", ScalableSoftmax{}},
      {"StickBreaking", StickBreaking{}},
      {"ThresholdRelative", ThresholdRelative{}},
      {"XPos", XPos{}},
      {"PoPE", PoPE{}},
      {"SelectiveRoPE", SelectiveRoPE{}},
      {"TransformerXL", TransformerXL{}},
      {"DeBERTa", DeBERTa{}},
      {"PaTH", PaTH{}},
      {"Inkling", Inkling{}},
#ifndef ATTNPOS_EXAMPLES_ON_CUDA
      {"A user's rule: soft cap", soft_cap_as_a_rule()},
      {"A user's rule: a sum of sigmoids", fading_as_a_rule()},
      {"A user's rule: CoPE, 64 rows", cope_as_a_rule()},
      {"A user's rule: a bias by head_curve, 512 rows", bias_as_a_rule()},
#endif
  };
}

/// Each timing stands right beside one with no encoding, so a busy moment hits both.
void encodings(const std::string& only) {
  const AttentionInputs inputs = normal_inputs(8, 512, 256);
  const AttentionOptions options{.width = 256, .heads = 4};
  const AttentionFunction<Encoding, Backend> plain(options, NoEncoding{});
  Tape<Backend> tape;
  fmt::print("{:<44}{:>8}{:>14}\n", "8 x 4 x 512 x 64, forward + backward", "ms", "/ no encoding");
  for (const auto& [name, encoding] : all_encodings()) {
    if (name.find(only) == std::string::npos) continue;
    const AttentionFunction<Encoding, Backend> attend(options, encoding);
    const auto times = median_milliseconds({[&] { inputs.forward_and_backward(attend, tape); },
                                            [&] { inputs.forward_and_backward(plain, tape); }},
                                           11);
    fmt::print("{:<44}{:>8.1f}{:>14.2f}\n", name, times[0], times[0] / times[1]);
  }
}

/// The shapes of from_python.py's race on a GPU. The tensors are floats, so the time includes rounding them.
void device_shapes(bool dry) {
#ifdef ATTNPOS_EXAMPLES_ON_CUDA
  configure_cuda({.bfloat16 = true});
#endif
  const std::vector<std::pair<std::string, Encoding>> all{{"none", NoEncoding{}},
                                                          {"CoPE", CoPE<>{}},
                                                          {"ALiBi", ALiBi{}},
                                                          {"Forgetting", Forgetting<>{}},
                                                          {"stick-breaking", StickBreaking{}}};
  const Index width = dry ? 128 : 1024, all_tokens = dry ? 128 : 16384;
  for (const Index size : {64, 128}) {
    for (Index tokens = dry ? 128 : 1024; tokens <= all_tokens; tokens *= 4) {
      const AttentionInputs inputs = normal_inputs(all_tokens / tokens, tokens, width);
      fmt::print("From C++, {} x {} x {} x {}\n", all_tokens / tokens, width / size, tokens, size);
      for (const auto& [name, encoding] : all) {
        const AttentionFunction<Encoding, Backend> attend({.width = width, .heads = width / size}, encoding);
        Tape<Backend> tape;
        fmt::print("  {:<36}{:>10.3f} ms\n", name,
                   median_milliseconds({[&] { inputs.forward_and_backward(attend, tape); }}, 11)[0]);
      }
    }
  }
}

/// The peak above the idle process, measured in a child, since a peak never falls.
double peak_megabytes(const Encoding& encoding, Index tokens) {
  void* const shared =
      mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED, "cannot share memory with a child process");
  if (fork() == 0) {
    const double idle = megabytes();
    Tape<Backend> tape;
    normal_inputs(1, tokens, 256)
        .forward_and_backward(AttentionFunction<Encoding, Backend>({.width = 256, .heads = 4}, encoding),
                              tape);
    *static_cast<double*>(shared) = megabytes() - idle;
    _exit(0);
  }
  int status = 1;
  require(wait(&status) > 0 && status == 0, "the measurement at ", tokens, " tokens failed");
  return *static_cast<double*>(shared);
}

void memory(const std::string& only) {
  fmt::print("{:<44}{:>8}{:>8}{:>8}\n", "peak MB at 1 x 4 x tokens x 64", 512, 5120, "ratio");
  for (const auto& [name, encoding] : all_encodings()) {
    if (name.find(only) == std::string::npos) continue;
    const double shorter = peak_megabytes(encoding, 512);
    const double longer = peak_megabytes(encoding, 5120);
    fmt::print("{:<44}{:>8.1f}{:>8.1f}{:>8.1f}\n", name, shorter, longer, longer / shorter);
  }
}

#ifndef ATTNPOS_EXAMPLES_ON_CUDA
/// CoPE on the host's own [batch, heads, tokens, size], with the clearing of its gradients.
void kernel_alone() {
  const AttentionInputs inputs = normal_inputs(8, 512, 256);
  const AttentionFunction<CoPE<>> attend({.width = 256, .heads = 4});
  Tape<Cpu<float>> tape;
  const kernel::Axes shape{8, 4, 512, 64}, rows{1, 1, 64, 64};
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(Index{1} << 20, 4) * 1.7F,
                        table = Eigen::MatrixXf::Zero(64, 64);
  Eigen::MatrixXf out = x, of_table = table;
  const auto in = [&](Index n) { return kernel::View(x.col(n).data(), shape); };
  const auto to = [&](Index n) { return kernel::MutableView(out.col(n).data(), shape); };
  const kernel::Problem problem{
      .queries = in(0),
      .keys = in(1),
      .values = in(2),
      .terms = {
          kernel::score_rule(CountedTableRule{}, kernel::query_curve(in(0), {table.data(), rows}, 0.125))}};
  std::vector<std::byte> scratch(kernel::plan(problem).scratch);
  const auto through_kernel = [&] {
    out.leftCols(3).setZero();
    kernel::forward(problem, to(3), {}, {scratch});
    kernel::backward(problem, to(3), in(3), {}, {to(0), to(1), to(2), {{to(0), {of_table.data(), rows}}}},
                     {scratch});
  };
  const auto times =
      median_milliseconds({through_kernel, [&] { inputs.forward_and_backward(attend, tape); }}, 21);
  fmt::print("CoPE at 8 x 4 x 512 x 64 through kernel.hpp: {:.2f} of the tape's time\n", times[0] / times[1]);
}
#endif

void long_head() {
  const AttentionInputs inputs = normal_inputs(1, 16384, 64);
  const AttentionFunction<CoPE<>, Backend> attend({.width = 64});
  Tape<Backend> tape;
  const double time = milliseconds([&] { inputs.forward_and_backward(attend, tape); });
  fmt::print("cope 1x1x16384x64 p64: {:.0f} ms, {:.0f} MB for the whole process\n", time, megabytes());
}

/// A Counting model and a batch of programs' lengths.
struct TrainingStep {
  Decoder<CoPE<>, Backend> model;
  Trainer<Backend> trainer{model.parameters(), {}};
  TokenBatch batch;

  TrainingStep(const DecoderOptions& options, Index positions, Index sequences, Index most_tokens)
      : model(options, {positions}) {
    Random random(1);
    for (Index n = 0; n < sequences; ++n) {
      Indices tokens(5 + random.below(most_tokens - 5));
      for (Index& token : tokens) token = random.below(options.vocabulary);
      batch.add_question(tokens, 0);
    }
  }

  void run() {
    trainer.step([&](Tape<Backend>& tape, Index) { return model.loss(tape, batch); });
  }
};

void threads() {
  fmt::print("{:<34}{:>12}{:>12}{:>8}\n", "ms per training step", "one thread", "default", "ratio");
  for (const auto& [width, sequences, tokens] :
       {std::array<Index, 3>{8, 1, 16}, {16, 4, 32}, {32, 32, 150}}) {
    TrainingStep step({.vocabulary = 17, .width = width, .layers = 2, .heads = 2}, 16, sequences, tokens);
    const auto on_threads = [&step](int count) {
      return [&step, count] {
        set_threads(count);
        step.run();
      };
    };
    const auto times = median_milliseconds({on_threads(1), on_threads(0)}, 20, 10);
    fmt::print("{:<34}{:>12.3f}{:>12.3f}{:>8.2f}\n",
               fmt::format("width {}, {} tokens in all", width, step.batch.tokens.size()), times[0], times[1],
               times[1] / times[0]);
  }
}

void paper_step() {
  TrainingStep step({.vocabulary = 17,
                     .width = 256,
                     .layers = 4,
                     .heads = 4,
                     .norm = Norm::post,
                     .activation = Activation::relu,
                     .dropout = 0.1,
                     .attention_dropout = 0.1},
                    513, 64, 610);
  const double time = median_milliseconds({[&] { step.run(); }}, 3)[0];
  fmt::print("a CoPE training step at the Counting paper's size ({} tokens): {:.0f} ms\n",
             step.batch.tokens.size(), time);
}

void decode() {
  const Decoder<CoPE<>, Backend> model({.vocabulary = 256, .width = 256, .layers = 2, .heads = 4});
  Cache<Backend> cache;
  for (const Index context : {1024, 2048, 4096, 8192}) {
    model.next_logits(Indices(context - cache.length(), 1), cache);
    const double time = median_milliseconds({[&] { model.next_logits({1}, cache); }}, 31)[0];
    fmt::print("a decoded token after {} tokens: {:.2f} ms\n", context, time);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string only = argc == 3 ? argv[2] : "";
  const std::map<std::string, std::function<void()>> suites{{"encodings", [&] { encodings(only); }},
                                                            {"memory", [&] { memory(only); }},

#ifndef ATTNPOS_EXAMPLES_ON_CUDA
                                                            {"kernel", kernel_alone},
#endif
                                                            {"gpu", [&] { device_shapes(only == "--dry"); }},
                                                            {"long", long_head},
                                                            {"threads", threads},
                                                            {"step", paper_step},
                                                            {"decode", decode}};
  require((argc == 2 || argc == 3) && suites.contains(argv[1]),
          "usage: library_benchmark encodings [NAME] | memory [NAME] | kernel | gpu [--dry] | long | threads "
          "| step | decode");
  suites.at(argv[1])();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
