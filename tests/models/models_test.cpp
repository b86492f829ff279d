#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace models_test {

using namespace attnpos;
using namespace attnpos::testing;

template <class Encoding>
Decoder<AnyEncoding<Precise>, Precise> shaken_decoder(const DecoderOptions& options,
                                                      const Encoding& encoding) {
  Decoder<AnyEncoding<Precise>, Precise> model(options, encoding);
  shake(model.parameters(), Random(1));
  return model;
}

using Vit = VisionTransformer<AnyEncoding<Precise>, Precise>;
const DecoderOptions small{.vocabulary = 7, .width = 4, .layers = 2, .heads = 2, .mlp_width = 5};
const Indices text{3, 1, 4, 1, 5, 2, 6, 5, 3};

BOOST_AUTO_TEST_SUITE(models)

BOOST_AUTO_TEST_CASE(a_decoder_passes_finite_differences) {
  for (const Norm norm : {Norm::pre, Norm::post}) {
    DecoderOptions options = small;
    options.norm = norm;
    options.tied_embeddings = norm == Norm::pre;
    options.activation = norm == Norm::pre ? Activation::gelu : Activation::relu;
    options.dropout = options.attention_dropout = 0.2;
    auto model = shaken_decoder(
        options, Combine<LearnedAbsolute, CoPE<>>{{9}, {.positions = 3, .share_layers = true}});
    TokenBatch batch;
    batch.add_question(text, 2);
    batch.add_text({1, 2, 3, 4});
    const GradientCheck check = check_gradients(model.parameters(), [&](Tape<Precise>& tape) {
      tape.enable_dropout(1, 1);
      return model.loss(tape, batch);
    });
    BOOST_TEST(check.passed(), check);
  }
}

BOOST_AUTO_TEST_CASE(scored_rows_caches_and_padding_change_no_result) {
  const auto model = shaken_decoder(small, Combine<Sinusoidal, CoPE<PerHead, SeparateKeyGates>, RoPE<>>{});
  const Matrix all = model(text);
  Tape<Precise> tape(Gradients::off);
  TokenBatch question;
  question.add({1, 2});
  question.add_question(text, 0);
  BOOST_TEST(relative_error(model.logits(tape, question).to_matrix(), all.bottomRows(1)) < 1e-12);

  Cache<Precise> cache;
  BOOST_TEST(relative_error(model.next_logits({3, 1, 4, 1}, cache), all.row(3)) < 1e-12);
  BOOST_TEST(relative_error(model({5, 2, 6, 5, 3}, cache), all.bottomRows(5)) < 1e-12);
  cache.truncate(2);
  BOOST_TEST(relative_error(model({4}, cache), all.row(2)) < 1e-12);

  const auto loss = [&](const Matrix& ids) {
    return model.loss(tape, TokenBatch::padded_texts(ids, ids.array() >= 0)).item();
  };
  const double alone = loss(matrix({{3, 1, 4}}));
  BOOST_TEST(loss(matrix({{-1, -1, 3, 1, 4}})) == alone);
  BOOST_TEST(loss(matrix({{3, 1, 4, -1, -1}})) == alone);
  BOOST_TEST(std::abs(6 * loss(matrix({{3, 1, 4, -1, -1}, {1, 5, 2, 6, 5}})) - 2 * alone -
                      4 * loss(matrix({{1, 5, 2, 6, 5}}))) < 1e-12);
}

BOOST_AUTO_TEST_CASE(tables_are_per_layer_shared_or_periodic) {
  DecoderOptions deep = small;
  deep.layers = 4;
  const auto tables = [&](const AnyEncoding<Precise>& encoding) {
    const auto model = shaken_decoder(deep, encoding);
    std::string names;
    for (const auto& [name, parameter] : model.parameters())
      names += name.ends_with("table") ? name + " " : "";
    return names;
  };
  BOOST_TEST(tables(CoPE<>{.share_layers = true}) == "cope.table ");
  BOOST_TEST(tables(Combine<Relative<>, EveryKth<CoPE<>>>{{.share_layers = true}, {2}}) ==
             "block.1.cope.table block.3.cope.table relative.table ");
  BOOST_TEST(throws([&] { tables(EveryKth<CoPE<>>{5}); }, {"5", "4 layers"}));
  const auto layers = shaken_decoder(deep, EveryKth<CoPE<>>{2}).inspect(text);
  BOOST_TEST(layers[0].gates.size() == 0);
  BOOST_TEST(layers[1].gates.size() == 2);
}

