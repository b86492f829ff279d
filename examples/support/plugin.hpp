#pragma once

#include <filesystem>
#include <string>

// Users' headers, compiled outside the project's tree and loaded into the running experiment.
namespace attnpos::examples {

/// FILE:NAME on the command line.
struct UserSource {
  std::filesystem::path file;  // absolute
  std::string name;            // of a type or function in it

  /// Errors begin with `flag`.
  UserSource(const std::string& flag, const std::string& text);
  std::string text() const { return file.string() + ":" + name; }
};

struct Plugin {
  const void* exported;
  std::string fingerprint;  // of the user's files
};

/// Compiles `source` between the examples' `header` and `definition`, which defines a variable `exported`.
/// `kind` is task, cpu or cuda, as examples/support/compile_plugin takes it. A plugin is never unloaded.
const Plugin& load_plugin(const UserSource& source, const std::string& kind, const std::string& header,
                          const std::string& definition);

}  // namespace attnpos::examples
