// Whole training steps, decoding and scoring. It leaves its first weights in the folder, for PyTorch.
#include "attnpos/attnpos.hpp"
#include "attnpos/io/checkpoint.hpp"
#include "attnpos/io/gpt2.hpp"
#include "attnpos/io/llama.hpp"
#include "worker.hpp"

namespace attnpos::benchmarks {
namespace {

using Encoding = AnyEncoding<Backend>;

Encoding encoding_of(const Json& settings) {
  const Index positions = settings.value("positions", 0);
  return std::map<std::string, Encoding>{{"cope", CoPE<>{positions}},
                                         {"learned", LearnedAbsolute{positions}},
                                         {"general", DistanceMlp<>{}},
                                         {"decay", DistanceDecay<>{}},
                                         {"ratio", DistanceRatio<>{}}}
      .at(settings["encoding"]);
}

template <class Options>
Options with_blocks(Options o, const Json& settings) {
  o.width = settings["width"];
  o.layers = settings["layers"];
  o.heads = settings["heads"];
  o.mlp_width = settings["mlp_width"];
  o.norm = settings["norm"] == "pre" ? Norm::pre : Norm::post;
  o.activation = settings["activation"] == "relu" ? Activation::relu : Activation::gelu;
  o.dropout = o.attention_dropout = settings["dropout"];
  return o;
}

TrainOptions train_options(const Json& settings) {
  TrainOptions options{.rate = constant_rate(1e-4), .adam = {.weight_decay = 0.01}, .clip = settings["clip"]};
  if (settings["optimizer"] == "muon") options.adam.muon = is_block_matrix;
  return options;
}

/// `loss(model, tape)` is that of the one batch.
template <class Model, class Options, class Loss>
Job training(const Folder& folder, Options options, const Loss& loss) {
  const Json& settings = folder.settings;
  const auto model = std::make_shared<Model>(options, encoding_of(settings));
  Random random(1);
  for (auto& [name, parameter] : model->parameters()) {
    if (!name.ends_with("cope.table")) continue;  // it starts at zero, where a check would not see it
    parameter.assign(Eigen::MatrixXd::NullaryExpr(parameter.shape().rows, parameter.shape().cols,
                                                  [&] { return 0.3 * random.normal(); }));
  }
  io::save(folder.path / "weights.safetensors", *model);
  const auto trainer = std::make_shared<Trainer<Backend>>(model->parameters(), train_options(settings));

  options.dropout = options.attention_dropout = 0;
  const auto check = [=, &folder] {
    Model fresh(options, encoding_of(folder.settings));
    io::load(folder.path / "weights.safetensors", fresh);
    Trainer<Backend> steps(fresh.parameters(), train_options(folder.settings));
    Outputs outputs;
    for (int n = 0; n < 3; ++n) {
      const Tape<Backend>* used = nullptr;
      const StepReport report = steps.step([&](Tape<Backend>& tape, Index) {
        used = &tape;
        return loss(fresh, tape);
      });
      outputs["losses"].push_back(static_cast<float>(report.loss));
      for (const auto& [name, parameter] : fresh.parameters()) {
        const auto gradient = used->gradient(parameter);
        outputs["gradient_norms"].push_back(std::sqrt(sum(gradient * gradient).item()));
      }
    }
    return outputs;
  };
  return {[=] { trainer->step([&](Tape<Backend>& tape, Index) { return loss(*model, tape); }); }, check};
}

Job train_decoder(const Folder& folder) {
  const Json& settings = folder.settings;
  TokenBatch batch;
  for (const Indices& text : settings["texts"].get<std::vector<Indices>>())
    settings["scored"] == "all" ? batch.add_text(text)
                                : batch.add_question({text.begin(), text.end() - 1}, text.back());
  return training<Decoder<Encoding, Backend>>(
      folder, with_blocks(DecoderOptions{.vocabulary = settings["vocabulary"]}, settings),
      [batch](const auto& model, Tape<Backend>& tape) { return model.loss(tape, batch); });
}

Job train_vision_transformer(Folder& folder) {
  const Index side = folder.settings["side"];
  const auto images = folder.next_input({folder.settings["images"], side * side});
  Indices labels;
  for (Index n = 0; n < images.rows(); ++n) labels.push_back(n % 10);
  return training<VisionTransformer<Encoding, Backend>>(
      folder, with_blocks(VisionOptions{.image = {side, side}, .classes = 10}, folder.settings),
      [images, labels](const auto& model, Tape<Backend>& tape) { return model.loss(tape, images, labels); });
}

template <class Model>
Job decode_or_score(const Json& settings, const std::shared_ptr<Model>& model) {
  if (!settings.contains("new_tokens")) {
    TokenBatch batch;
    batch.add_text(settings["prompt"].get<Indices>());
    const auto score = [=] {
      Tape<Backend> tape(Gradients::off, model->parameters());
      return Outputs{{"loss", {model->loss(tape, batch).item()}}};
    };
    return {score, score};
  }
  const auto cache = std::make_shared<Cache<Backend>>();
  model->next_logits(settings["prompt"].get<Indices>(), *cache);
  const auto run = [=, count = settings["new_tokens"].get<Index>()] {
    HostMatrix<float> logits;
    Random random(1);
    for (Index n = 0; n < count; ++n)
      logits = model->next_logits({n == 0 ? 0 : sample_token(logits, {}, random)}, *cache);
    cache->truncate(cache->length() - count);
    return Outputs{{"logits", {logits.data(), logits.data() + logits.size()}}};
  };
  return {run, run};
}

Job use_pretrained_shape(const Folder& folder) {
  const Json& settings = folder.settings;
  DecoderOptions o = with_blocks(DecoderOptions{.vocabulary = settings["vocabulary"]}, settings);
  if (settings["encoding"] == "learned") {
    const auto model =
        std::make_shared<Decoder<LearnedAbsolute, Backend>>(o, LearnedAbsolute{settings["positions"]});
    io::save_gpt2(folder.path / "model", *model);
    return decode_or_score(settings, model);
  }
  o.kv_heads = settings["kv_heads"];
  o.activation = Activation::silu;
  o.rms_norm = o.gated_mlp = true;
  o.bias = false;
  o.trained_length = settings["positions"];
  const auto model = std::make_shared<Decoder<RoPE<Halves>, Backend>>(o);
  io::save_llama(folder.path / "model", *model);
  return decode_or_score(settings, model);
}

Job job_of(Folder& folder) {
  if (folder.settings["kind"] == "decode") return use_pretrained_shape(folder);
  return folder.settings.contains("texts") ? train_decoder(folder) : train_vision_transformer(folder);
}

}  // namespace
}  // namespace attnpos::benchmarks

int main(int argc, char** argv) {
  return attnpos::benchmarks::serve(argc, argv, attnpos::benchmarks::job_of);
}
