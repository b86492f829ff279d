#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace core_test {

using namespace attnpos;
using namespace attnpos::testing;

/// A backend of memory alone, which counts what it hands out.
struct Counted {
  using Scalar = float;
  static inline Index allocations = 0;
  static inline Index live = 0;

  static void* allocate(std::size_t bytes) {
    ++allocations;
    ++live;
    return ::operator new(bytes);
  }
  static void release(void* address) {
    --live;
    ::operator delete(address);
  }
};

BOOST_AUTO_TEST_SUITE(core)

BOOST_AUTO_TEST_CASE(a_seed_gives_the_published_splitmix64_stream) {
  Random random(1234567);
  BOOST_TEST(random.bits() == 6457827717110365317U);
  BOOST_TEST(random.bits() == 3203168211198807973U);
  BOOST_TEST(random.below(1000) == 423);  // of 9817491932198370423
  BOOST_TEST(Random(1).fork("a").bits() != Random(1).fork("b").bits());
}

BOOST_AUTO_TEST_CASE(distributions_have_their_moments) {
  Random random(1);
  const Matrix normal = noise(200, 100, random);
  BOOST_TEST(std::abs(normal.mean()) < 0.03);
  BOOST_TEST(std::abs(normal.squaredNorm() / 20000 - 1) < 0.03);
  Indices counts(3);
  for (int n = 0; n < 8000; ++n) ++counts[random.choose({1, 0, 3})];
  BOOST_TEST(counts[1] == 0);
  BOOST_TEST(std::abs(counts[0] - 2000) < 150);
}

BOOST_AUTO_TEST_CASE(a_pool_stops_allocating_and_stays_small) {
  {
    const auto workspace = detail::Workspace<Counted>::pooled();
    const auto step = [&](Index rows) {
      const std::array held{workspace.allocate(rows, 32), workspace.allocate(rows, 32),
                            workspace.allocate(rows, 128)};
    };
    for (Index rows = 500; rows <= 1000; ++rows) step(rows);
    const Index allocations = Counted::allocations;
    for (Index rows = 1000; rows >= 500; --rows) step(rows);
    BOOST_TEST(Counted::allocations == allocations);
    BOOST_TEST(Counted::live <= 6);
  }
  BOOST_TEST(Counted::live == 0);
}

BOOST_AUTO_TEST_CASE(jobs_side_by_side_run_once_each_and_pass_on_the_first_error) {
  Indices runs(9, 0);
  const auto job = [&](Index n) {
    ++runs[n];
    require(n % 4 != 3, "job ", n, " failed");
  };
  BOOST_TEST(throws([&] { Cpu<float>::side_by_side(9, 1'000'000, job); }, {"job 3 failed"}));
  BOOST_TEST(runs == Indices(9, 1));
}

BOOST_AUTO_TEST_CASE(a_layout_selects_queries) {
  const Layout chosen = Layout::packed({3, 0, 4}).select({2, 3, 6});
  BOOST_TEST(chosen.query_offsets() == (Indices{0, 1, 1, 3}));
  BOOST_TEST(chosen.query_positions() == (Indices{2, 0, 3}));
  BOOST_TEST(chosen.query_tokens() == (Indices{2, 3, 6}));
  BOOST_TEST(throws([] { Layout::packed({3}).select({2, 1}); }, {"ascend"}));
  BOOST_TEST(throws([] { Layout::packed({-1}); }, {"-1"}));
}

BOOST_AUTO_TEST_CASE(parameters_go_by_name) {
  Parameters<Precise> parameters;
  const Scope<Precise> scope(parameters, 1);
  auto first = scope.child("a").parameter("w", {1, 2}, init::normal(1));
  first.assign(matrix({{3, 4}}));
  BOOST_TEST(throws([&] { scope.parameter("a.w", {1, 2}, init::constant(0)); }, {"a.w", "scope.shared()"}));
  BOOST_TEST(scope.shared().parameter("a.w", {1, 2}, init::constant(0)).value().to_vector() ==
             (std::vector<double>{3, 4}));
  BOOST_TEST(parameters.count() == 2);
  BOOST_TEST(throws(
      [&] {
        scope.shared().parameter("a.w", {2, 2}, init::constant(0));
      },
      {"a.w", "1 x 2", "2 x 2"}));
  BOOST_TEST(throws([&] { parameters.at("b"); }, {"b", "a.w"}));
}

