// Uses every public name of attnpos 0.1. It never changes: later releases compile it as it is, and must
// print the numbers in version_0_1.txt. The argument is a scratch folder.
#include <attnpos/attnpos.hpp>
#include <attnpos/backend/cuda/declaration.hpp>
#include <attnpos/io.hpp>
#include <attnpos/io/tokenizer.hpp>
#include <cstdio>
#include <iostream>
#ifdef WITH_MPI
#include <attnpos/train/mpi.hpp>
#endif

using namespace attnpos;

namespace {

using B = Cpu<double>;
using T = Tensor<B>;
using M = HostMatrix<double>;
using Any = AnyEncoding<B>;

void show(const std::string& name, double value) { std::printf("%s\t%.12g\n", name.c_str(), value); }
void show(const std::string& name, const std::string& text) {
  std::printf("%s\t'%s'\n", name.c_str(), text.c_str());
}

/// One number that depends on every element and on its place.
void show(const std::string& name, const M& m) {
  double total = 0;
  for (Index r = 0; r < m.rows(); ++r) {
    for (Index c = 0; c < m.cols(); ++c) total += m(r, c) * std::cos(double(3 * r + 7 * c));
  }
  show(name + " " + std::to_string(m.rows()) + "x" + std::to_string(m.cols()), total);
}
void show(const std::string& name, const T& x) { show(name, x.to_matrix()); }
void show(const std::string& name, const Indices& list) {
  std::string text;
  for (const Index n : list) text += std::to_string(n) + " ";
  show(name, text);
}

M noise(Index rows, Index cols, std::uint64_t seed = 1) {
  Random random(seed);
  M m(rows, cols);
  for (Index n = 0; n < m.size(); ++n) m(n) = random.normal();
  return m;
}

void shake(Parameters<B>& parameters) {
  for (auto& [name, parameter] : parameters) {
    const Shape shape = parameter.shape();
    parameter.assign(M(parameter.value().to_matrix() + 0.3 * noise(shape.rows, shape.cols, name.size())));
  }
}

/// An encoding with every hook and every term.
struct Everything {
  Index rows = 4;

  static constexpr std::string_view name = "everything";
  static constexpr Hooks hooks =
      Hooks::encode_input | Hooks::token_features | Hooks::encode_heads | Hooks::score_terms;
  Settings settings() const { return {{"rows", rows}}; }

  template <class Backend>
  struct Layer {
    Parameter<Backend> shift, table, wide;
    Linear<Backend> feature;

    Layer(const Everything& options, const EncodingScope<Backend>& scope)
        : shift(scope.model_wide().parameter("shift", {1, scope.attention.width}, init::uniform(1))),
          table(scope.parameter("table", {options.rows, PerHead::sets(scope.attention.heads)},
                                init::normal(1))),
          wide(scope.model_wide_if(false).parameter(
              "wide", {options.rows, SharedHeads::sets(2) * scope.attention.head_size}, init::normal(1))),
          feature(scope.child("feature"), {scope.attention.width, 1}) {
      scope.require_causal();
      scope.require_sequence();
    }
    Tensor<Backend> encode_input(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return x + tokens.use(shift) * sin(tokens.column(tokens.positions));
    }
    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      require(tokens.role == Role::input, "features come from the input");
      return -softplus(feature(tokens.tape, x));
    }
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const double gain = tokens.role == Role::queries ? 1.5 : tokens.role == Role::keys ? 0.5 : 0;
      return x * tokens.filled({1, 1}, gain);
    }
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const HookContext<Backend>& context = in;
      const Distances<Backend> near = in.distances(3);
      const PairIndex offsets = in.index_by_offset([](Index offset) { return offset % 4; });
      const PairList all = in.pairs();
      const PairList shared = in.position_pairs();
      const auto dense =
          take_rows(sum(in.queries, 1), all.query_rows) * take_rows(sum(in.keys, 1), all.key_rows);
      const auto slopes =
          context.constant({1, context.attention.heads}, [](Index, Index h) { return -0.1 * double(h); });
      const Term<Backend> first = pair_table(in.use(table), near.index);
      require(!near.class_token && in.layout.sequences() > 0, "no grid");
      return {
          first,
          pair_table(near.table(0.1 * near.values), near.index),
          pair_table(0.01 * dense, all.index),
          pair_table(sin(in.column(shared.query_positions) * in.column(shared.key_positions)), shared.index),
          query_table(in.queries, in.use(wide), offsets, in.scale, in.use(wide)),
          counted_table(in.queries, in.use(wide), in.scale, in.values),
          counted_slope(in.queries, slopes),
          span_sum(in.features)};
    }
  };
};
static_assert(PositionEncoding<Everything, B> && includes(Everything::hooks, Hooks::none));

