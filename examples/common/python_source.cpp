#include "common/python_source.hpp"

#include <iterator>

#include "attnpos/io/file.hpp"
#include "support/files.hpp"
#include "support/fingerprint.hpp"

namespace attnpos::examples {

PythonSource::PythonSource(UserSource source) : source_(std::move(source)), about_(described()) {}

std::string PythonSource::answer_to(const Words& arguments) const {
  const TemporaryFile answer;
  Words all{answer.path, source_.text()};
  all.insert(all.end(), arguments.begin(), arguments.end());
  require(run_script("support/export_python", all), source_.text(), " cannot be used, for the reason above");
  std::ifstream file = io::open_for_reading(answer.path);
  return {std::istreambuf_iterator<char>(file), {}};
}

PythonSource::Description PythonSource::described() const {
  const Json about = Json::parse(answer_to({"--describe"}));
  return {about["name"], about["type"], about["fingerprint"], about["reads_trained_length"]};
}

const UserSource& PythonSource::exported(const Options& options, const AttentionOptions& layer) {
  Words arguments{to_text("--width=", layer.width), to_text("--heads=", layer.heads),
                  to_text("--head-size=", layer.head_size)};
  if (about_.reads_trained_length) {
    require(layer.trained_length > 0, about_.name,
            " asks for trained_length, which this experiment does not have");
    arguments.push_back(to_text("--trained-length=", layer.trained_length));
  }
  for (const auto& [name, value] : options.given) arguments.push_back(to_text(name, "=", value));
  if (const auto found = exported_.find(arguments); found != exported_.end()) return found->second;

  Words checked = arguments;
  checked.push_back("--fingerprint=" + about_.fingerprint);
  const std::string header = answer_to(checked);
  // It is named by its text, so equal headers share one plugin.
  std::uint64_t hash = 0;
  add_to_fingerprint(hash, header);
  const auto file =
      std::filesystem::path(ATTNPOS_BUILD_FOLDER) / "exported" / fmt::format("{:016x}.hpp", hash);
  std::filesystem::create_directories(file.parent_path());
  io::write_atomically(file, {header});
  return exported_.emplace(arguments, UserSource("--with", file.string() + ":" + about_.type)).first->second;
}

}  // namespace attnpos::examples
