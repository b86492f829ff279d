#include "support/downloads.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "attnpos/core/error.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0')
    return fs::path(cache) / "attnpos";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache" / "attnpos";
}

bool is_hub_name(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0; };
  return std::count(name.begin(), name.end(), '/') == 1 && plain(name[0]) &&
         plain(name[name.find('/') + 1]) && std::all_of(name.begin(), name.end(), [&](char c) {
           return plain(c) || std::string_view("/-_.").find(c) != std::string_view::npos;
         });
}

}  // namespace

fs::path downloaded_data(const std::string& name) {
  fs::path folder = cache_folder() / name;
  require(run_script("download", {name, folder.string()}), "there is no ", name,
          " data; see above, or give --data DIR");
  return folder;
}

fs::path data_folder(const fs::path& data, const std::string& name) {
  if (data.empty()) return downloaded_data(name);
  require(fs::is_directory(data / name), "--data: ", data.string(), " has no folder ", name);
  return data / name;
}

fs::path model_folder(const std::string& model, ModelParts parts) {
  if (fs::is_directory(model)) return model;
  const std::string name = model == "gpt2"         ? "openai-community/gpt2"
                           : model == "distilgpt2" ? "distilbert/distilgpt2"
                                                   : model;
  require(is_hub_name(name) && !fs::exists(model), "--model: ", model,
          " is neither a folder nor a name like openai-community/gpt2");
  const TemporaryFile answer;
  require(run_script("tools/run",
                     {"hub", name, parts == ModelParts::weights ? "weights" : "descriptions", answer.path}),
          "--model: there is no folder ", model, ", and downloading a model of that name failed; see above");
  std::string folder;
  std::getline(std::ifstream(answer.path), folder);
  return folder;
}

}  // namespace attnpos::examples