struct OnGrid {
  static constexpr std::string_view name = "on_grid";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    ATTNPOS_HOST_DEVICE static Index row(Index y, Index x) { return (y > 0 ? 1 : 0) + (x > 0 ? 2 : 0); }
    Layer(const OnGrid&, const EncodingScope<Backend>&) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {pair_table(in.column(Indices{0, 1, 2, 3, -1}), in.index_by_grid_offset(row, 4))};
    }
  };
};

void core() {
  Random random(5);
  std::vector<int> items{1, 2, 3, 4};
  random.shuffle(items);
  show("shuffle", items[0] * 10 + items[1]);
  show("bits", double(random.fork(3).fork("a").bits() % 1000));
  show("uniform", random.uniform());
  show("below", double(random.below(100)));
  show("choose", double(random.choose({1, 2, 3})));

  Layout layout = Layout::with_positions({2, 1}, {3, 4}, {0, 2, 1});
  layout.first_position = layout.first_example = 1;
  for (const Indices& list :
       {layout.query_offsets(), layout.key_offsets(), layout.query_positions(), layout.key_positions(),
        layout.query_tokens(), layout.select({1}).query_positions(),
        Layout::packed({1}, {3}).query_positions()})
    show("layout", list);
  show("sizes", Indices{layout.sequences(), layout.query_rows(), layout.key_rows(), layout.query_count(0),
                        layout.key_count(1), layout.most_keys(), Grid{2, 3, true}.tokens()});

  Parameters<B> parameters;
  const Scope<B> scope(parameters, 3);
  const Initializer by_column = [](Random&, Index column) { return double(column); };
  scope.child("a").parameter("w", {2, 3}, by_column);
  scope.child("a").root().parameter("b", {1, 4}, init::spread(1, 2, 4));
  scope.parameter("c", {1, 1}, init::constant(2));
  scope.describe({{"size", 3}});
  const Setting setting = parameters.settings().at("size");
  show("setting", setting.text + scope.child("a").full_name("w") + parameters.at("b").name());
  show("count", double(parameters.count() + parameters.contains("c") + bool(Parameter<B>{})));
  const Parameter<B> own("own", T(noise(2, 2)));
  Tape<B> tape(Gradients::on);
  const T x = tape.variable(noise(2, 2, 2));
  const T y = tape.use(own) * x * tape.variable(T(noise(1, 2))) * tape.constant(T(noise(2, 1)));
  tape.backward(y, tape.constant(noise(2, 2, 3)));
  show("gradient of a variable", tape.gradient(x));
  show("gradient of a parameter", tape.gradient(own));
  show("tensor", Indices{y.rows(), y.cols(), y.size(), y.tracked(), bool(T{}), tape.records(),
                         tape.dropout_stream().has_value(), y.shape() == Shape{2, 2}});
  show("to_vector", y.to_vector()[1]);
  tape.clear();
  try {
    require(false, "a ", Shape{1, 2});
  } catch (const Error& error) {
    show("error", std::string(error.what()));
  }
  set_threads(1);
  show("threads", thread_count());
  configure_cuda(CudaOptions{.tf32 = false, .score_block_bytes = 1 << 20});
  static_assert(std::is_same_v<decltype(Cuda<>::available()), bool> && std::is_same_v<Cpu<>::Scalar, float>);
}

