#include "runner/workers.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <array>
#include <csignal>
#include <cstring>

#include "attnpos/backend/cpu.hpp"
#include "runner/study.hpp"

namespace attnpos::examples {
namespace {

[[noreturn]] void work_and_answer(const std::function<Json()>& work, [[maybe_unused]] pid_t parent,
                                  int pipe) {
#ifdef __linux__
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
#endif
  Json answer;
  try {
    set_threads(1);  // OpenMP's threads do not survive a fork
    answer["result"] = work();
  } catch (const Interrupted& stop) {
    answer["signal"] = stop.signal;
  } catch (const std::bad_alloc&) {
    answer["error"] = "out of memory; try --threads 1, or a smaller --batch or model";
  } catch (const std::exception& error) {
    answer["error"] = error.what();
  }
  std::FILE* const out = ::fdopen(pipe, "w");
  std::fputs(answer.dump(-1, ' ', false, Json::error_handler_t::replace).c_str(), out);
  ::_exit(std::fclose(out) == 0 ? 0 : 1);  // the parent's objects are not this process's to destroy
}

}  // namespace

Workers::~Workers() {
  for (const Worker& worker : workers_) ::kill(worker.process, SIGTERM);
  for (const Worker& worker : workers_) {
    ::close(worker.pipe);
    ::waitpid(worker.process, nullptr, 0);
  }
}

void Workers::start(const std::string& name, const std::function<Json()>& work) {
  std::array<int, 2> ends{};
  const pid_t parent = ::getpid();
  const pid_t child = ::pipe(ends.data()) == 0 ? ::fork() : -1;
  require(child >= 0, "cannot start a process for ", name, ": ", std::strerror(errno), "; try --threads 1");
  if (child == 0) work_and_answer(work, parent, ends[1]);
  ::close(ends[1]);
  workers_.push_back({name, child, ends[0]});
}

Json Workers::finish_one() {
  for (;;) {
    std::vector<pollfd> pipes;
    for (const Worker& worker : workers_) {
      if (pending_signal() != 0) ::kill(worker.process, pending_signal());
      pipes.push_back({worker.pipe, POLLIN, 0});
    }
    ::poll(pipes.data(), pipes.size(), 500);
    auto worker = workers_.begin();
    for (const pollfd& pipe : pipes) {
      std::array<char, 4096> bytes{};
      const ssize_t count = pipe.revents != 0 ? ::read(pipe.fd, bytes.data(), bytes.size()) : -1;
      if (count == 0) return collect(worker);
      if (count > 0) worker->message.append(bytes.data(), count);
      ++worker;
    }
  }
}

Json Workers::collect(std::list<Worker>::iterator worker) {
  const Worker ended = std::move(*worker);
  workers_.erase(worker);
  ::close(ended.pipe);
  int status = 0;
  ::waitpid(ended.process, &status, 0);
  const Json answer = Json::parse(ended.message, nullptr, false);
  require(answer.is_object(), ended.name, " ended without a result: ",
          WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status)) : "its process exited");
  if (answer.contains("signal")) throw Interrupted{answer["signal"]};
  if (answer.contains("error")) throw_error(answer["error"].get<std::string>());
  return answer["result"];
}

}  // namespace attnpos::examples
