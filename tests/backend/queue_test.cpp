// What the Cuda backend asks of its device, as the stand-in on the host counts it.
#include "attnpos/attnpos.hpp"
#include "emulation/tally.hpp"
#include "support/compare.hpp"
#include "support/kernel_case.hpp"

namespace queue_test {

using namespace attnpos;
using namespace attnpos::testing;
using detail::gpu::Tally;

using Device = Cuda<float>;

Tally tally_of(const std::function<void()>& action) {
  detail::gpu::tally = {};
  action();
  return detail::gpu::tally;
}

/// Calls `check()` in float and in bfloat16.
void on_both_paths(const std::function<void()>& check) {
  for (const bool bfloat16 : {true, false}) {
    configure_cuda({.bfloat16 = bfloat16});
    BOOST_TEST_CONTEXT("bfloat16: " << bfloat16) { check(); }
  }
}

BOOST_AUTO_TEST_SUITE(queue)

BOOST_AUTO_TEST_CASE(a_steady_training_step_allocates_nothing_and_waits_once) {
  on_both_paths([] {
    Decoder<Combine<CoPE<>, RoPE<>, T5Bias<>>, Device> model(
        {.vocabulary = 9, .width = 16, .layers = 2, .dropout = 0.1, .attention_dropout = 0.1});
    TokenBatch batch;
    batch.add_text({1, 2, 3, 1, 4, 5});
    batch.add_question({7, 8}, 1);
    Trainer trainer(model.parameters(), {.adam = {.muon = is_block_matrix}, .clip = 1});
    const auto step = [&] { trainer.step([&](auto& tape, Index) { return model.loss(tape, batch); }); };
    const auto shared_step = [&] {
      trainer.step(Ranks{}, [&](auto& tape, Index) { return ShardLoss<Device>{model.loss(tape, batch), 6}; });
    };
    for (int warm_up = 0; warm_up < 8; ++warm_up) step();
    for (const Tally& tally : {tally_of(step), tally_of(shared_step)}) {
      BOOST_TEST(tally.allocations == 0);
      BOOST_TEST(tally.waits == 1);
    }
  });
}

BOOST_AUTO_TEST_CASE(adam_updates_all_parameters_in_one_launch) {
  Decoder<CoPE<>, Device> model({.vocabulary = 9, .width = 8, .layers = 3});
  TokenBatch batch;
  batch.add_text({1, 2, 3});
  Tape<Device> tape;
  tape.backward(model.loss(tape, batch));
  Adam adam(model.parameters());
  BOOST_TEST(tally_of([&] { adam.step(tape, 0.1); }).launches == 1);
}

BOOST_AUTO_TEST_CASE(a_decoded_token_allocates_nothing_and_does_not_copy_the_cache) {
  on_both_paths([] {
    constexpr Index context = 130;
    constexpr Index width = 32;
    const Decoder<Combine<CoPE<>, RoPE<>>, Device> model(
        {.vocabulary = 9, .width = width, .heads = 2, .kv_heads = 1}, {{4}, {}});
    Cache<Device> cache;
    model.next_logits(Indices(context, 1), cache);
    for (int warm_up = 0; warm_up < 2; ++warm_up) model.next_logits({2}, cache);
    for (int token = 0; token < 8; ++token) {
      const Tally tally = tally_of([&] { model.next_logits({3}, cache); });
      BOOST_TEST((tally.allocations == 0 && tally.waits == 1), tally.allocations << " and " << tally.waits);
      BOOST_TEST(tally.threads < context * width / 2);  // the keys alone have as many numbers
    }
  });
}

BOOST_AUTO_TEST_CASE(a_hosts_own_memory_and_stream_serve_the_functional_form) {
  on_both_paths([] {
    Random random(1);
    const RowMajorMatrix<float> packed = noise(9, 24, random).cast<float>();  // q, k and v side by side
    const RowMajorMatrix<float> direction = noise(9, 8, random).cast<float>();
    RowMajorMatrix<float> results = RowMajorMatrix<float>::Zero(9, 16);
    AttentionFunction<CoPE<>, Device> attend({.heads = 2, .head_size = 4}, {3});
    shake(attend.parameters(), random);
    int stream = 0;  // any address will do here
    const Tally tally = tally_of([&] {
      const Device::OnStream on_stream(&stream);
      Tape<Device> tape;
      const auto part = [&](Index n) {
        return tape.variable(Tensor<Device>::wrap(packed.data() + 8 * n, {9, 8}, 24));
      };
      const auto k = part(1);
      const auto y = attend.forward(tape, part(0), k, part(2));
      tape.backward(y, Tensor<Device>::wrap(direction.data(), {9, 8}));
      y.copy_to(results.data(), 16);
      tape.gradient(k).copy_to(results.data() + 8, 16);
    });
    BOOST_TEST((tally.waits == 0 && tally.stream == &stream && tally.uploaded_bytes < 9 * 8 * 4 + 200));
    auto call = attend.forward(packed.leftCols(8), packed.middleCols(8, 8), packed.rightCols(8));
    BOOST_TEST(
        (results.leftCols(8) == call.output() && results.rightCols(8) == call.backward(direction).keys));
    BOOST_TEST(detail::gpu::tally.stream == nullptr);
    BOOST_TEST(throws([&] { Tensor<Device>::wrap(packed.data(), {9, 8}, 7); }, {"9 x 8", "7"}));
  });
}

BOOST_AUTO_TEST_CASE(packed_sequences_of_unknown_lengths_start_few_idle_blocks) {
  const auto threads = [](Index most_queries) {
    KernelCase<Cuda<float>> c;
    c.start({1, 1, 2048, 16}, 1, 2048);
    std::vector<Index> offsets;
    for (Index first = 0; first <= 2048; first += 64) offsets.push_back(first);
    c.problem.query_offsets = c.problem.key_offsets = {c.place(offsets), 33};
    c.problem.most_queries = most_queries;
    return tally_of([&] { c.run(false); }).threads;
  };
  BOOST_TEST(threads(0) <= 2 * threads(64));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace queue_test
