#include "pretrained/commands.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>
#include <iterator>

#include "attnpos/io/generation_config.hpp"
#include "attnpos/train/evaluate.hpp"
#include "pretrained/model.hpp"
#include "support/downloads.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

struct Arguments {
  std::string model;
  CommonFlags common;
  std::string prompt;
  std::optional<Index> new_tokens, top_k;  // absent: as the folder says
  std::optional<double> temperature, top_p;
  std::uint64_t seed = 0;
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
  const io::Tokenizer tokenizer(model_folder(a.model, ModelParts::descriptions));
  print(fmt::format("{}\n", fmt::join(tokenizer.encode(standard_input()), " ")));
}

GenerateOptions sampling(const Arguments& a, const std::filesystem::path& folder) {
  GenerateOptions options = io::read_generation_config(folder, {.max_tokens = 40, .seed = a.seed});
  options.max_tokens = a.new_tokens.value_or(options.max_tokens);
  if (a.new_tokens) options.max_length = 0;
  options.top_k = a.top_k.value_or(options.top_k);
  options.top_p = a.top_p.value_or(options.top_p);
  const bool narrowed = a.top_k.value_or(0) > 0 || a.top_p.value_or(1) < 1;
  require(!narrowed || a.temperature != 0, "--top-k and --top-p have no effect with --temperature 0");
  options.temperature =
      a.temperature.value_or(narrowed && options.temperature == 0 ? 1 : options.temperature);
  return options;
}

