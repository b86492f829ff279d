#pragma once

#include <sys/types.h>

#include <functional>
#include <list>

#include "support/files.hpp"

namespace attnpos::examples {

/// Copies of this process, each with one thread and one piece of work. They end when this process does.
class Workers {
 public:
  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Asks those that are left to save and stop, and waits for them.
  ~Workers();

  std::size_t size() const { return workers_.size(); }
  void start(const std::string& name, const std::function<Json()>& work);

  /// Waits for one, and gives its result or throws what it threw. Signals are passed on meanwhile.
  Json finish_one();

 private:
  struct Worker {
    std::string name;
    pid_t process;
    int pipe;
    std::string message = {};
  };

  Json collect(std::list<Worker>::iterator worker);

  std::list<Worker> workers_;
};

}  // namespace attnpos::examples
