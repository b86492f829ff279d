// Declaring an experiment's flags, and parsing them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "common/flags_state.hpp"

namespace attnpos::examples {
namespace {

template <class Number>
CLI::Validator within(Number least, Number most, const std::string& expected) {
  return {[=](const std::string& text) {
            const Json parsed = Json::parse(text.starts_with('.') ? "0" + text : text, nullptr, false);
            const bool number = std::is_integral_v<Number> ? parsed.is_number_integer() : parsed.is_number();
            const bool fits = number && parsed.get<double>() >= static_cast<double>(least) &&
                              parsed.get<double>() <= static_cast<double>(most);
            return fits ? std::string() : fmt::format("expected {}, got {}", expected, text);
          },
          ""};
}

CLI::Validator real_number(double least, double most) {
  return within(least, most, fmt::format("a number from {} to {}", least, most));
}

CLI::Validator whole_number(Index least, Index most = 1'000'000'000) {
  return within(least, most, fmt::format("a whole number from {} to {}", least, most));
}

}  // namespace

Flags::Flags(const std::string& experiment, const std::string& description, const Words& default_encodings,
             const Words& known_encodings)
    : state_(new State{experiment, CLI::App(description, "examples/run " + experiment)}) {
  CommonFlags& c = state_->common;
  CLI::App& app = state_->app;
  app.footer(
      "Defaults stand in brackets, as [smoke | quick | paper] where the presets differ.\n"
      "A number may be a list, as in --rate 1e-3,5e-3: every combination is run.");
  state_
      ->setting<std::string>("preset", c.preset, {"quick"},
                             "smoke takes seconds, quick minutes; paper is the published set-up")
      ->check(CLI::IsMember(&state_->preset_names));
  state_->list(
      "encoding", c.encodings, default_encodings,
      fmt::format(
          "Encodings to compare, or all; join any with +, and set options as in rope(base=500). Known: {}",
          fmt::join(known_encodings, " ")));
  app.add_flag("--list-encodings", c.list_encodings, "Print the encodings with their options");
  state_
      ->setting<Words>("with", c.with, Words{},
                       "FILE:TYPE: an encoding of your own, in C++ or PyTorch; may repeat")
      ->allow_extra_args(false);
  state_->stored.back().selects_runs = state_->stored.back().is_path = true;
  state_
      ->list("sharing", c.sharings, {},
             "Parameters for all heads or for each; by default as each encoding was published")
      ->check(CLI::IsMember({"shared", "per-head"}));
  state_->list("form", c.forms, {"vector"}, "Of the functions of distance")
      ->check(CLI::IsMember({"vector", "scalar"}));
  state_->list("seeds", c.seeds, {1}, "One run for each")->check(whole_number(0, Index{1} << 53));
  data_path("data", c.data, "Folder with the data");
  CLI::Option* out = app.add_option("--out", c.out, "Folder for the results [a fresh one under runs/]");
  app.add_flag("--resume", c.resume, "Continue the run in --out")->needs(out);
  app.add_option("--threads", c.threads, "CPU threads [all]")->check(whole_number(1, 1024));
  app.add_option("--backend", c.backend, "[cpu]")->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_flag("--bfloat16", c.bfloat16,
               "With --backend cuda: attention and linear layers on the tensor cores");
  app.add_option("--checkpoint-seconds", c.checkpoint_seconds,
                 "Time between checkpoints, for each second that one takes to write [30]")
      ->check(within(0.0, 1e9, "a number of seconds"));
  app.add_flag("!--no-report", c.report, "Write no report.html");
  app.add_option("--wandb", c.wandb, "Log each finished run to this Weights & Biases project");
  app.add_flag("--tensorboard", c.tensorboard, "Write each finished run to OUT/tensorboard");
}

Flags::~Flags() = default;

void Flags::setting(const std::string& name, Index& target, const Presets<Index>& defaults, Index least,
                    const std::string& help) {
  state_->number(name, target, defaults, help)->check(whole_number(least));
}

void Flags::setting(const std::string& name, double& target, const Presets<double>& defaults, double least,
                    double most, const std::string& help) {
  state_->number(name, target, defaults, help)->check(real_number(least, most));
}

void Flags::setting(const std::string& name, std::vector<double>& target,
                    const Presets<std::vector<double>>& defaults, double least, double most,
                    const std::string& help) {
  state_->setting(name, target, defaults, help)->delimiter(',')->check(real_number(least, most));
}

void Flags::setting(const std::string& name, Indices& target, const Presets<Indices>& defaults,
                    const std::string& help) {
  state_->setting(name, target, defaults, help)->delimiter(',')->check(whole_number(0));
}

void Flags::setting(const std::string& name, std::string& target, const Presets<std::string>& defaults,
                    const Words& choices, const std::string& help) {
  CLI::Option* option = state_->setting(name, target, defaults, help);
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Flags::condition(const std::string& name, Index& target, const Presets<Index>& defaults, Index least,
                      const std::string& help) {
  setting(name, target, defaults, least, help);
  state_->stored.back().is_condition = true;
}

void Flags::selection(const std::string& name, Words& target, const Words& defaults, const Words& choices,
                      const std::string& help) {
  CLI::Option* option = state_->list(name, target, defaults, help);
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Flags::setting(const std::string& name, bool& target, const Presets<bool>& defaults,
                    const std::string& help) {
  state_->store(name, target, defaults,
                state_->app.add_flag(fmt::format("--{0},!--no-{0}", name), target, help));
}

void Flags::data_path(const std::string& name, std::string& target, const std::string& help) {
  state_->setting<std::string>(name, target, {""}, help);
  state_->stored.back().is_path = true;
}

void Flags::add_preset(const std::string& name, const Json& differences) {
  state_->preset_names.push_back(name);
  state_->other_presets[name] = differences;
  CLI::Option* preset = state_->app.get_option("--preset");
  preset->description(
      fmt::format("{}. {} is quick with {}", preset->get_description(), name, differences.dump()));
}

bool Flags::given(const std::string& name) const {
  const CLI::Option* option = state_->app.get_option_no_throw("--" + name);
  return option != nullptr && option->count() > 0;
}

void Flags::refuse(const Words& names, const std::string& when) const {
  for (const std::string& name : names)
    require(!given(name), "--", name, " has no effect ", when, "; leave it out");
}

void Flags::argument(const std::string& name, std::string& target, const std::string& help) {
  state_->app.add_option("--" + name, target, help);
}

void Flags::argument(const std::string& name, Index& target, const std::string& help) {
  state_->app.add_option("--" + name, target, help);
}

void Flags::argument(const std::string& name, Words& target, const std::string& help) {
  state_->app.add_option("--" + name, target, help);
}

void Flags::argument(const std::string& name, bool& target, const std::string& help) {
  state_->app.add_flag("--" + name, target, help);
}

bool Flags::parse(int argc, const char* const* argv) {
  try {
    state_->app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::cout << state_->app.help();
    return false;
  } catch (const CLI::ParseError& error) {
    throw_error(error.what(), " (see --help)");
  }
  for (const std::string& name : state_->resuming_arguments) {
    if (state_->app.count("--" + name) > 0 && !state_->common.out.empty()) state_->common.resume = true;
  }
  const Json earlier = state_->earlier_flags();
  for (StoredFlag& flag : state_->stored) state_->resolve(flag, earlier);  // the preset comes first
  return true;
}

void Flags::resume_if_given(const std::string& argument) { state_->resuming_arguments.push_back(argument); }

}  // namespace attnpos::examples