void operations() {
  Tape<B> tape;
  tape.enable_dropout(1, 2);
  const T a = tape.variable(noise(3, 4));
  const T b = tape.variable(noise(3, 4, 2));
  const T w = tape.variable(noise(4, 2, 3));
  const T row = tape.variable(noise(1, 4, 4));
  Parameters<B> parameters;
  const Scope<B> scope(parameters, 1);
  const Linear<B> grouped(scope.child("l"),
                          LinearOptions{.inputs = 2, .outputs = 3, .bias = true, .groups = 2});
  const LayerNorm<B> norm(scope.child("n"), 4);
  const DropoutSite site("site", 0.5);
  show("site", site.rate() + double(site.label() % 100) + DropoutSite().rate());
  const Indices targets{0, 3, 1};
  T total = sum(a);
  // clang-format off
  for (const T& y : std::vector<T>{
           a + b, a + row, a - b, a * b, a / b, maximum(a, b), a + 1.0, 1.0 + a, a - 1.0, 1.0 - a, a * 2.0, 2.0 * a,
           a / 2.0, 2.0 / a, -a, exp(a), log(abs(a)), sin(a), cos(a), tanh(a), sigmoid(a), softplus(a), pow(a, 2),
           relu(a), gelu(a), activate(a, Activation::relu), activate(a, Activation::gelu), sum(a, 0), sum(a, 1),
           matmul(a, w), matmul_transposed(a, b), linear(a, w), linear(a, slice(b, 0, 0, {2, 4}), row, 2),
           take_rows(a, {2, 0}), segment_sum(a, {1, 1, 0}, 2), stack_rows(a, row), transpose(a), reshape(a, {2, 6}),
           layer_norm(a, row, row, 1e-3), grouped(tape, a), norm(tape, a), dropout(tape, a, site, Layout::packed({3})),
           cross_entropy(a, targets, 0.1), cross_entropy_per_row(a, targets), projected_cross_entropy(a, b, {0, 1, 2}, 6)}) {
    // clang-format on
    show("operation", y);
    total = total + sum(sin(y));
  }
  tape.backward(total);
  for (const T& x : {a, b, w, row}) show("operations' gradient", tape.gradient(x));
  show("gradient_norm", gradient_norm(parameters, tape));
}

void encode(const Any& encoding, bool grid = false) {
  AttentionOptions options{.width = 8, .heads = 2, .causal = !grid, .layer = 1};
  if (grid) options.grid = Grid{.rows = 2, .cols = 3, .class_token = true};
  Attention<Any, B> attention(options, encoding);
  shake(attention.parameters());
  Tape<B> tape;
  const T y = attention.forward(tape, tape.constant(noise(7, 8)));
  tape.backward(sum(y * y));
  const std::string name = attention.parameters().settings().at("encoding").text;
  show(name, y);
  show(name + " gradient", gradient_norm(attention.parameters(), tape));
}

void encodings() {
  const RoPE<Halves> yarn{.base = 100,
                          .rotary_size = 4,
                          .scaling = RopeScaling::yarn,
                          .factor = 2,
                          .original_length = 64,
                          .low_frequency_factor = 1,
                          .high_frequency_factor = 4};
  const T5Bias<SharedHeads> t5{.buckets = 8, .max_distance = 20, .share_layers = true};
  Combine<CoPE<>, Relative<>> both{{3}, {4}};
  std::get<0>(both.parts).positions = 5;
  for (const Any& encoding : std::vector<Any>{
           NoEncoding{},
           LearnedAbsolute{.positions = 9},
           Sinusoidal{.base = 50},
           ALiBi{},
           yarn,
           t5,
           both,
           RoPE<Interleaved>{.scaling = RopeScaling::none},
           RoPE<>{.scaling = RopeScaling::linear, .factor = 2},
           RoPE<>{.scaling = RopeScaling::ntk, .factor = 2},
           RoPE<>{.scaling = RopeScaling::llama3, .factor = 2, .original_length = 8},
           CoPE<PerHead, KeyGates>{.positions = 4, .scale_position_term = false, .share_layers = true},
           CoPE<SharedHeads, SeparateKeyGates>{},
           CoPESlope<ValueGates>{},
           Forgetting<PerHead>{},
           Relative<PerHead, KeysOnly>{.positions = 3, .share_layers = true},
           Kerple<PerHead, LogKernel>{},
           Kerple<SharedHeads, PowerKernel>{},
           Fire<PerHead>{.hidden = 3, .threshold = 4},
           EveryKth<ALiBi>{.period = 2, .encoding = {}},
           Combine{Any(Sinusoidal{}), RoPE<>{}},
           Everything{}})
    encode(encoding);
  for (const Any& encoding :
       std::vector<Any>{AxialRoPE<Halves>{.base = 10}, Relative<SharedHeads, KeysAndValues>{2}, OnGrid{},
                        DistanceDecay<PerHead, ScalarForm>{.max_distance = 2},
                        DistanceMlp<SharedHeads, VectorForm>{.hidden = 2, .max_distance = 0},
                        DistanceRatio<>{.numerator_degree = 2, .denominator_degree = 1, .max_distance = 0}})
    encode(encoding, true);
  show("frequency", yarn.frequencies(4)[1]);
  show("bucket", double(t5.bucket(-7, false)));
  show("slope", alibi_slope(4, 6));
}