BOOST_AUTO_TEST_CASE(a_tape_adds_gradients_up_until_it_is_cleared) {
  Parameters<Precise> parameters;
  const auto w = Scope<Precise>(parameters, 1).parameter("w", {1, 1}, init::constant(3));
  Tape<Precise> tape;
  for (int pass = 0; pass < 2; ++pass) tape.backward(tape.use(w) * tape.use(w));
  BOOST_TEST(tape.gradient(w).item() == 12);
  tape.clear();
  BOOST_TEST(tape.gradient(w).item() == 0);

  const auto loss = exp(tape.use(w));
  tape.backward(loss);
  BOOST_TEST(throws([&] { tape.backward(loss); }, {"one backward pass"}));
  BOOST_TEST(throws([&] { tape.backward(exp(w.value())); }, {"does not depend"}));
  Tape<Precise> other;
  BOOST_TEST(throws([&] { tape.use(w) + other.use(w); }, {"two tapes"}));
}

BOOST_AUTO_TEST_CASE(backward_through_forgotten_operations_is_refused_and_changes_nothing) {
  const Parameter<Precise> w("w", Tensor<Precise>(matrix({{3}})));
  Tape<Precise> tape;
  const auto square = tape.use(w) * tape.use(w);
  tape.backward(2 * square);
  BOOST_TEST((square * square).item() == 81);
  BOOST_TEST(throws([&] { tape.backward(square * square + tape.use(w)); }, {"forgotten"}));
  BOOST_TEST(tape.gradient(w).item() == 12);
  const auto cleared = exp(tape.use(w));
  tape.clear();
  BOOST_TEST(throws([&] { tape.backward(2 * cleared); }, {"forgotten"}));
}

BOOST_AUTO_TEST_CASE(variables_and_parameters_held_across_clear_start_from_no_gradient) {
  const Parameter<Precise> w("w", Tensor<Precise>(matrix({{3}})));
  Tape<Precise> tape;
  const auto used = tape.use(w);
  const auto x = tape.variable(matrix({{5}}));
  for (int pass = 0; pass < 2; ++pass) {
    tape.clear();
    tape.backward(used * x);
    BOOST_TEST(tape.gradient(w).item() == 5);
    BOOST_TEST(tape.gradient(x).item() == 3);
  }
}

BOOST_AUTO_TEST_CASE(a_parameter_changed_between_forward_and_backward_is_named) {
  Parameter<Precise> w("weight", Tensor<Precise>(matrix({{3}})));
  Tape<Precise> tape;
  const auto tracked = tape.use(w) * tape.use(w);
  const auto frozen = tape.variable(matrix({{1}})) * w.value();
  w.assign(matrix({{4}}));
  BOOST_TEST(throws([&] { tape.backward(tracked); }, {"weight", "changed"}));
  BOOST_TEST(throws([&] { tape.backward(frozen); }, {"weight", "changed"}));
  tape.backward(tape.use(w) * tape.use(w));  // the abandoned passes do not count against a new one
  BOOST_TEST(tape.gradient(w).item() == 8);
}

BOOST_AUTO_TEST_CASE(operations_on_a_tensor_that_outlived_its_tape_leak_nothing) {
  std::weak_ptr<const void> recording;
  {
    const auto x = Tape<Precise>().variable(matrix({{2}}));
    recording = detail_state(x).recording;
    BOOST_TEST((x * x + x).item() == 6);
  }
  BOOST_TEST(recording.expired());
}

BOOST_AUTO_TEST_CASE(extreme_sizes_are_refused_before_memory_is_taken) {
  constexpr Index huge = PTRDIFF_MAX;
  using Any = Attention<AnyEncoding<>>;
  BOOST_TEST(throws([] { Any({.width = Index{1} << 32}, NoEncoding{}); }, {"4294967296"}));
  BOOST_TEST(throws([] { Any({.heads = Index{1} << 32, .head_size = Index{1} << 32}, NoEncoding{}); },
                    {"4294967296"}));
  BOOST_TEST(throws(
      [] {
        Any({.width = 4, .causal = false, .grid = Grid{huge, huge}}, NoEncoding{});
      },
      {"9223372036854775807"}));
  for (const AnyEncoding<>& encoding :
       std::vector<AnyEncoding<>>{CoPE<>{huge}, Relative<>{huge}, LearnedAbsolute{huge},
                                  DistanceMlp<PerHead>{huge}, EveryKth<ALiBi>{huge}})
    BOOST_TEST(throws([&] { Any({.width = 4, .heads = 2}, encoding); }, {"9223372036854775807"}));
  BOOST_TEST(throws([] { Decoder<NoEncoding>({.vocabulary = 2, .width = 2, .layers = huge}); },
                    {"9223372036854775807"}));
  BOOST_TEST(BatchOrder(10, huge, 0).at(3).size() == 10);
  const Tensor<Precise> x(matrix({{1, 2}}));
  BOOST_TEST(throws([&] { slice(x, 1, 0, {huge, 1}); }, {"outside"}));
  BOOST_TEST(throws([&] { reshape(x, {huge, huge - 1}); }, {"cannot become"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace core_test
