// The peer of `zerocopy broadcast`: MPI_Bcast, in milliseconds.
#include <mpi.h>

#include <cstdio>
#include <vector>

#include "zerocopy_broadcast.hpp"

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::vector<char> memory(urnic::bench::broadcast_bytes);
  const double figure = urnic::bench::time_broadcast(
      rank, memory,
      [&] {
        MPI_Bcast(memory.data(), static_cast<int>(memory.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
      },
      [] { MPI_Barrier(MPI_COMM_WORLD); });
  if (rank == 0) std::printf("%f\n", figure);
  MPI_Finalize();
}
