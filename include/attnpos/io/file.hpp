#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "attnpos/core/error.hpp"

namespace attnpos::io {
/// "cannot ACTION PATH", with the cause that `errno` holds.
[[noreturn]] inline void throw_file_error(const char* action, const std::filesystem::path& path) {
  throw_error("cannot ", action, " ", path.string(), ": ", std::generic_category().message(errno));
}

namespace detail {

using namespace attnpos::detail;

/// A POSIX file, because streams cannot force their bytes onto the disk.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, int flags)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) throw_file_error("open", path_);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { ::close(descriptor_); }

  /// Waits for other writers, and empties the file. False if one of them has meanwhile renamed it.
  bool take_alone() const {
    while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
    struct stat opened {};
    struct stat named {};
    if (::fstat(descriptor_, &opened) != 0) throw_file_error("write", path_);
    if (::stat(path_.c_str(), &named) != 0 || named.st_ino != opened.st_ino) return false;
    if (opened.st_size > 0 && ::ftruncate(descriptor_, 0) != 0) throw_file_error("write", path_);
    return true;
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) throw_file_error("write", path_);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void sync() const {
    if (::fsync(descriptor_) != 0 && errno != EINVAL)
      throw_file_error("write", path_);  // EINVAL: nothing to sync here
  }

  int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace detail

inline std::ifstream open_for_reading(const std::filesystem::path& path) {
  require(!std::filesystem::is_directory(path), path.string(), " is a folder, not a file");
  std::ifstream in(path, std::ios::binary);
  if (!in) throw_file_error("read", path);
  return in;
}

/// Replaces `path` with the `pieces`, wholly or not at all, even if the disk fills or the power fails.
/// A process killed meanwhile leaves `path`.partial, which the next write replaces. Writers take turns.
inline void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  const std::filesystem::path partial = path.string() + ".partial";
  std::optional<detail::OutputFile> held;
  while (!held || !held->take_alone()) held.emplace(partial, O_WRONLY | O_CREAT);
  try {
    const detail::OutputFile& file = *held;
    for (const std::string_view piece : pieces) file.write(piece);
    file.sync();
    if (::rename(partial.c_str(), path.c_str()) != 0) throw_file_error("replace", path);
  } catch (const Error&) {
    ::unlink(partial.c_str());
    throw;
  }
  detail::OutputFile(std::filesystem::absolute(path).parent_path(), O_RDONLY).sync();
}

}  // namespace attnpos::io
