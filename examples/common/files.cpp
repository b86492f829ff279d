#include "common/files.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "attnpos/io/file.hpp"

namespace attnpos::examples {

Json read_json(const std::filesystem::path& path) {
  try {
    return Json::parse(io::detail::open_for_reading(path));
  } catch (const Json::exception& error) {
    detail::fail(path.string(), " is damaged: ", error.what());
  }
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

}  // namespace attnpos::examples
