#include "support/plugin.hpp"

#include <dlfcn.h>

#include <map>

#include "attnpos/io/file.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

UserSource::UserSource(const std::string& flag, const std::string& text) {
  // A path and a C++ name may both hold colons.
  std::size_t colon = text.find(':');
  require(colon != std::string::npos, flag, ": expected FILE:NAME, as in mine.hpp:mine::Name, got ", text);
  while (colon != std::string::npos && !std::filesystem::is_regular_file(text.substr(0, colon)))
    colon = text.find(':', colon + 1);
  require(colon != std::string::npos, flag, ": there is no file ", text.substr(0, text.find(':')),
          "; give it as FILE:NAME");
  file = std::filesystem::absolute(text.substr(0, colon)).lexically_normal();
  name = text.substr(colon + 1);
  require(!name.empty() && name.find_first_of(";#\n\"") == std::string::npos, flag, ": \"", name,
          "\" is no C++ name");
}

const Plugin& load_plugin(const UserSource& source, const std::string& kind, const std::string& header,
                          const std::string& definition) {
  const std::string code = fmt::format(
      "#include \"{}\"\n#include \"user.hpp\"\n"
      "extern \"C\" const void* attnpos_plugin() {{\n  static const {};\n  return &exported;\n}}\n",
      header, definition);
  static std::map<std::string, Plugin> loaded;
  const std::string key = source.text() + code;
  if (const auto found = loaded.find(key); found != loaded.end()) return found->second;

  const TemporaryFile answer;
  require(run_script("support/compile_plugin", {ATTNPOS_BUILD_FOLDER, kind, source.file, code, answer.path}),
          source.text(), " does not compile, for the reason above");
  std::string fingerprint;
  std::string library;
  std::ifstream lines = io::open_for_reading(answer.path);
  std::getline(std::getline(lines, fingerprint), library);
  void* const handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw_error("cannot load ", source.text(), ": ", ::dlerror());
  const auto entry = reinterpret_cast<const void* (*)()>(::dlsym(handle, "attnpos_plugin"));
  require(entry != nullptr, library, " is damaged; remove its folder");
  return loaded.emplace(key, Plugin{entry(), fingerprint}).first->second;
}

}  // namespace attnpos::examples
