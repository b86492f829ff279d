// Models of one's own, from layers that share their parameters.
#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace transformer_test {

using namespace attnpos;
using namespace attnpos::testing;

using Any = AnyEncoding<Precise>;
using T = Tensor<Precise>;

/// An encoder and a decoder. Token 0 starts an answer.
template <class B>
struct Reverser {
  Parameters<B> all;
  Scope<B> scope{all, 1};
  TokenEmbedding<B> embedding{scope.child("embedding"), 6, 32};
  Transformer<AnyEncoding<B>, B> encoder{
      scope.child("encoder"), {.width = 32, .heads = 2, .causal = false}, LearnedAbsolute{5}};
  Transformer<AnyEncoding<B>, B> decoder{
      scope.child("decoder"), {.width = 32, .heads = 2, .cross_attention = true}, LearnedAbsolute{5}};

  static Indices word(Random& random) {
    Indices letters(5);
    for (Index& letter : letters) letter = 1 + random.below(5);
    return letters;
  }

  Tensor<B> loss(Tape<B>& tape, Random random) const {
    TokenBatch words;
    TokenBatch answers;
    for (int n = 0; n < 16; ++n) {
      Indices letters = word(random);
      words.add(letters);
      letters.push_back(0);
      answers.add_text({letters.rbegin(), letters.rend()});
    }
    const auto context = encoder.forward(tape, embedding(tape, words.tokens), words.rows());
    const auto h =
        decoder.forward(tape, embedding(tape, answers.tokens), answers.rows(), context, words.rows());
    return cross_entropy(embedding.logits(tape, h), answers.targets);
  }

  Indices reverse(const Indices& letters) const {
    Tape<B> tape(Gradients::off);
    Cache<B> cache;
    decoder.remember(tape, encoder.forward(tape, embedding(tape, letters)), cache);
    Indices answer{0};
    Random unused(0);
    while (answer.size() <= letters.size()) {
      const auto h = decoder.forward(tape, embedding(tape, {answer.back()}), cache);
      answer.push_back(sample_token(embedding.logits(tape, h).to_matrix(), {}, unused));
    }
    return {answer.begin() + 1, answer.end()};
  }
};

Matrix rows(Index count, Index width = 4, std::uint64_t seed = 2) {
  Random random(seed);
  return noise(count, width, random);
}

BOOST_AUTO_TEST_SUITE(transformer)

BOOST_AUTO_TEST_CASE(an_encoder_and_a_decoder_learn_to_reverse_and_decode_from_the_cache) {
  using B = Tested<float>;
  Reverser<B> model;
  BOOST_TEST((model.all.contains("encoder.learned.table") && model.all.contains("decoder.learned.table")));
  Trainer trainer(model.all, {.steps = 200, .rate = cosine_rate(1e-2, 200, 10), .clip = 1});
  trainer.run([&](Tape<B>& tape, Index step) { return model.loss(tape, Random(step)); });
  Random random(1000);
  for (int n = 0; n < 20; ++n) {
    const Indices letters = model.word(random);
    BOOST_TEST(model.reverse(letters) == Indices(letters.rbegin(), letters.rend()));
  }
}

BOOST_AUTO_TEST_CASE(a_llama_block_matches_its_definition) {
  Transformer<Any, Precise> model({.width = 4,
                                   .heads = 2,
                                   .activation = Activation::silu,
                                   .rms_norm = true,
                                   .norm_epsilon = 0.1,
                                   .gated_mlp = true,
                                   .query_key_norm = true,
                                   .bias = false},
                                  NoEncoding{});
  shake(model.parameters(), Random(1));
  for (const auto& [name, parameter] : model.parameters()) BOOST_TEST(!name.ends_with("bias"), name);
  const auto weight = [&](const std::string& name) {
    return model.parameters().at(name + ".weight").value().to_matrix();
  };
  const auto times = [&](const Matrix& x, const std::string& name) {
    return matmul(T(x), T(weight("block.0." + name))).to_matrix();
  };
  const auto norm = [&](const Matrix& x, const std::string& name) {
    const Matrix gain = weight(name);
    Matrix y = x;
    for (Index n = 0; n < x.size(); ++n) {
      const Index r = n / x.cols();
      const Index c = n % x.cols();
      double squares = 0;
      for (Index k = 0; k < gain.cols(); ++k) squares += std::pow(x(r, c - c % gain.cols() + k), 2);
      y(r, c) *= gain(c % gain.cols()) / std::sqrt(squares / double(gain.cols()) + 0.1);
    }
    return y;
  };
  const Matrix x = rows(5);
  const Matrix in = norm(x, "block.0.attention_norm");
  const Matrix mixed = AttentionFunction<NoEncoding, Precise>({.width = 4, .heads = 2})(
      norm(times(in, "query"), "block.0.query_norm"), norm(times(in, "key"), "block.0.key_norm"),
      times(in, "value"));
  const Matrix h = x + times(mixed, "output");
  Matrix hidden = times(norm(h, "block.0.mlp_norm"), "mlp_in");
  const Matrix gate = times(norm(h, "block.0.mlp_norm"), "mlp_gate");
  for (Index n = 0; n < hidden.size(); ++n) hidden(n) *= gate(n) / (1 + std::exp(-gate(n)));
  BOOST_TEST(relative_error(model(x), norm(h + times(hidden, "mlp_out"), "final_norm")) < 1e-12);
}

