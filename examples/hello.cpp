// Each rank sends a message to the next one.
//   urnic run -n 4 -- build/release/examples/hello
#include <cstdio>
#include <string>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;

std::string greeting_of(zc::Rank rank) { return "hello from rank " + std::to_string(rank); }

int main() try {
  zc::Node node = zc::Node::join();
  const zc::Rank next = (node.rank() + 1) % node.size();
  const zc::Rank previous = (node.rank() + node.size() - 1) % node.size();

  const std::string greeting = greeting_of(node.rank());
  std::string received(64, ' ');
  const auto sending = node.send(next, 0, greeting);
  received.resize(node.receive({.from = previous}, received).value().bytes);
  sending.value();
  node.barrier().value();

  const bool is_right = received == greeting_of(previous);
  std::printf("rank %d heard \"%s\": %s\n", node.rank(), received.c_str(),
              is_right ? "ok" : "WRONG");
  return is_right ? 0 : 1;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "hello: %s\n", error.what());
  return 1;
}