void attention() {
  const AttentionOptions options{.width = 8,
                                 .heads = 4,
                                 .kv_heads = 2,
                                 .head_size = 2,
                                 .causal = true,
                                 .window = 3,
                                 .score_scale = 0.4,
                                 .dropout = 0.2,
                                 .bias = false,
                                 .grid = {},
                                 .layer = 0,
                                 .seed = 4};
  using Both = Combine<CoPE<SharedHeads, SeparateKeyGates>, RoPE<>>;
  Attention<Both, B> layer(options, {{.positions = 4}, {}});
  shake(layer.parameters());
  const M x = noise(6, 8);
  Eigen::Array<bool, 2, 3> valid;
  valid << false, true, true, true, true, true;
  show("layer", layer(x));
  show("packed", layer(x, Layout::packed({2, 4})));
  show("padded", layer(x, Batch::padded(valid)));
  show("cross", layer.cross(x.topRows(2), x));
  show("padded cross", layer.cross(x, noise(6, 8, 2), Batch::padded(valid, valid)));
  Tape<B> tape(Gradients::off);
  show("cross on a tape", layer.cross(tape, T(x), T(x), Batch()));
  Cache<B> cache;
  layer(x, cache);
  cache.truncate(1);
  Cache<B> copy = cache;
  cache.clear();
  show("cached", layer(x.bottomRows(2), copy));
  show("lengths", Indices{cache.length(), copy.length(), layer.options().kv_heads});
  const Inspection<double> seen = layer.inspect(x);
  for (const M& m : {seen.weights[1], seen.gates[1], seen.positions[1]}) show("inspect", m);

  AttentionFunction<Both, B> attend(options);
  shake(attend.parameters());
  const M k = noise(6, attend.options().kv_heads * 2, 3);
  const CallOptions<B> call{.batch = Layout::packed({6}), .layer_input = T(x), .dropout_step = 3};
  show("function", attend(x, k, k, call));
  show("function with a cache", attend(x, k, k, cache, T(x)));
  show("function on a tape", attend.forward(tape, T(x), T(k), T(k), call));
  show("function inspected", attend.inspect(x, k, k, call).weights[0]);
  AttentionCall<B> pass = attend.forward(x, k, k, call);
  const AttentionGradients<double> g = pass.backward(pass.output());
  for (const M& m : {g.queries, g.keys, g.values, g.layer_input, g.parameters.at("cope.table")})
    show("call", m);

  std::vector<double> memory(48);
  const StridedHeads<double> heads{.data = memory.data(),
                                   .sequences = 2,
                                   .heads = 4,
                                   .tokens = 3,
                                   .head_size = 2,
                                   .sequence_stride = 1,
                                   .head_stride = 2,
                                   .token_stride = 8,
                                   .channel_stride = 24};
  heads.assign(x);
  show("strided", M(heads.matrix()));
  show("element", heads(1, 2) + memory[5] + double(heads.shape().rows));

  Attention<CoPE<PerHead>> single({.width = 8, .heads = 2}, {.positions = 64});
  Attention<CoPE<PerHead>, B> twin({.width = 8, .heads = 2, .seed = 9});
  twin.parameters().copy_from(single.parameters());
  const Eigen::MatrixXf y = single(x);
  show("float agrees", (y.cast<double>() - twin(x)).norm() < 1e-4);
  const GradientCheck check = check_gradients(RoPE<>{}, {.width = 4, .heads = 1});
  show("check", check.passed() && bool(check) && check.error < 1e-5 && !check.worst.empty());
}

