#include "selective_copy/generator.hpp"
#include "synthetic/task.hpp"

int main(int argc, char** argv) {
  using namespace attnpos;
  using namespace attnpos::examples;
  return report_errors([&] {
    Index symbols = 0;
    double stand_ins = 0;
    const Task task{
        .name = "selective-copy",
        .title = "Selective Copy",
        .description = "Trains a decoder to repeat a sequence without its blanks.",
        .noun = "sequences",
        .training_size = {500, 20000, 100000},
        .default_encodings = {"learned", "rope", "cope"},
        .defaults = {.steps = {100, 6000, 100000},
                     .width = {16, 64, 64},
                     .layers = {2, 1, 2},
                     .heads = 2,
                     .norm = {"pre"},
                     .activation = {"relu"},
                     .dropout = {0, 0.02, 0},  // without noise, CoPE leaves a blank's gate ajar
                     .positions = {16, 128, 512},
                     .cope_scaled = false,
                     .cope_share_layers = false,
                     .relative_positions = 0,
                     .recipe = {.batch = {8, 8, 16},
                                .rate = {3e-3, 1e-2, 3e-4},
                                .weight_decay = {0.01, 0, 0.01},
                                .optimizer = {"muon", "adamw", "adamw"},
                                .schedule = {"cosine", "cosine", "linear"},
                                .warmup = 0.1}},
        .first_words = selective_copy_words,
        .tests = {"test", "dense", "sparse"},
        .add_flags =
            [&](Flags& flags) {
              flags.setting("tokens", symbols, {8, 64, 256}, 1,
                            "To copy, among as many blanks; --positions follows at twice that");
              flags.setting(
                  "stand-ins", stand_ins, 0, 0, 1,
                  "In short training sequences, the share of fed-back answers that the separator replaces");
            },
        .generate =
            [&](const std::string& split, Random& random, Vocabulary&) {
              if (split == "short")
                return generate_selective_copy(divide_up(symbols, 4), divide_up(symbols, 4), random,
                                               stand_ins);
              return generate_selective_copy(symbols,
                                             split == "dense"    ? symbols / 2
                                             : split == "sparse" ? 2 * symbols
                                                                 : symbols,
                                             random);
            },
        .most_tokens = [&] { return 4 * symbols; },
        .summary = [&] { return to_text("with ", symbols, " tokens to copy"); },
        .published =
            [](const CommonFlags&, StudyDescription& description) {
              const auto errors = [](double test, double dense, double sparse) {
                return Json{{"test_error", test}, {"dense_error", dense}, {"sparse_error", sparse}};
              };
              description.published = {{"learned", errors(0.169, 0.256, 0.852)},
                                       {"rope", errors(0.401, 1, 1)},
                                       {"cope shared", errors(0, 0, 0)}};
              description.published_note =
                  "Golovneva et al. 2024, with 256 tokens to copy and 100,000 steps (--preset paper).";
            },
        .preferred_settings =
            [&](const CommonFlags&) {
              return Json{{"positions", 2 * symbols}};
            },
        .presets = {{"full",
                     {{"tokens", 256},
                      {"sequences", 160000},
                      {"short-share", 0.75},
                      {"stand-ins", 0.0625},
                      {"rate", 5e-3},
                      {"steps", 20000}}}},
        .short_share = Presets<double>{0, 0.5, 0},
        .other_layers = Presets<Index>{0, 2, 0}};
    return run_task(task, task.name, Catalogue::for_sequences(), argc, argv);
  });
}
