// Runs a command with cross-memory attach forbidden.
#include "support/peer.hpp"

int main(int /*count*/, char** arguments) {
  urnic::test::forbid_cross_memory_attach();
  return execv(arguments[1], arguments + 1);
}
