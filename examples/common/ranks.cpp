#include "common/ranks.hpp"

#include <cstdlib>

#ifdef ATTNPOS_EXAMPLES_WITH_MPI
#include "attnpos/train/mpi.hpp"
#endif

namespace attnpos::examples {
namespace {

Ranks& job_ranks() {
  static Ranks all;
  return all;
}

}  // namespace

const Ranks& ranks() { return job_ranks(); }

int with_ranks(const std::function<int()>& program) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr && std::getenv("PMI_SIZE") == nullptr) return program();
#ifdef ATTNPOS_EXAMPLES_WITH_MPI
  const Mpi mpi;
  job_ranks() = mpi_ranks();
  return program();
#else
  detail::fail(
      "mpirun started this program, but it was built without ATTNPOS_MPI; start it through examples/run");
#endif
}

}  // namespace attnpos::examples
