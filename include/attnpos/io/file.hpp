#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "attnpos/core/error.hpp"

namespace attnpos::io {
namespace detail {

using namespace attnpos::detail;

[[noreturn]] inline void fail_on_errno(const char* action, const std::filesystem::path& path) {
  fail("cannot ", action, " ", path.string(), ": ", std::generic_category().message(errno));
}

/// A POSIX file, because streams cannot force their bytes onto the disk.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, int flags)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail_on_errno("open", path_);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { ::close(descriptor_); }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail_on_errno("write", path_);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void sync() const {
    if (::fsync(descriptor_) != 0 && errno != EINVAL)
      fail_on_errno("write", path_);  // EINVAL: nothing to sync here
  }

  int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path path_;
  int descriptor_;
};

inline std::ifstream open_for_reading(const std::filesystem::path& path) {
  require(!std::filesystem::is_directory(path), path.string(), " is a folder, not a file");
  std::ifstream in(path, std::ios::binary);
  if (!in) fail_on_errno("read", path);
  return in;
}

}  // namespace detail

/// Replaces `path` with the `pieces`, wholly or not at all, even if the disk fills or the power fails.
/// A process killed meanwhile leaves `path`.partial, which the next write replaces.
inline void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  const std::filesystem::path partial = path.string() + ".partial";
  try {
    const detail::OutputFile file(partial, O_WRONLY | O_CREAT | O_TRUNC);
    for (const std::string_view piece : pieces) file.write(piece);
    file.sync();
    if (::rename(partial.c_str(), path.c_str()) != 0) detail::fail_on_errno("replace", path);
  } catch (const Error&) {
    ::unlink(partial.c_str());
    throw;
  }
  detail::OutputFile(std::filesystem::absolute(path).parent_path(), O_RDONLY).sync();
}

}  // namespace attnpos::io
