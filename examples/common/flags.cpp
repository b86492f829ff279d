#include "common/flags.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>

#include "attnpos/core/error.hpp"

namespace attnpos::examples {

/// A flag whose value a run stores.
struct StoredFlag {
  std::string name;
  CLI::Option* option;
  std::array<Json, 3> defaults;
  std::function<Json()> get;
  std::function<void(const Json&)> set;
  bool selects_runs = false;  // a list of runs, which --resume may change
  Json preferred = {};        // if not null, the default in place of the preset's
  bool chosen = false;        // by a flag, or by the run being resumed
  bool is_path = false;
  Json for_older_runs = {};
  std::function<Json()> typed = {};  // of a number's flag: the list on the command line
  Json values = {};                  // of such a flag: a number, or the list that is swept

  Json recorded() const { return values.is_array() ? values : get(); }
};

namespace {

std::string as_argument(const Json& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  Words items;
  for (const Json& item : value) items.push_back(as_argument(item));
  return fmt::format("{}", fmt::join(items, ","));
}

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

Json absolute_paths(const Json& value) {
  if (value.is_string())
    return value.get<std::string>().empty()
               ? value
               : Json(std::filesystem::absolute(value.get<std::string>()).string());
  Json all = Json::array();
  for (const Json& item : value) all.push_back(absolute_paths(item));
  return all;
}

/// Each of the `points` with each value of one more flag.
std::vector<SweepPoint> combined(const std::vector<SweepPoint>& points, const std::string& name,
                                 const Json& values, bool in_label) {
  std::vector<SweepPoint> all;
  for (const SweepPoint& point : points) {
    for (const Json& value : values) {
      SweepPoint& next = all.emplace_back(point);
      next.values[name] = value;
      if (in_label)
        next.label += fmt::format("{}{} {}", next.label.empty() ? "" : " ", name, as_argument(value));
    }
  }
  return all;
}

CLI::Validator whole_number(Index least, Index most = 1'000'000'000) {
  return within(least, most, fmt::format("a whole number from {} to {}", least, most));
}

}  // namespace

struct Flags::State {
  std::string experiment;
  CLI::App app;
  CommonFlags common = {};
  std::vector<StoredFlag> stored = {};
  Words resuming_arguments = {};
  std::vector<std::pair<std::string, const Indices*>> number_lists = {};
  Words preset_names = {"smoke", "quick", "paper"};
  Json full_preset = {};

  template <class T>
  CLI::Option* store(const std::string& name, T& target, const Presets<T>& defaults, CLI::Option* option) {
    const auto& [smoke, quick, paper] = defaults.values;
    stored.push_back({name,
                      option,
                      {Json(smoke), Json(quick), Json(paper)},
                      [&target] { return Json(target); },
                      [&target](const Json& value) { target = value.get<T>(); }});
    const auto& d = stored.back().defaults;
    const std::string shown =
        d[0] == d[1] && d[1] == d[2]
            ? as_argument(d[1])
            : fmt::format("{} | {} | {}", as_argument(d[0]), as_argument(d[1]), as_argument(d[2]));
    return shown.empty() ? option
                         : option->description(fmt::format("{} [{}]", option->get_description(), shown));
  }

  template <class T>
  CLI::Option* setting(const std::string& name, T& target, const Presets<T>& defaults,
                       const std::string& help) {
    return store(name, target, defaults, app.add_option("--" + name, target, help));
  }

  template <class T>
  CLI::Option* number(const std::string& name, T& target, const Presets<T>& defaults,
                      const std::string& help) {
    const auto typed = std::make_shared<std::vector<T>>();
    CLI::Option* option = store(name, target, defaults, app.add_option("--" + name, *typed, help));
    stored.back().typed = [typed] {
      Json distinct = Json::array();
      for (const T value : *typed) {
        if (std::count(distinct.begin(), distinct.end(), value) == 0) distinct.push_back(value);
      }
      return distinct;
    };
    return option->delimiter(',')->allow_extra_args(false);
  }

  template <class T>
  CLI::Option* list(const std::string& name, T& target, const T& defaults, const std::string& help) {
    CLI::Option* option = setting<T>(name, target, defaults, help)->delimiter(',');
    stored.back().selects_runs = true;
    return option;
  }

  const Json& default_of(const StoredFlag& flag) const {
    if (common.preset == "full" && full_preset.contains(flag.name)) return full_preset[flag.name];
    return flag.defaults[common.preset == "smoke" ? 0 : common.preset == "paper" ? 2 : 1];
  }

  Json earlier_flags() const {
    const std::filesystem::path record = std::filesystem::path(common.out) / "run.json";
    if (!common.resume || !std::filesystem::exists(record)) return Json::object();
    Json flags;
    read_json(record, [&](const Json& run) {
      require(run.at("experiment") == experiment, common.out, " holds a run of ",
              run.at("experiment").get<std::string>(), ", not of ", experiment);
      require(run.at("flags").is_object(), record.string(), " is damaged: it has no flags");
      flags = with_older(run["flags"]);
    });
    return flags;
  }

  /// Gives the flag its value. The run being resumed has null for a setting that follows a swept one.
  void resolve(StoredFlag& flag, const Json& earlier) const {
    const Json before = earlier.value(flag.name, Json());
    const bool given = flag.option->count() > 0;
    Json value = !given       ? (before.is_null() ? default_of(flag) : before)
                 : flag.typed ? flag.typed()
                              : flag.get();
    const bool was_swept = flag.typed && before.is_array();
    if (given && flag.typed && !was_swept && value.size() == 1) value = Json(value[0]);
    if (given && earlier.contains(flag.name) && !was_swept && !flag.selects_runs && !flag.is_path) {
      require(value == before, "the run in ", common.out, " has --", flag.name, " ",
              before.is_null() ? "by default" : as_argument(before), ", not ", as_argument(value),
              "; leave the flag out, or choose another --out");
    }
    flag.chosen = given || !before.is_null();
    if (flag.typed) flag.values = value;
    flag.set(flag.values.is_array() ? value.at(0) : value);
  }

