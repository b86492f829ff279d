// The tensor-core kernel, on a device or in emulation.
#include <set>

#include "attnpos/attnpos.hpp"
#include "emulation/tally.hpp"
#include "support/cases.hpp"
#include "support/probe_rules.hpp"

namespace tiles_test {

using namespace attnpos;
using namespace attnpos::testing;

using Host = Cpu<double>;
using Device = Cuda<float>;
using Results = std::map<std::string, Matrix>;

struct WithBFloat16 {
  WithBFloat16() { configure_cuda({.bfloat16 = true}); }
  WithBFloat16(const WithBFloat16&) = delete;
  WithBFloat16& operator=(const WithBFloat16&) = delete;
  ~WithBFloat16() {
    detail::cuda_bfloat16 = false;
    detail::gpu::emulated_order = 0;
  }
};

/// Multiples of `step`, up to `most` of them on either side.
Matrix on_a_lattice(Index rows, Index cols, Index most, double step, Random& random) {
  return Matrix::NullaryExpr(rows, cols,
                             [&] { return step * static_cast<double>(random.below(2 * most + 1) - most); });
}

/// Every token is a query.
Scenario ragged(AttentionOptions options, const Indices& lengths) {
  Random random(1);
  Scenario s(causal, 1, true, random);
  options.width = 16;
  options.bias = false;
  s.options = options;
  s.layout = Layout::packed(lengths);
  return s;
}

/// One layer in bfloat16 and in double. Its queries, keys and values are exact in bfloat16: CoPE's gradient
/// jumps at whole positions, so other inputs would measure their own rounding and not the kernel's.
struct Trial {
  Scenario s;
  Attention<AnyEncoding<Host>, Host> host;
  Attention<AnyEncoding<Device>, Device> device;

  Trial(const AnyEncoding<Host>& on_host, const AnyEncoding<Device>& on_device, const Scenario& scenario)
      : s(scenario), host(s.options, on_host), device(s.options, on_device) {
    Random random(2);
    s.x = on_a_lattice(s.layout.query_rows(), s.options.width, 1, 1, random);
    s.context = on_a_lattice(s.layout.key_rows(), s.options.width, 1, 1, random);
    s.direction = on_a_lattice(s.layout.query_rows(), s.options.width, 1, 1, random);
    shake(host.parameters(), Random(1));
    for (const char* name : {"query.weight", "key.weight", "value.weight", "output.weight"}) {
      const Shape shape = host.parameters().at(name).shape();
      host.parameters().at(name).assign(on_a_lattice(shape.rows, shape.cols, 8, 1.0 / 16, random));
    }
  }

  template <class Encoding>
  Trial(const Encoding& encoding, const Scenario& scenario) : Trial(encoding, encoding, scenario) {}

  /// Adds 1 to every channel of the queries, and -1 to the keys'.
  void close_gates() {
    s.x.col(0).setOnes();
    s.context.col(0).setOnes();
    for (const auto& [name, shift] : {std::pair{"query.weight", 1}, {"key.weight", -1}}) {
      Matrix weight = host.parameters().at(name).value().to_matrix();
      weight.row(0).setConstant(shift);
      host.parameters().at(name).assign(weight);
    }
  }

  Results run() {
    device.parameters().copy_from(host.parameters());
    return forward_and_backward(device, s);
  }

  Results check() {
    const Results wanted = forward_and_backward(host, s);
    Results ours = run();
    BOOST_TEST(last_cuda_path().tensor_cores, last_cuda_path().reason);
    for (const auto& [name, values] : ours) {
      const double error = relative_error(values, wanted.at(name), 1e-3);
      // The class token has one row of pairs, too few to average the rounding of their gradients away.
      const double tolerance = name.ends_with("class_row") ? 5e-2 : 1e-2;
      BOOST_TEST(error < tolerance, name << " is off by " << error << " in " << s);
    }
    ++detail::gpu::emulated_order;
    return ours;
  }

