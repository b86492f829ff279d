#include "support/files.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "attnpos/io/file.hpp"

namespace attnpos::examples {

void say_text(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void read_json(const std::filesystem::path& path, const std::function<void(const Json&)>& read) {
  try {
    read(Json::parse(io::open_for_reading(path)));
  } catch (const Json::exception& error) {
    const std::string cause = error.what();  // it begins with the library's own code, in brackets
    throw_error(path.string(), " is damaged: ", cause.substr(cause.find("] ") + 2));
  }
}

Json read_json(const std::filesystem::path& path) {
  Json whole;
  read_json(path, [&](const Json& json) { whole = json; });
  return whole;
}

void write_json(const std::filesystem::path& path, const Json& json, int indent) {
  io::write_atomically(path, {json.dump(indent, ' ', false, Json::error_handler_t::replace), "\n"});
}

std::string shell_quoted(const std::string& word) {
  const char* const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=_";
  if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

bool run_script(const std::string& script, const Words& arguments) {
  Words words{ATTNPOS_EXAMPLES_FOLDER "/" + script};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int failure = posix_spawn(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 1;
  return failure == 0 && waitpid(child, &status, 0) == child && status == 0;
}

TemporaryFile::TemporaryFile() : path((std::filesystem::temp_directory_path() / "attnpos-XXXXXX").string()) {
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0) io::throw_file_error("make", path);
  ::close(descriptor);
}

TemporaryFile::~TemporaryFile() { ::unlink(path.c_str()); }

void draw_picture(const Json& picture, const std::filesystem::path& file) {
  const TemporaryFile description;
  write_json(description.path, picture, -1);
  require(run_script("tools/run", {"draw", description.path, std::filesystem::absolute(file).string()}),
          file.string(), " was not drawn, for the reason above");
  say("Picture: {}", file.string());
}

}  // namespace attnpos::examples
