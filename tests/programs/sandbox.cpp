// Runs a command with cross-memory attach forbidden.
#include "support/agent.hpp"

int main(int /*count*/, char** arguments) {
  urnic::test::forbid_cross_memory_attach();
  return execv(arguments[1], arguments + 1);
}
