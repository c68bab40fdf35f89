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
  gloo::AllreduceRing<int> sum(context, {values.data()}, length);
  sum.run();
  for (int index = 0; index < length; ++index) {
    if (values[index] != 2 * index + 1) return 1;
  }
  store.set(arguments[1] + std::string(" is done"), {'.'});
  store.wait({"0 is done", "1 is done"});
  std::cout << "all right" << std::endl;
  // Gloo does not wait for its last notification to complete, and then throws in a destructor.
  std::_Exit(0);
}
