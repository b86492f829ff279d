#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>
#include <iterator>

#include "attnpos/io/gpt2.hpp"
#include "attnpos/io/tokenizer.hpp"
#include "attnpos/models/generate.hpp"
#include "common/backend.hpp"
#include "common/downloads.hpp"
#include "common/study.hpp"
#include "common/text_file.hpp"

namespace attnpos::examples {
namespace {

struct Arguments {
  std::string model = "openai-community/gpt2";
  CommonFlags common;
  std::string prompt;
  GenerateOptions sampling{.max_tokens = 40};
  std::string text;
  Index scored_tokens = 0;
  Index context = 0;
  Index stride = 0;
};

std::string standard_input() { return {std::istreambuf_iterator<char>(std::cin), {}}; }

void print(std::string_view bytes) {
  require(std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() && std::fflush(stdout) == 0,
          "cannot write to standard output");
}

void tokenize(const Arguments& a) {
  const io::Tokenizer tokenizer(model_folder(a.model, tokenizer_files));
  print(fmt::format("{}\n", fmt::join(tokenizer.encode(standard_input()), " ")));
}

void generate_text(const Arguments& a) {
  const auto folder = model_folder(a.model, model_files);
  const io::Gpt2Config config = io::read_gpt2_config(folder);
  const io::Tokenizer tokenizer(folder);
  GenerateOptions options = a.sampling;
  options.stop_token = config.end_token;
  Indices prompt = tokenizer.encode(a.prompt);
  if (prompt.empty() && config.end_token) prompt = {*config.end_token};
  require(std::ssize(prompt) + options.max_tokens <= config.positions + 1, "the prompt has ", prompt.size(),
          " tokens and --tokens is ", options.max_tokens, ", but the model has ", config.positions,
          " positions");
  const auto model = io::load_gpt2<LearnedAbsolute, Backend>(folder);
  print(a.prompt);
  options.on_token = [&](Index token) {
    if (token != config.end_token) print(tokenizer.decode({token}));
  };
  const auto start = std::chrono::steady_clock::now();
  const Indices tokens = generate(model, prompt, options);
  print("\n");
  fmt::print(stderr, "{} tokens in {:.2f} s\n", tokens.size(),
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

/// Windows of `context` tokens begin every `stride`; each scores the tokens that no earlier one has.
void perplexity(const Arguments& a) {
  const auto folder = model_folder(a.model, model_files);
  const Index positions = io::read_gpt2_config(folder).positions;
  const Index context = a.context > 0 ? a.context : positions;
  const Index stride = a.stride > 0 ? a.stride : context;
  require(stride <= context && context <= positions,
          "it takes --stride <= --context <= the model's positions; they are ", stride, ", ", context,
          " and ", positions);
  const std::filesystem::path file = a.text == "-"    ? "/dev/stdin"
                                     : a.text.empty() ? wikitext_file(a.common.data, "test", true).string()
                                                      : a.text;
  Indices tokens = io::Tokenizer(folder).encode(read_text(file));
  if (a.scored_tokens > 0) tokens.resize(std::min(std::ssize(tokens), a.scored_tokens));
  require(tokens.size() > 1, file.string(), " has ", tokens.size(), " tokens, but a prediction takes 2");

  const auto model = io::load_gpt2<LearnedAbsolute, Backend>(folder);
  Tape<Backend> tape(Gradients::off);
  double total = 0;
  Index count = 0;
  for (Index begin = 0, done = 0; done < std::ssize(tokens); begin += stride) {
    const Index end = std::min(begin + context, std::ssize(tokens));
    TokenBatch batch;
    batch.add_text({tokens.begin() + begin, tokens.begin() + end});
    const Index repeated = std::max<Index>(0, done - begin - 1);
    for (Indices* rows : {&batch.scored_rows, &batch.targets})
      rows->erase(rows->begin(), rows->begin() + repeated);
    if (!batch.targets.empty())
      total += model.loss(tape, batch).item() * static_cast<double>(batch.targets.size());
    count += std::ssize(batch.targets);
    done = end;
    if (::isatty(STDERR_FILENO) != 0) fmt::print(stderr, "{} of {} tokens\r", done, tokens.size());
  }
  const double loss = total / static_cast<double>(count);
  print(fmt::format("perplexity {:.4f}, loss {:.5f}, over {} predictions in {}\n", std::exp(loss), loss,
                    count, file.string()));
}

int run(int argc, const char* const* argv) {
  Arguments a;
  CLI::App app("Runs a GPT-2 model from Hugging Face.", "examples/run gpt2");
  app.require_subcommand(1)->option_defaults()->always_capture_default();
  const auto command = [&](const std::string& name, const std::string& help,
                           void (*action)(const Arguments&)) {
    CLI::App* sub = app.add_subcommand(name, help);
    sub->add_option("--model", a.model, "A folder, or a name that is downloaded once");
    sub->add_option("--threads", a.common.threads, "CPU threads; 0 for all")->check(CLI::Range(0, 1024));
    sub->add_option("--backend", a.common.backend, "cpu or cuda");
    return sub->callback([&a, action] {
      use_backend(a.common);
      action(a);
    });
  };
  const auto from = [](Index least) { return CLI::Range(least, Index{1'000'000'000}); };
  CLI::App* sub = command("generate", "Prints the prompt and what follows it", generate_text);
  sub->add_option("prompt,--prompt", a.prompt, "The text to continue");
  sub->add_option("--tokens,--max-tokens", a.sampling.max_tokens, "At most, after the prompt")
      ->check(from(0));
  sub->add_option("--temperature", a.sampling.temperature, "0 always takes the likeliest token")
      ->check(CLI::Range(0.0, 1e6));
  sub->add_option("--top-k", a.sampling.top_k, "Sample among this many tokens; 0 for all")->check(from(0));
  sub->add_option("--top-p", a.sampling.top_p, "And among the fewest that reach this probability")
      ->check(CLI::Range(1e-9, 1.0));
  sub->add_option("--seed", a.sampling.seed, "Of the sampling");
  sub = command("perplexity", "Scores a text", perplexity);
  sub->add_option(
      "text,--text", a.text,
      "A UTF-8 file, zipped or not, or - for standard input; by default the raw test split of WikiText-2");
  sub->add_option("--data", a.common.data, "Folder with wikitext-2; by default it is downloaded");
  sub->add_option("--tokens,--max-tokens", a.scored_tokens, "Read only this many; 0 for all")->check(from(0));
  sub->add_option("--context", a.context, "Tokens in a window; by default the model's positions")
      ->check(from(2));
  sub->add_option("--stride", a.stride, "Tokens between the windows' starts; by default --context")
      ->check(from(1));
  command("tokenize", "Prints the ids of standard input", tokenize);
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace attnpos::examples

int main(int argc, char** argv) {
  return attnpos::examples::report_errors([&] { return attnpos::examples::run(argc, argv); });
}