TokenBatch texts() {
  TokenBatch batch = TokenBatch::padded_texts(Eigen::RowVector3i(1, 2, 3), Eigen::RowVector3i(1, 1, 0));
  batch.add({4});
  batch.add_text({1, 2, 3, 4, 5});
  batch.add_question({6, 5}, 0);
  batch.first_example = 2;
  return batch;
}

void models_and_training(const std::filesystem::path& folder) {
  const DecoderOptions options{.vocabulary = 7,
                               .width = 8,
                               .layers = 2,
                               .heads = 2,
                               .kv_heads = 1,
                               .mlp_width = 6,
                               .window = 4,
                               .score_scale = 0.5,
                               .norm = Norm::post,
                               .activation = Activation::relu,
                               .tied_embeddings = false,
                               .dropout = 0.1,
                               .attention_dropout = 0.1,
                               .seed = 2};
  Decoder<Any, B> model(options, CoPE<>{4});
  const TokenBatch batch = texts();
  for (const Indices& list : {batch.tokens, batch.lengths, batch.scored_rows, batch.targets})
    show("batch", list);

  const Schedule rate = cosine_rate(0.01, 6, 1);
  const AdamOptions adam{
      .beta1 = 0.8,
      .beta2 = 0.9,
      .epsilon = 1e-3,
      .weight_decay = 0.1,
      .decoupled = true,
      .muon = is_block_matrix,
      .rate_factor = [](const std::string& name) { return name.starts_with('e') ? 2 : 1; }};
  Trainer trainer(model.parameters(),
                  TrainOptions{.steps = 6, .rate = rate, .adam = adam, .clip = 1, .seed = 3});
  const Trainer<B>::Loss loss = [&](Tape<B>& tape, Index) { return model.loss(tape, batch); };
  const Trainer<B>::AfterStep until_three = [](const StepReport& report) { return report.step < 3; };
  trainer.run(loss, until_three);
  const auto [step, value, norm, used_rate] = trainer.step(loss);
  show("report", double(step) + value + norm + used_rate);
  io::save(folder / "trainer", trainer, {{"note", "kept"}});
  const Ranks ranks;
  const Trainer<B>::LossOfShard of_shard = [&](Tape<B>& tape, Index at) {
    return ShardLoss<B>{.mean = loss(tape, at), .targets = 6};
  };
  trainer.follow_first(ranks);
  show("shard's loss", trainer.step(ranks, of_shard).loss);
  trainer.run(ranks, of_shard);
  const Shard shard =
      Ranks{.rank = 1, .count = 2, .sum_floats = ranks.sum_floats, .sum_doubles = ranks.sum_doubles}.shard(
          {5, 6, 7});
  std::vector<double> numbers{1};
  ranks.sum(numbers);
  show("ranks", Indices{shard.examples[0], shard.first_example, ranks.from_first(4), trainer.steps_done(),
                        trainer.optimizer().steps(), trainer.options().steps, trainer.parameters().count()});
  try {
    trainer.step([&](Tape<B>& tape, Index at) { return loss(tape, at) / 0.0; });
  } catch (const NonFiniteLoss& error) {
    show("diverged", double(error.step));
  }
  show("trained", model({1, 2, 3}));
  const io::Metadata notes = io::load(folder / "trainer", trainer, io::LoadOptions{.ignore = {"window"}});
  show("notes", notes.at("note") + io::read_notes(folder / "trainer").at("note"));
  io::save(folder / "model", model);
  io::load(folder / "model", model);

  Tape<B> tape;
  show("hidden", model.hidden(tape, batch));
  show("logits", model.logits(tape, batch));
  tape.backward(model.loss(tape, batch));
  Adam<B> optimizer(model.parameters(), {.epsilon = 1e-3, .weight_decay = 0.1, .decoupled = false});
  optimizer.step(tape, constant_rate(0.01)(0) + linear_rate(0.01, 10, 2)(5), 0.5);
  Cache<B> cache;
  show("decoded", model({1, 2}, cache));
  const M next = model.next_logits({3}, cache);
  show("next", next);
  show("layers", model.inspect({1, 2, 3}).at(model.options().layers - 1).weights[0]);
  Index drawn = 0;
  const GenerateOptions sampling{.max_tokens = 9,
                                 .temperature = 2,
                                 .top_k = 5,
                                 .top_p = 0.95,
                                 .stop_token = 99,
                                 .seed = 1,
                                 .on_token = [&](Index) { ++drawn; }};
  show("generated", generate(model, {1}, sampling));
  Random random(1);
  show("sampled", Indices{sample_token(next, sampling, random), drawn});
  BatchOrder order(5, 2, 1);
  show("order", order.at(order.steps_per_epoch()));

  const ImageShape image{.height = 4, .width = 6, .channels = 1};
  const VisionOptions vision{.image = image,
                             .patch = 2,
                             .classes = 3,
                             .width = 4,
                             .layers = 1,
                             .heads = 2,
                             .mlp_width = 3,
                             .pooling = Pooling::class_token,
                             .norm = Norm::pre,
                             .activation = Activation::gelu,
                             .dropout = 0,
                             .attention_dropout = 0,
                             .seed = 1};
  VisionTransformer<LearnedAbsolute, B> classifier(vision, {vision.grid().tokens()});
  const M images = noise(2, image.size());
  show("classes", classifier(images));
  show("vision logits", classifier.logits(tape, images, 1));
  show("vision inspected", classifier.inspect(M(images.topRows(1)))[0].weights[0]);
  show("pooling", classifier.options().pooling == Pooling::mean);
  show("vision check", check_gradients(classifier.parameters(), [&](Tape<B>& own) {
                         return classifier.loss(own, images, {0, 2});
                       }).passed());
}

