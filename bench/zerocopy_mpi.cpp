// The peer of `zerocopy broadcast` and `zerocopy all-reduce`, which takes the same word.
#include <mpi.h>

#include <cstdio>
#include <string_view>
#include <vector>

#include "zerocopy_collectives.hpp"

namespace {

void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

double broadcast(int rank) {
  std::vector<char> memory(urnic::bench::broadcast_bytes);
  const auto share = [&] {
    MPI_Bcast(memory.data(), static_cast<int>(memory.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
  };
  return urnic::bench::time_broadcast(rank, memory, share, barrier);
}

double all_reduce(int ranks) {
  std::vector<float> values(urnic::bench::reduced_floats);
  const auto sum = [&] {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  };
  return urnic::bench::time_all_reduce(ranks, values, sum, barrier);
}

}  // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const bool reduces = count == 2 && std::string_view(arguments[1]) == "all-reduce";
  const double figure = reduces ? all_reduce(ranks) : broadcast(rank);
  if (rank == 0) std::printf("%f\n", figure);
  MPI_Finalize();
}