void generate_text(const Arguments& a) {
  const PretrainedModel pretrained(a.model);
  const io::Tokenizer& tokenizer = pretrained.tokenizer;
  GenerateOptions options = sampling(a, pretrained.folder);
  Indices prompt = tokenizer.encode(a.prompt);
  const Indices ends = pretrained.options.end_tokens.value_or(Indices{});
  if (prompt.empty() && pretrained.options.begin_token) prompt = {*pretrained.options.begin_token};
  if (prompt.empty() && !ends.empty()) prompt = {ends[0]};
  if (options.max_length > 0)
    options.max_tokens = std::clamp<Index>(options.max_length - std::ssize(prompt), 0, options.max_tokens);
  pretrained.check_length(
      std::ssize(prompt) + options.max_tokens - 1,
      to_text("the prompt has ", prompt.size(), " tokens and --tokens is ", options.max_tokens));
  const AnyDecoder model = pretrained.load(pretrained.own_encoding());
  print(a.prompt);
  options.on_token = [&](Index token) {
    // A model's vocabulary may be padded beyond its tokenizer's; transformers prints nothing for such an id.
    const bool marker = token == tokenizer.end_token() &&
                        std::count(options.stop_tokens.begin(), options.stop_tokens.end(), token) > 0;
    if (token >= tokenizer.size())
      say("token {} is beyond the tokenizer's {}, and has no text", token, tokenizer.size());
    if (token < tokenizer.size() && !marker) print(tokenizer.decode({token}));
  };
  const auto start = std::chrono::steady_clock::now();
  const Indices tokens = generate(model, prompt, options);
  print("\n");
  say("{} tokens in {:.2f} s", tokens.size(),
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

/// Windows of `context` tokens begin every `stride`; each scores the tokens that no earlier one has.
void perplexity(const Arguments& a) {
  const PretrainedModel pretrained(a.model);
  const Index context = a.context > 0 ? a.context : pretrained.options.trained_length;
  const Index stride = a.stride > 0 ? a.stride : context;
  require(stride <= context, "it takes --stride <= --context; they are ", stride, " and ", context);
  pretrained.check_length(context, to_text("--context is ", context));
  const std::filesystem::path file = a.text == "-"    ? "/dev/stdin"
                                     : a.text.empty() ? wikitext_file(a.common.data, "test", true).string()
                                                      : a.text;
  Indices tokens = pretrained.tokenizer.encode(read_text(file));
  if (a.scored_tokens > 0) tokens.resize(std::min(std::ssize(tokens), a.scored_tokens));
  require(tokens.size() > 1, file.string(), " has ", tokens.size(), " tokens, but a prediction takes 2");

  const AnyDecoder model = pretrained.load(pretrained.own_encoding());
  Index count = 0;
  const Index windows = 1 + divide_up(std::max<Index>(0, std::ssize(tokens) - context), stride);
  const double loss = mean_over_batches<Backend>(windows, 1, [&](Tape<Backend>& tape, const Indices& window) {
    const Index begin = window[0] * stride;
    const Index end = std::min(begin + context, std::ssize(tokens));
    TokenBatch batch;
    batch.add_text({tokens.begin() + begin, tokens.begin() + end});
    const Index repeated = begin == 0 ? 0 : std::max<Index>(0, context - stride - 1);
    for (Indices* rows : {&batch.scored_rows, &batch.targets})
      rows->erase(rows->begin(), rows->begin() + repeated);
    count += std::ssize(batch.targets);
    if (::isatty(STDERR_FILENO) != 0) say_text(fmt::format("{} of {} tokens\r", end, tokens.size()));
    return batch.targets.empty() ? ShardLoss<Backend>{}
                                 : ShardLoss<Backend>{model.loss(tape, batch), std::ssize(batch.targets)};
  });
  require(is_finite(std::exp(loss)), "the perplexity of ", file.string(), " is ", std::exp(loss),
          ", at a loss of ", loss, ": the model's weights are damaged or have diverged");
  print(fmt::format("perplexity {:.4f}, loss {:.5f}, over {} predictions in {}\n", std::exp(loss), loss,
                    count, file.string()));
}

}  // namespace

int run_model_command(const CommandLine& line, int argc, const char* const* argv) {
  Arguments a;
  a.model = line.default_model;
  CLI::App app("Runs a GPT-2 or Llama model from Hugging Face.", "examples/run " + line.name);
  app.require_subcommand(1)->option_defaults()->always_capture_default();
  const auto command = [&](const std::string& name, const std::string& help,
                           void (*action)(const Arguments&)) {
    CLI::App* sub = app.add_subcommand(name, help);
    sub->add_option("--model", a.model, "A folder, or a name that is downloaded once");
    sub->add_option("--threads", a.common.threads, "CPU threads; 0 for all")->check(CLI::Range(0, 1024));
    sub->add_option("--backend", a.common.backend, "cpu or cuda");
    return sub->callback([&a, action] {
      require(!a.model.empty(), "--model is empty; give a folder or a name");
      use_backend(a.common);
      action(a);
    });
  };
  const auto from = [](Index least) { return CLI::Range(least, Index{1'000'000'000}); };
  CLI::App* sub = command("generate", "Prints the prompt and what follows it", generate_text);
  sub->add_option("--prompt", a.prompt, "The text to continue");
  sub->add_option("--tokens", a.new_tokens, "At most, after the prompt [40]")->check(from(0));
  sub->add_option("--temperature", a.temperature,
                  "0 always takes the likeliest token [0; 1 with --top-k or --top-p]")
      ->check(CLI::Range(0.0, 1e6));
  sub->add_option("--top-k", a.top_k, "Sample among this many tokens; 0 for all")->check(from(0));
  sub->add_option("--top-p", a.top_p, "And among the fewest that reach this probability")
      ->check(CLI::Range(1e-9, 1.0));
  sub->add_option("--seed", a.seed, "Of the sampling");
  sub = command("perplexity", "Scores a text", perplexity);
  sub->add_option(
      "--text", a.text,
      "A UTF-8 file, zipped or not, or - for standard input; by default the raw test split of WikiText-2");
  sub->add_option("--data", a.common.data, "Folder with wikitext-2; by default it is downloaded");
  sub->add_option("--tokens", a.scored_tokens, "Read only this many; 0 for all")->check(from(0));
  sub->add_option("--context", a.context, "Tokens in a window; by default the model's positions")
      ->check(from(2));
  sub->add_option("--stride", a.stride, "Tokens between the windows' starts; by default --context")
      ->check(from(1));
  command("tokenize", "Prints the ids of standard input", tokenize);
  app.footer(line.footer);
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace attnpos::examples
