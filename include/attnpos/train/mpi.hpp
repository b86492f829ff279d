#pragma once

#include <mpi.h>

#include <exception>

#include "attnpos/backend/cpu.hpp"
#include "attnpos/train/ranks.hpp"

// Needs an MPI library: the CMake target attnpos::mpi. attnpos.hpp does not include it.
namespace attnpos {

/// The ranks of a communicator, in a program that has started MPI.
inline Ranks mpi_ranks(MPI_Comm communicator = MPI_COMM_WORLD) {
  int started = 0;
  MPI_Initialized(&started);
  require(started != 0, "mpi_ranks: MPI has not been started; make an attnpos::Mpi, or call MPI_Init");
  int rank = 0;
  int count = 0;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &count);
  const auto sum_of = [communicator](MPI_Datatype type) {
    return [=](auto numbers) {
      constexpr std::size_t most = std::size_t{1} << 28;  // MPI counts in an int
      for (std::size_t at = 0; at < numbers.size(); at += most) {
        const int size = static_cast<int>(detail::smaller(most, numbers.size() - at));
        const int status = MPI_Allreduce(MPI_IN_PLACE, &numbers[at], size, type, MPI_SUM, communicator);
        require(status == MPI_SUCCESS, "MPI_Allreduce failed with error ", status);
      }
    };
  };
  return {rank, count, sum_of(MPI_FLOAT), sum_of(MPI_DOUBLE)};
}

/// Starts MPI, and ends it. If an exception passes through, MPI is left unfinished: finishing would wait
/// for the other ranks, whereas a rank that exits without it makes mpirun end the job.
class Mpi {
 public:
  Mpi() {
    int provided = 0;
    const int status = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    require(status == MPI_SUCCESS, "MPI_Init_thread failed with error ", status);
    require(provided >= MPI_THREAD_FUNNELED || thread_count() == 1,
            "this MPI allows no threads beside it, but attnpos would use ", thread_count(),
            "; call set_threads(1) first, or set OMP_NUM_THREADS=1");
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi() {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }
};

}  // namespace attnpos
