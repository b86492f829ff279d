#pragma once

#include <sys/file.h>
#include <unistd.h>

#include "attnpos/io/file.hpp"

namespace attnpos::examples {

/// Holds a file or folder against other processes. Where the file system has no locks, it holds nothing.
class FileLock {
 public:
  /// Waits for the lock.
  explicit FileLock(const std::filesystem::path& path) : descriptor_(open(path)) {
    while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }

  /// Throws `refusal` if the lock is not free within a second, in which a killed holder's workers end.
  FileLock(const std::filesystem::path& path, const std::string& refusal) : descriptor_(open(path)) {
    for (int tries = 0; ::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
      require(tries < 100, refusal);
      ::usleep(10'000);
    }
  }

  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { ::close(descriptor_); }

 private:
  static int open(const std::filesystem::path& path) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) io::throw_file_error("open", path);
    return descriptor;
  }

  int descriptor_;
};

}  // namespace attnpos::examples