BOOST_AUTO_TEST_CASE(a_stack_with_every_option_passes_finite_differences_and_its_cache_agrees) {
  for (const Norm norm : {Norm::pre, Norm::post}) {
    Transformer<Any, Precise> model({.width = 4,
                                     .layers = 2,
                                     .heads = 2,
                                     .kv_heads = 1,
                                     .mlp_width = 3,
                                     .norm = norm,
                                     .rms_norm = norm == Norm::pre,
                                     .gated_mlp = true,
                                     .query_key_norm = true,
                                     .bias = false,
                                     .cross_attention = true},
                                    Combine<Sinusoidal, RoPE<>>{});
    shake(model.parameters(), Random(1));
    const T x(rows(5));
    const T context(rows(7, 4, 3));
    const GradientCheck check = check_gradients(model.parameters(), [&](Tape<Precise>& tape) {
      return sum(sin(
          model.forward(tape, x, Layout::packed({2, 3}).select({1, 2}), context, Layout::packed({6, 1}))));
    });
    BOOST_TEST(check.passed(), check);

    Tape<Precise> tape(Gradients::off);
    const Matrix whole = model.forward(tape, x, {}, context).to_matrix();
    Cache<Precise> cache;
    BOOST_TEST(throws([&] { model.forward(tape, x, cache); }, {"remember"}));
    model.remember(tape, context, cache);
    BOOST_TEST(relative_error(model.forward_last(tape, slice(x, 0, 0, {3, 4}), cache).to_matrix(),
                              whole.row(2)) < 1e-12);
    BOOST_TEST(relative_error(model.forward(tape, slice(x, 3, 0, {2, 4}), cache).to_matrix(),
                              whole.bottomRows(2)) < 1e-12);
    BOOST_TEST(model.inspect(x, {}, context).size() == 2);
    Tape<Precise> recording;
    BOOST_TEST(throws([&] { model.forward(recording, x, cache); }, {"Gradients::off"}));
  }
}

BOOST_AUTO_TEST_CASE(an_input_encoding_acts_once_in_a_stack) {
  const TransformerOptions options{.width = 4, .layers = 3, .causal = false};
  const Transformer<Any, Precise> learned(options, LearnedAbsolute{5});
  const Matrix table = learned.parameters().at("learned.table").value().to_matrix();
  BOOST_TEST(relative_error(learned(rows(5)), Transformer<Any, Precise>(
                                                  options, NoEncoding{})(Matrix(rows(5) + table))) < 1e-12);
}

BOOST_AUTO_TEST_CASE(cross_attention_sees_the_whole_context_unless_asked_to_be_causal) {
  const Matrix x = rows(5);
  const Matrix context = rows(3, 6);
  for (const bool causal : {false, true}) {
    const CrossAttention<Any, Precise> layer({.width = 4, .heads = 2, .context_width = 6, .causal = causal},
                                             RoPE<>{});
    const Matrix weights = layer.inspect(x, context).weights[0];
    for (Index n = 0; n < 15; ++n) BOOST_TEST((weights(n / 3, n % 3) > 0) == (!causal || n % 3 <= n / 3));

    const Matrix whole = layer(x, context);
    Tape<Precise> tape(Gradients::off);
    Cache<Precise> cache;
    layer.remember(tape, T(context), cache);
    for (Index t = 0; t < 5; ++t)
      BOOST_TEST(relative_error(layer.forward(tape, T(Matrix(x.row(t))), cache).to_matrix(), whole.row(t)) <
                 1e-12);
    const Matrix padded =
        layer(x, context, Batch::padded(matrix({{1, 1, 1, 1, 0}})), Batch::padded(matrix({{0, 1, 1}})));
    BOOST_TEST(relative_error(Matrix(padded.topRows(4)),
                              layer(Matrix(x.topRows(4)), Matrix(context.bottomRows(2)))) < 1e-12);
    BOOST_TEST(throws([&] { layer(x, context, Layout::packed({2, 3})); }, {"2 sequences", "context is 1"}));
  }
}

BOOST_AUTO_TEST_CASE(one_trainer_moves_every_layer_of_a_scope) {
  Parameters<Precise> all;
  const Scope<Precise> scope(all, 1);
  const Attention<Any, Precise> first(scope.child("first"), {.width = 4, .heads = 2, .bias = false},
                                      Relative<>{3, true});
  const Attention<Any, Precise> second(scope.child("second"), {.width = 4, .heads = 1, .bias = false},
                                       Relative<>{5, true});
  BOOST_TEST((all.settings().at("first.heads").text == "2" &&
              all.settings().at("second.relative.positions").text == "5"));
  std::map<std::string, Matrix> before;
  for (const auto& [name, parameter] : all) before[name] = parameter.value().to_matrix();
  Trainer(all, {}).step([&](Tape<Precise>& tape, Index) {
    return sum(sin(second.forward(tape, first.forward(tape, T(rows(6))))));
  });
  BOOST_TEST(before.size() == 10);
  for (const auto& [name, parameter] : all)
    BOOST_TEST(relative_error(parameter.value().to_matrix(), before[name]) > 1e-4, name);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace transformer_test