  Json with_older(Json values) const {
    for (const StoredFlag& flag : stored) {
      if (!flag.for_older_runs.is_null() && !values.contains(flag.name))
        values[flag.name] = flag.for_older_runs;
    }
    return values;
  }
};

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
  state_->setting<Words>("with", c.with, Words{}, "FILE:TYPE: compile in an encoding of your own; may repeat")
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

void Flags::setting(const std::string& name, std::string& target, const Presets<std::string>& defaults,
                    const Words& choices, const std::string& help) {
  CLI::Option* option = state_->setting(name, target, defaults, help);
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Flags::setting(const std::string& name, Indices& target, const Presets<Indices>& defaults, Index least,
                    const std::string& help) {
  state_->setting(name, target, defaults, help)->delimiter(',')->check(whole_number(least));
  state_->number_lists.emplace_back(name, &target);
  // A run stores a list of one as a number.
  state_->stored.back().get = [&target] { return target.size() == 1 ? Json(target[0]) : Json(target); };
  state_->stored.back().set = [&target](const Json& value) {
    target = (value.is_array() ? value : Json::array({value})).get<Indices>();
  };
  for (Json& value : state_->stored.back().defaults) {
    if (value.size() == 1) value = Json(value[0]);
  }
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

void Flags::full_preset(const Json& differences) {
  state_->preset_names.emplace_back("full");
  state_->full_preset = differences;
  CLI::Option* preset = state_->app.get_option("--preset");
  preset->description(fmt::format("{}. full is the published task with a model for a CPU: quick with {}",
                                  preset->get_description(), differences.dump()));
}

void Flags::for_older_runs(const std::string& name, const Json& value) {
  for (StoredFlag& flag : state_->stored) {
    if (flag.name == name) flag.for_older_runs = value;
  }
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

void Flags::refuse_lists(const std::string& when, const Words& allowed) const {
  for (const StoredFlag& flag : state_->stored) {
    require(!flag.values.is_array() || std::count(allowed.begin(), allowed.end(), flag.name) > 0, "--",
            flag.name, " takes one value ", when, ", got ", as_argument(flag.values));
  }
}

std::vector<SweepPoint> Flags::points() const {
  std::vector<SweepPoint> all(1);
  for (const StoredFlag& flag : state_->stored) {
    if (flag.values.is_array()) all = combined(all, flag.name, flag.values, true);
  }
  return all;
}

void Flags::select(const SweepPoint& point) {
  for (const StoredFlag& flag : state_->stored) {
    if (flag.typed) flag.set(point.values.value(flag.name, flag.values));
  }
}

void Flags::add_encodings(const Words& names) {
  Words& encodings = state_->common.encodings;
  auto place = encodings.begin();
  for (const std::string& name : names) {
    if (std::count(encodings.begin(), encodings.end(), name) == 0) place = encodings.insert(place, name) + 1;
  }
}

void Flags::prefer(const Json& given_defaults, bool of_saved_model) {
  const Json defaults = of_saved_model ? state_->with_older(given_defaults) : given_defaults;
  for (StoredFlag& flag : state_->stored) {
    if ((flag.selects_runs && of_saved_model) || !defaults.contains(flag.name)) continue;
    if (!flag.chosen) flag.set(defaults[flag.name]);
    flag.preferred = defaults[flag.name];
  }
}

void Flags::resume_if_given(const std::string& argument) { state_->resuming_arguments.push_back(argument); }

const CommonFlags& Flags::common() const { return state_->common; }

const std::string& Flags::experiment() const { return state_->experiment; }

Json Flags::settings() const {
  Json all;
  for (const StoredFlag& flag : state_->stored) {
    if (!flag.selects_runs) all[flag.name] = flag.get();
  }
  return all;
}

std::vector<Variant> Flags::conditions() const {
  std::vector<SweepPoint> points(1);
  for (const auto& [name, values] : state_->number_lists)
    points = combined(points, name, *values, values->size() > 1);
  std::vector<Variant> all;
  for (const SweepPoint& point : points)
    all.push_back({.encoding = {}, .condition = point.label, .settings = point.values});
  return all;
}

Json Flags::record() const {
  Json all;
  for (const StoredFlag& flag : state_->stored)
    all[flag.name] = flag.is_path ? absolute_paths(flag.get()) : flag.recorded();
  return all;
}

Json Flags::apart_from_paths() const {
  Json all = record();
  for (const StoredFlag& flag : state_->stored) {
    if (flag.is_path) all.erase(flag.name);
  }
  return all;
}

std::string Flags::command() const {
  std::string command = "examples/run " + state_->experiment;
  for (const StoredFlag& flag : state_->stored) {
    const Json value = flag.recorded();
    if (value == (flag.preferred.is_null() ? state_->default_of(flag) : flag.preferred)) continue;
    // Paths may hold commas, so their flag repeats.
    const bool repeats = flag.is_path && value.is_array();
    for (const Json& item : repeats ? value : Json::array({value})) {
      command += item.is_boolean() ? (item == true ? " --" : " --no-") + flag.name
                                   : " --" + flag.name + " " + shell_quoted(as_argument(item));
    }
  }
  if (state_->common.bfloat16) command += " --bfloat16";
  return state_->common.backend == "cpu" ? command : command + " --backend " + state_->common.backend;
}

}  // namespace attnpos::examples
