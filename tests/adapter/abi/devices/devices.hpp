// The tests of several devices and of `urnic fault`. They run with two RoCE devices, urnic0 and
// urnic1, and two iWARP ones.
#pragma once

#include <gtest/gtest.h>

#include "support/cm.hpp"
#include "support/peer.hpp"

namespace urnic::test {

inline constexpr int device_count = 4;

// Runs `urnic fault`, and returns whether it succeeded.
bool fault(const std::string& words);
// The first line of a file under /sys/class/infiniband, or nothing.
std::string read_sysfs(const std::string& path);
std::vector<std::string> device_names();
std::string name_of(ibv_context* context);

// A node in this process, and one in another.
class TwoNodes : public testing::Test {
 protected:
  void connect(test::Setup here, test::Setup there, const Tuning& tuning = {});
  void connect(const test::Setup& both = {}, const Tuning& tuning = {}) {
    connect(both, both, tuning);
  }
  void TearDown() override;

  std::optional<Node> a;
  Peer& b = other_process();

 public:
  // It is started before any thread is.
  static Peer& other_process();
};

// Both ends of an rdma_cm connection, in this process.
struct CmPair {
  // Without `source`, the route chooses the client's device.
  CmPair(const char* listened, const char* destination, const char* source = nullptr);
  CmPair(const CmPair&) = delete;
  ~CmPair();

  // Posts a SEND from the client, and its receive.
  void post_message() const;
  bool message_arrives() const;

  CmChannel passive;
  CmChannel active;
  rdma_cm_id* listener;
  rdma_cm_id* client;
  rdma_cm_id* server = nullptr;
};

}  // namespace urnic::test