BOOST_AUTO_TEST_CASE(generation_follows_the_logits) {
  const auto model = shaken_decoder(small, CoPE<>{});
  Indices sequence{3, 1};
  const Indices greedy = generate(model, sequence, {.max_tokens = 12});
  for (const Index token : greedy) {
    Index likeliest = 0;
    model(sequence).bottomRows<1>().maxCoeff(&likeliest);
    BOOST_TEST(token == likeliest);
    sequence.push_back(token);
  }
  BOOST_TEST(greedy.size() == 12);
  BOOST_TEST(generate(model, {3, 1}, {.stop_token = greedy[0]}) == Indices{greedy[0]});
  BOOST_TEST(generate(model, {3}, {.temperature = 2, .seed = 1}) ==
             generate(model, {3}, {.temperature = 2, .seed = 1}));
  BOOST_TEST((generate(model, {3}, {.temperature = 2, .seed = 1}) !=
              generate(model, {3}, {.temperature = 2, .seed = 2})));

  const auto shares = [logits =
                           Matrix(matrix({{0.1, 0.6, 0.3}}).array().log())](const GenerateOptions& options) {
    Random random(1);
    Matrix counts = Matrix::Zero(1, 3);
    for (int n = 0; n < 4000; ++n) counts(sample_token(logits, options, random)) += 1.0 / 4000;
    return counts;
  };
  BOOST_TEST(relative_error(shares({.temperature = 1}), matrix({{0.1, 0.6, 0.3}})) < 0.04);
  BOOST_TEST(relative_error(shares({.temperature = 0.5, .top_k = 2}), matrix({{0, 0.8, 0.2}})) < 0.04);
  BOOST_TEST(relative_error(shares({.temperature = 1, .top_p = 0.8}), matrix({{0, 2. / 3, 1. / 3}})) < 0.04);
}

BOOST_AUTO_TEST_CASE(wrong_tokens_name_both_values) {
  const Decoder<LearnedAbsolute, Precise> model({.vocabulary = 50257, .width = 2}, {.positions = 1024});
  BOOST_TEST(throws([&] { model({50257}); }, {"token id 50257", "0 to 50256"}));
  BOOST_TEST(throws([&] { model(Indices(1025, 0)); }, {"1025", "1024"}));
}

BOOST_AUTO_TEST_CASE(a_vision_transformer_passes_finite_differences_and_keeps_images_apart) {
  for (const Pooling pooling : {Pooling::mean, Pooling::class_token}) {
    Vit model({.image = {3, 5, 2},
               .patch = 2,
               .classes = 3,
               .width = 4,
               .layers = 2,
               .heads = 2,
               .mlp_width = 3,
               .pooling = pooling},
              DistanceDecay<PerHead>{});
    shake(model.parameters(), Random(1));
    Random random(2);
    const Matrix images = noise(3, 30, random);
    const GradientCheck check = check_gradients(model.parameters(), [&](Tape<Precise>& tape) {
      return model.loss(tape, images, {2, 0, 1});
    });
    BOOST_TEST(check.passed(), check);
    for (Index n = 0; n < 3; ++n)
      BOOST_TEST(relative_error(model(Matrix(images.row(n))), model(images).row(n)) < 1e-12);
    BOOST_TEST(throws([&] { model(Matrix(1, 31)); }, {"3 x 5 x 2", "31"}));
  }
}

BOOST_AUTO_TEST_CASE(patches_are_squares_of_the_image) {
  // With no encoding, moving whole patches changes nothing, and moving the image by a pixel does.
  Vit model({.image = {4, 6}, .patch = 2, .classes = 3, .width = 4}, NoEncoding{});
  const auto with_block_at = [&](Index y, Index x) {
    Matrix image = Matrix::Zero(1, 24);
    for (Index n = 0; n < 4; ++n) image((y + n / 2) * 6 + x + n % 2) = double(n + 1);
    return model(image);
  };
  BOOST_TEST(relative_error(with_block_at(2, 4), with_block_at(0, 0)) < 1e-12);
  BOOST_TEST(relative_error(with_block_at(0, 1), with_block_at(0, 0)) > 1e-3);
}

BOOST_AUTO_TEST_CASE(top_p_counts_a_share_that_is_reached_exactly) {
  HostMatrix<float> logits(1, 3);
  logits << std::log(0.6F), std::log(0.3F), std::log(0.1F);
  Random random(1);
  Indices counts(3);
  for (int n = 0; n < 300; ++n) ++counts[sample_token(logits, {.temperature = 1, .top_p = 0.9}, random)];
  BOOST_TEST((counts[1] > 0 && counts[2] == 0));
  logits(1) = std::numeric_limits<float>::infinity();
  BOOST_TEST(throws([&] { sample_token(logits, {.temperature = 1}, random); }, {"logit is inf", "token 1"}));
}

BOOST_AUTO_TEST_CASE(a_cache_from_before_the_weights_changed_is_refused) {
  auto model = shaken_decoder(small, RoPE<>{});
  Cache<Precise> cache;
  model({1, 2}, cache);
  shake(model.parameters(), Random(2));
  BOOST_TEST(throws([&] { model({3}, cache); }, {"weights have changed", "2 tokens"}));
  cache.clear();
  BOOST_TEST(relative_error(model(text, cache), model(text)) < 1e-12);
  TokenBatch batch;
  batch.add_text(text);
  Trainer(model.parameters(), {}).step([&](Tape<Precise>& tape, Index) { return model.loss(tape, batch); });
  BOOST_TEST(throws([&] { model({3}, cache); }, {"weights have changed"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace models_test
