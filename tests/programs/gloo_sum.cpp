// A Gloo all-reduce between two ranks over verbs, with every element checked.
//
//   gloo_sum RANK DIRECTORY
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const int rank = std::stoi(arguments[1]);
  auto device = gloo::transport::ibverbs::CreateDevice({"urnic0", 1, 0});
  gloo::rendezvous::FileStore store(arguments[2]);
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
  context->connectFullMesh(store, device);

  constexpr int length = 100'000;
  std::vector<int> values(length);
  for (int index = 0; index < length; ++index) values[index] = index + rank;
  gloo::AllreduceRing<int>(context, {values.data()}, length).run();
  for (int index = 0; index < length; ++index) {
    if (values[index] != 2 * index + 1) return 1;
  }
  std::cout << "all right\n";
}
