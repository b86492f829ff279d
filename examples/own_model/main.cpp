// A model of one's own. It reads a wave at irregular times, and predicts each next reading from the time
// stamps. Run it twice with one folder: the second run resumes, and finds nothing left to do.
#include <attnpos/attnpos.hpp>
#include <attnpos/io.hpp>
#include <iostream>

using namespace attnpos;
using B = Cpu<float>;

/// Sequences of readings. A row holds one reading and the wait for the next, which is its target.
struct Readings {
  static constexpr Index length = 16;
  Eigen::MatrixXf inputs, targets;
  Batch batch;

  Readings(Random random, Index sequences) : inputs(sequences * length, 2), targets(sequences * length, 1) {
    std::vector<double> times;
    double time = 0;
    for (Index row = 0; row < inputs.rows(); ++row) {
      if (row % length == 0) time = 100 * random.uniform();
      const double wait = 0.2 + 1.6 * random.uniform();
      times.push_back(time);
      inputs(row, 0) = static_cast<float>(std::sin(time));
      inputs(row, 1) = static_cast<float>(wait);
      targets(row) = static_cast<float>(std::sin(time += wait));
    }
    batch = Batch(Layout::packed(Indices(sequences, length))).with_positions(times);
  }
};

struct Forecaster {
  Parameters<B> all;
  Scope<B> scope{all, /*seed=*/1};
  Linear<B> in{scope.child("in"), {2, 32}};
  Transformer<RoPE<>> body{scope.child("body"), {.width = 32, .layers = 2, .heads = 2}, {.base = 100}};
  Linear<B> out{scope.child("out"), {32, 1}};

  Tensor<B> squared_error(Tape<B>& tape, const Readings& data) const {
    const auto h = body.forward(tape, in(tape, tape.constant(data.inputs)), data.batch);
    const auto error = out(tape, h) - tape.constant(data.targets);
    return sum(error * error) / static_cast<double>(error.rows());
  }
  Parameters<B>& parameters() { return all; }
  const Parameters<B>& parameters() const { return all; }
};

double held_out_error(const Forecaster& model, const char* split) {
  return mean_over_batches(128, 32, [&](Tape<B>& tape, const Indices& sequences) {
    return model.squared_error(tape,
                               Readings(Random(0).fork(split).fork(sequences[0]), std::ssize(sequences)));
  });
}

int main(int argc, char** argv) try {
  require(argc <= 2 && (argc == 1 || argv[1][0] != '-'), "usage: examples/run own_model [DIR]");
  const std::filesystem::path folder = argc == 2 ? argv[1] : "runs/own_model";
  std::filesystem::create_directories(folder);

  Forecaster model;
  Trainer trainer(model.parameters(), {.steps = 20'000, .rate = constant_rate(3e-3), .clip = 1});
  Validation validation([&] { return held_out_error(model, "validation"); }, {.every = 50});
  EarlyStopping stopping(validation, /*patience=*/4);
  BestWeights best(model.parameters(), validation);
  io::Checkpoints checkpoints(folder / "checkpoint.safetensors", trainer, {.seconds = 1});
  checkpoints.keep(best, folder / "best.safetensors");
  if (checkpoints.resumed()) std::cout << "resuming at step " << trainer.steps_done() << '\n';

  const auto loss = [&](Tape<B>& tape, Index step) {
    return model.squared_error(tape, Readings(Random(0).fork(step), 16));
  };
  trainer.run(loss, stopping, best, checkpoints, Progress(std::cerr));

  Forecaster reloaded;
  io::load(folder / "best.safetensors", reloaded);
  std::cout << "stopped at step " << trainer.steps_done() << "; the best weights are from step "
            << best.step() << "\nsquared error " << held_out_error(reloaded, "test")
            << ", against 0.5 for always saying 0\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
