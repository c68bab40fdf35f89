// Each expected difference between the transports, by the tests that it keeps from running on
// iWARP. The suites whose names start with Iwarp show what happens there instead.
//
// Two differences need no row, because Node evens them out: QPs are connected through librdmacm,
// and as a SEND or a WRITE completes before it arrives, run() waits for an empty READ behind it and
// takes a failure from the async event.
#pragma once

#include <gtest/gtest.h>

#include "support/node.hpp"

namespace urnic::test {

struct Difference {
  const char* reason;
  std::vector<std::string> tests;  // The starts of their names.
};

inline const std::vector<Difference> differences{
    {"there is only RC",
     {"Uc.", "Ud.", "Xrc.", "SharedXrc.", "Objects.ExactlyAsManyMulticast",
      "Rdmacm.ADatagramService", "LocalPeer.Datagrams"}},
    {"RDMAP has no SEND with immediate, ATOMIC WRITE or FLUSH",
     {"Transfer.CompletionsDescribe", "Memory.AnAtomicWrite", "Memory.AFlush",
      "Memory.APersistentFlush"}},
    {"no iWARP adapter matches tags or has ECE", {"TagMatching.", "Objects.Ece"}},
    {"TCP sets the pace", {"Pair.ARateLimit", "Pair.ASlowRate"}},
    {"a SEND does not wait for a receive",
     {"Failure.Rnr", "Failure.SevenRnr", "Failure.ABadLocalBuffer", "Failure.TheErrorState",
      "Transfer.AWriteDoesNotOvertake", "Transfer.InlineData", "Queues.Sqd"}},
    {"a SEND is complete before the peer has it", {"Process.AStoppedPeer"}},
    {"a lost peer flushes the QP, and there are no retries",
     {"Failure.APeerThatDestroys", "Process.AKilledPeer", "Process.APeerThatExecs"}},
    {"the connection manager sets a QP's state, peer and rights",
     {"Objects.TheStateMachine", "Failure.AQpWithoutTheRight", "Failure.ADepthOfZero",
      "Failure.AWrongConnection", "Failure.DifferentMtus", "Transfer.ARequestWaitsForAPeer",
      "Transfer.AQpCanTalkToItself"}},
    {"a connection is a socket, and librdmacm keeps the adapter open with its first settings",
     {"Process.QpsCostNoDescriptors", "Smaller.", "TwoProcesses.AnAdapterWithoutAtomics"}},
    {"a node can connect only to one that another thread or process runs",
     {"Concurrency.", "LocalPeer.OneThatIsStopped"}},
    {"librdmacm has taken one protection domain", {"Objects.ExactlyAsManyAsAdvertised"}},
    {"a READ's target needs remote write rights", {"Memory.TheNullRegion"}},
    {"run() adds READs of its own", {"Mapped.", "Transfer.ZeroDepths"}},
    {"immediate data follows its WRITE as a message of its own", {"Failure.AWriteWithImmediate"}},
    {"GIDs are not RoCEv2's", {"Objects.TheGidTable"}},
    {"private data is not padded, statuses are errno values, and there is no time wait",
     {"Rdmacm.PrivateData", "Rdmacm.DataComesBefore", "Rdmacm.AListenerThatGoes"}},
};

// Runs the tests that suit the adapter's transport.
inline int run_applicable_tests() {
  std::string left_out = is_iwarp() ? "" : "Iwarp*:";
  for (const Difference& difference : differences) {
    for (const std::string& start : difference.tests) left_out += is_iwarp() ? start + "*:" : "";
  }
  std::string& filter = testing::GTEST_FLAG(filter);
  filter += (filter.find('-') == std::string::npos ? "-" : ":") + left_out;
  return RUN_ALL_TESTS();
}

}  // namespace urnic::test
