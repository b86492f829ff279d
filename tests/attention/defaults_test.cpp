// What layers do when they are told nothing.
#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace defaults_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<double>;

BOOST_AUTO_TEST_SUITE(defaults)

BOOST_AUTO_TEST_CASE(a_function_drops_out_anew_whenever_it_records_gradients) {
  const AttentionFunction<NoEncoding, B> attend({.width = 4, .causal = false, .dropout = 0.5});
  const Matrix zeros = Matrix::Zero(200, 4), ones = Matrix::Ones(200, 4);
  const Matrix first = attend.forward(zeros, zeros, ones).output();
  BOOST_TEST(relative_error(attend(zeros, zeros, ones), ones) < 1e-12);
  BOOST_TEST((relative_error(first, ones) > 0.03 && std::abs(first.mean() - 1) < 0.02));
  BOOST_TEST((attend.forward(zeros, zeros, ones).output() != first));
  BOOST_TEST((attend.forward(zeros, zeros, ones, {.dropout_step = 0}).output() == first));

  Tape<B> tape;
  const auto on_tape = [&] {
    return attend.forward(tape, tape.variable(zeros), tape.constant(zeros), tape.constant(ones)).to_matrix();
  };
  BOOST_TEST((on_tape() != on_tape() && !tape.dropout_stream()));
  const auto x = tape.constant(zeros);
  attend.forward(tape, x, x, x, {.dropout_step = 3});
  BOOST_TEST(!tape.dropout_stream());
  tape.enable_dropout(0, 0);
  BOOST_TEST((on_tape() == first));
}

BOOST_AUTO_TEST_CASE(two_layers_of_one_name_share_their_weights_only_if_asked) {
  Parameters<B> all;
  const Scope<B> scope(all, 1);
  const Linear<B> first(scope.child("in"), {2, 3});
  BOOST_TEST(throws([&] { Linear<B>(scope.child("in"), {2, 3}); }, {"in.weight", "child", "shared"}));
  const Linear<B> second(scope.child("in").shared(), {2, 3});
  BOOST_TEST(all.count() == 9);

  using Function = AttentionFunction<CoPE<>, B>;
  const CoPE<> for_all_layers{.positions = 5, .share_layers = true};
  const Function one(scope.child("cope"), {.width = 4}, for_all_layers);
  BOOST_TEST(throws([&] { Function(scope.child("cope"), {.width = 4}, for_all_layers); }, {"cope.table"}));
  const Function other(scope.child("cope").shared(), {.width = 4}, for_all_layers);
  BOOST_TEST(all.count() == 9 + 20);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace defaults_test