void files(const std::filesystem::path& folder) {
  io::write_safetensors<B>(folder / "tensors", {{"a", T(noise(2, 3))}}, {{"key", "value"}});
  io::SafetensorsReader file(folder / "tensors");
  show("file", file.names()[0] + file.metadata().at("key") + file.path().filename().string());
  show("shape", file.shape("a"));
  show("matrix", file.matrix<double>("a"));
  show("values", file.values<float>("a")[1] + float(file.contains("a") && io::checkpoint_version >= 1));
  io::write_atomically(folder / "log", {"{\"step\": 1}", "\n"});
  const io::MetricsLog log(folder / "log");
  log.append(io::MetricsLog::Record{{"step", 2}});
  log.sync();
  log.erase_if([](const io::MetricsLog::Record& record) { return record["step"] == 1; });
  show("log", double(std::filesystem::file_size(folder / "log")));

  io::save_gpt2(folder / "gpt2", Decoder<LearnedAbsolute, B>({.vocabulary = 256, .width = 4}, {8}), 7);
  io::Tokenizer::bytes().save(folder / "gpt2");
  const io::Tokenizer tokenizer(folder / "gpt2");
  const io::Gpt2Config config = io::read_gpt2_config(folder / "gpt2");
  const Indices tokens = tokenizer.encode("é a");
  show("tokens", tokens);
  show("text", tokenizer.decode(tokens));
  show("config", Indices{config.positions, config.end_token.value_or(-1), config.decoder.width,
                         tokenizer.size(), tokenizer.end_token().value_or(-1)});
  show("gpt2", io::load_gpt2<LearnedAbsolute, B>(folder / "gpt2")(tokens));
  show("gpt2 with rope", io::load_gpt2<Any, B>(folder / "gpt2", RoPE<>{})(tokens));
  show("gpt2 with options", io::load_gpt2<Any, B>(folder / "gpt2", ALiBi{}, config.decoder)(tokens));
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 2, "give a scratch folder");
#ifdef WITH_MPI
  const Mpi mpi;
  require(mpi_ranks().count == mpi_ranks(MPI_COMM_WORLD).count, "two counts of one world");
#endif
  core();
  operations();
  encodings();
  attention();
  models_and_training(argv[1]);
  files(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
