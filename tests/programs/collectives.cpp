// MPI's common collectives, with every element checked.
#include <mpi.h>

#include <iostream>
#include <vector>

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  bool right = true;
  for (const int length : {1, 1000, 200'000}) {
    std::vector<int> mine(length * ranks);
    std::vector<int> result(mine.size());
    const auto expect = [&](int elements, auto value_at) {
      for (int index = 0; index < elements; ++index) right &= result[index] == value_at(index);
    };
    for (int index = 0; index < length * ranks; ++index) mine[index] = index * ranks + rank;

    MPI_Allreduce(mine.data(), result.data(), length, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(length, [&](int index) { return index * ranks * ranks + ranks * (ranks - 1) / 2; });
    MPI_Allgather(mine.data(), length, MPI_INT, result.data(), length, MPI_INT, MPI_COMM_WORLD);
    expect(length * ranks, [&](int index) { return index % length * ranks + index / length; });
    MPI_Alltoall(mine.data(), length, MPI_INT, result.data(), length, MPI_INT, MPI_COMM_WORLD);
    expect(length * ranks,
           [&](int index) { return (rank * length + index % length) * ranks + index / length; });
    result = mine;
    MPI_Bcast(result.data(), length, MPI_INT, ranks - 1, MPI_COMM_WORLD);
    expect(length, [&](int index) { return index * ranks + ranks - 1; });
  }
  MPI_Finalize();
  std::cout << (right ? "all right\n" : "wrong\n");
  return right ? 0 : 1;
}