  /// The oracle gives a slope along one direction, so each gradient is tried along itself.
  void check_against(const oracle::Formulas& formulas) {
    Results moves = check();
    const Matrix output = moves.extract("output").mapped();
    double count = 0;
    for (auto& [name, gradient] : moves) {
      count += gradient.norm() > 1e-3 ? 1 : 0;
      gradient *= gradient.norm() > 1e-3 ? 1 / gradient.squaredNorm() : 0;
    }
    const auto [wanted, slope] = ask_oracle(formulas, values_of(host.parameters()), s, moves);
    BOOST_TEST(relative_error(output, wanted) < 1e-2);
    BOOST_TEST(std::abs(slope / count - 1) < 1e-2);
  }
};

const std::set<std::string> each_kind{"none",
                                      "rope",
                                      "alibi",
                                      "t5",
                                      "relative",
                                      "cope",
                                      "cope, value gates",
                                      "cope, both ways",
                                      "relative + cope",
                                      "soft cap + alibi",
                                      "stick-breaking",
                                      "forgetting",
                                      "sink",
                                      "deberta",
                                      "a user's running sum",
                                      "a user's rule with every input"};

/// Calls `check(trial, formulas)` for each of those, causal or not as `domain` says.
template <class Check>
void for_each_kind(Domain domain, Scenario scenario, const Check& check) {
  const auto on_host = encoding_cases<Host>();
  const auto on_device = encoding_cases<Device>();
  scenario.options.causal = domain == causal;
  std::size_t found = 0;
  for (std::size_t n = 0; n < on_host.size(); ++n) {
    found += each_kind.count(on_host[n].name);
    if (!each_kind.contains(on_host[n].name) || (on_host[n].domain & domain) == 0) continue;
    BOOST_TEST_CONTEXT(on_host[n].name) {
      Trial trial(on_host[n].encoding, on_device[n].encoding, scenario);
      check(trial, on_host[n].formulas);
    }
  }
  BOOST_TEST(found == each_kind.size());
}

BOOST_FIXTURE_TEST_SUITE(tiles, WithBFloat16)

BOOST_AUTO_TEST_CASE(each_kind_of_term_matches_the_oracle_on_ragged_sequences) {
  for (const Domain domain : {causal, bidirectional}) {
    for_each_kind(
        domain, ragged({.heads = 2, .kv_heads = 1, .head_size = 32}, {domain == causal ? 131 : 70, 0, 1, 19}),
        [](Trial& trial, const oracle::Formulas& formulas) { trial.check_against(formulas); });
  }
}

BOOST_AUTO_TEST_CASE(each_kind_of_term_takes_windows_dropout_and_some_of_the_queries) {
  Scenario s = ragged({.heads = 2, .head_size = 10, .window = 70, .dropout = 0.2}, {});
  s.layout = Layout::with_places({7, 2}, {200, 3}, {199, 3, 64, 63, 130, 128, 0, 1, 2});
  for (const Domain domain : {causal, bidirectional})
    for_each_kind(domain, s, [](Trial& trial, const oracle::Formulas&) { trial.check(); });
}

BOOST_AUTO_TEST_CASE(each_kind_of_term_stays_within_its_buffers) {
  Scenario s = ragged({.head_size = 18}, {});
  s.layout = Layout::with_places({3}, {65}, {0, 63, 64});
  for (const Domain domain : {causal, bidirectional})
    for_each_kind(domain, s, [](Trial& trial, const oracle::Formulas&) { trial.check(); });
  for (const Index size : {64, 100}) Trial(CoPE<>{3}, ragged({.head_size = size}, {67})).check();
}

BOOST_AUTO_TEST_CASE(cope_takes_each_head_size_and_tables_of_2_to_513_rows) {
  for (const auto& [size, rows] :
       {std::pair<Index, Index>{32, 2}, {32, 513}, {64, 64}, {64, 17}, {128, 33}, {5, 4}})
    Trial(CoPE<PerHead>{rows}, ragged({.head_size = size}, {size == 32 ? 260 : 150, 9})).check();
  for (const Index size : {64, 128})
    Trial(RoPE<>{}, ragged({.head_size = size, .causal = false}, {70})).check();
}

BOOST_AUTO_TEST_CASE(cope_counts_closed_gates_across_all_tiles) {
  Trial trial(CoPE<>{40}, ragged({.head_size = 32}, {200}));
  trial.close_gates();
  BOOST_TEST(trial.host.inspect(trial.s.x).positions[0].maxCoeff() < 39);
  trial.check();
}

BOOST_AUTO_TEST_CASE(threshold_attention_differs_only_by_the_pairs_that_rounding_moves_across_its_threshold) {
  Trial trial(ThresholdRelative{}, ragged({.head_size = 32}, {131}));
  const Matrix wanted = forward_and_backward(trial.host, trial.s).at("output");
  const Matrix ours = trial.run().at("output");
  const auto close = (ours - wanted).rowwise().norm().array() < 1e-2 * wanted.rowwise().norm().array();
  BOOST_TEST((last_cuda_path().tensor_cores && close.count() > 110), close.count() << " rows are close");
}

BOOST_AUTO_TEST_CASE(two_combined_rules_share_a_kernel_in_either_order) {
  fuse_soft_cap_and_cope();
  for (const bool is_causal : {true, false}) {
    const Scenario s = ragged({.head_size = 32, .causal = is_causal}, {200, 9});
    Trial(Combine<SoftCap, NoEncoding, EveryKth<CoPE<>>>{{3}, {}, {1, {9}}}, s).check();
    Trial(Combine<CoPE<>, SoftCap>{{9}, {3}}, s).check();
  }
}

BOOST_AUTO_TEST_CASE(a_grid_and_widened_heads_run_there_too) {
  Trial(DistanceDecay<PerHead, ScalarForm>{},
        ragged({.heads = 2, .head_size = 8, .causal = false, .grid = Grid{8, 9, true}}, {73}))
      .check();
  Trial(PoPE{}, ragged({.head_size = 24}, {70})).check();
}

BOOST_AUTO_TEST_CASE(the_order_of_the_threads_changes_nothing_but_the_order_of_sums) {
  Trial trial(CoPE<>{40}, ragged({.head_size = 32}, {130}));
  const Results first = trial.run();
  for (detail::gpu::emulated_order = 1; detail::gpu::emulated_order < 4; ++detail::gpu::emulated_order) {
    for (const auto& [name, values] : trial.run())
      BOOST_TEST(relative_error(values, first.at(name)) <= (name == "output" ? 0 : 1e-3), name);
  }
}

BOOST_AUTO_TEST_CASE(padding_the_cache_and_given_positions_agree_with_double) {
  Random random(1);
  const Matrix q = on_a_lattice(140, 32, 16, 0.125, random);
  const Matrix k = on_a_lattice(140, 32, 16, 0.125, random);
  const Matrix v = on_a_lattice(140, 32, 16, 0.125, random);
  Eigen::Array<bool, 2, 70> valid = decltype(valid)::Constant(true);
  valid.row(0).head(30) = false;
  std::vector<double> times;
  while (times.size() < 140) times.push_back(1e7 + 0.37 * static_cast<double>(times.size()));
  const AttentionOptions options{.heads = 2, .head_size = 16};
  const AttentionFunction<ALiBi, Device> device(options);
  const AttentionFunction<ALiBi, Host> host(options);
  for (const Batch& batch : {Batch::padded(valid), Batch().with_positions(times)}) {
    BOOST_TEST(relative_error(device(q, k, v, {batch}), host(q, k, v, {batch})) < 1e-2);
    BOOST_TEST(last_cuda_path().tensor_cores);
  }
  Cache<Device> cache;
  device(q.topRows(139), k.topRows(139), v.topRows(139), cache);
  BOOST_TEST(relative_error(device(q.row(139), k.row(139), v.row(139), cache), host(q, k, v).row(139)) <
             1e-2);
}

BOOST_AUTO_TEST_CASE(a_value_that_is_not_finite_reaches_just_the_queries_that_see_it) {
  Random random(1);
  const Matrix x = noise(20, 8, random);
  Matrix spoiled = x;
  spoiled(12, 3) = std::numeric_limits<double>::infinity();
  for (const AnyEncoding<Device>& encoding :
       std::vector<AnyEncoding<Device>>{NoEncoding{}, CoPE<>{}, SoftCap{}}) {
    const AttentionFunction<AnyEncoding<Device>, Device> attend({.head_size = 8}, encoding);
    const HostMatrix<float> y = attend(x, x, spoiled);
    BOOST_TEST(
        (y.topRows(12) == attend(x, x, x).topRows(12) && y.bottomRows(8).col(3).array().isNaN().all()));
  }
}

BOOST_AUTO_TEST_CASE(anything_else_falls_back_and_says_why) {
  Random random(1);
  const Matrix x = noise(5, 8, random);
  const auto reason = [&](const AnyEncoding<Device>& encoding, Index head_size) {
    Attention<AnyEncoding<Device>, Device>({.width = 8, .head_size = head_size}, encoding)(x);
    BOOST_TEST(!last_cuda_path().tensor_cores);
    return std::string(last_cuda_path().reason);
  };
  BOOST_TEST(reason(PaTH{}, 8).find("walk") != std::string::npos);

  BOOST_TEST(reason(Combine<CoPE<>, SoftCap, SoftCap>{}, 8).find("more than one") != std::string::npos);
  BOOST_TEST(reason(CoPE<>{2000}, 8).find("rows") != std::string::npos);
  BOOST_TEST(reason(NoEncoding{}, 257).find("larger") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_decoder_trains_as_in_float) {
  const auto last_loss = [] {
    Decoder<CoPE<>, Device> model({.vocabulary = 9, .width = 16}, {8});
    TokenBatch batch;
    batch.add_text({1, 2, 3, 1, 4, 5, 1, 6, 7, 8, 1, 2, 3, 1, 4, 5, 1, 6, 7, 8});
    Trainer trainer(model.parameters(), {.steps = 15, .rate = constant_rate(0.01)});
    trainer.run([&](auto& tape, Index) { return model.loss(tape, batch); });
    return trainer.step([&](auto& tape, Index) { return model.loss(tape, batch); }).loss;
  };
  const double rounded = last_loss();
  configure_cuda({});
  const double exact = last_loss();
  BOOST_TEST((exact < 1 && rounded != exact && std::abs(rounded / exact - 1) < 0.05),
             rounded << " and " << exact);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tiles_test
