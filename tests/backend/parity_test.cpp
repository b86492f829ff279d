// The Cuda backend against the Cpu backend, on a device or on thrust's OpenMP system.
#include "attnpos/attnpos.hpp"
#include "attnpos/kernel/cuda/gemm_call.hpp"
#include "support/cases.hpp"

namespace parity_test {

using namespace attnpos;
using namespace attnpos::testing;

using Host = Cpu<double>;
using Device = Cuda<double>;

template <class Backend>
std::vector<double> ten_losses() {
  Decoder<Combine<LearnedAbsolute, CoPE<PerHead>>, Backend> model(
      {.vocabulary = 7, .width = 12, .layers = 2, .heads = 3, .dropout = 0.1, .attention_dropout = 0.1},
      {{50}, {6}});
  const AdamOptions adam{.weight_decay = 0.1,
                         .muon = [](const std::string& name) { return name.ends_with("mlp_in.weight"); }};
  Trainer<Backend> trainer(model.parameters(), {10, cosine_rate(0.01, 10, 2), adam, 1});
  std::vector<double> losses;
  trainer.run(
      [&](Tape<Backend>& tape, Index step) {
        Random random(step);
        TokenBatch batch;
        for (const Index length : {40, 3, 17}) {
          Indices tokens(length);
          for (Index& token : tokens) token = random.below(7);
          length > 20 ? batch.add_text(tokens) : batch.add_question(tokens, 1);
        }
        return model.loss(tape, batch);
      },
      [&](const StepReport& report) {
        losses.push_back(report.loss);
        return true;
      });
  return losses;
}

BOOST_AUTO_TEST_SUITE(parity)

BOOST_AUTO_TEST_CASE(every_encoding_matches_the_cpu_with_dropout_in_any_workspace) {
  const auto host_cases = encoding_cases<Host>();
  const auto device_cases = encoding_cases<Device>();
  for (std::size_t n = 0; n < host_cases.size(); ++n) {
    for_each_scenario(host_cases[n], 3, [&](Scenario scenario) {
      scenario.options.dropout = 0.2;
      Attention<AnyEncoding<Host>, Host> host(scenario.options, host_cases[n].encoding);
      Attention<AnyEncoding<Device>, Device> device(scenario.options, device_cases[n].encoding);
      shake(host.parameters(), Random(1));
      device.parameters().copy_from(host.parameters());
      const auto wanted = forward_and_backward(host, scenario);
      for (const Index bytes : {Index{20'000}, Index{250'000}, CudaOptions{}.score_block_bytes}) {
        configure_cuda({.score_block_bytes = bytes});
        for (const auto& [name, ours] : forward_and_backward(device, scenario))
          BOOST_TEST(relative_error(ours, wanted.at(name), 1) < 1e-9, name << " with blocks of " << bytes);
      }
    });
  }
}

BOOST_AUTO_TEST_CASE(ten_training_steps_give_the_same_losses) {
  const std::vector<double> wanted = ten_losses<Host>();
  const std::vector<double> ours = ten_losses<Device>();
  for (std::size_t step = 0; step < 10; ++step) BOOST_TEST(std::abs(ours.at(step) - wanted.at(step)) < 1e-9);
}

BOOST_AUTO_TEST_CASE(inspection_matches) {
  Random random(1);
  const Matrix x = noise(40, 6, random);
  const auto wanted = Attention<CoPE<>, Host>({.width = 6, .heads = 2}, {5}).inspect(x);
  const auto ours = Attention<CoPE<>, Device>({.width = 6, .heads = 2}, {5}).inspect(x);
  BOOST_TEST(relative_error(ours.weights[1], wanted.weights[1]) < 1e-9);
  BOOST_TEST(relative_error(ours.gates[1], wanted.gates[1]) < 1e-9);
  BOOST_TEST(relative_error(ours.positions[1], wanted.positions[1]) < 1e-9);
}

BOOST_AUTO_TEST_CASE(cublas_gets_the_factors_swapped) {
  std::array<double, 3> places{};
  // out (2 x 5, stride 9) = left^T (stored 3 x 2, stride 7) right (3 x 5, stride 8)
  const auto call = detail::gpu::gemm_call<Device, double>(
      {&places[0], 2, 5, 9}, {{&places[1], 3, 2, 7}, true}, {{&places[2], 3, 5, 8}}, true);
  BOOST_TEST((Indices{call.m, call.n, call.k, call.lda, call.ldb, call.ldc}) == (Indices{5, 2, 3, 8, 7, 9}));
  BOOST_TEST((call.a == &places[2] && !call.transpose_a && call.b == &places[1] && call.transpose_b &&
              call.beta == 1));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace parity_test
