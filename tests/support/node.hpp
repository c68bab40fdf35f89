// One end of a test connection, on plain verbs: it runs on any adapter.
//
// A node waits for a completion by spinning on its CQ. With URNIC_TEST_WAIT=channel it sleeps on
// its completion channel instead.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace urnic::test {

using namespace std::chrono_literals;

inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned full_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
inline constexpr uint32_t test_qkey = 0x11111111;
inline constexpr uint32_t grh_bytes = 40;

// Throws unless `status` is 0. A negative status stands for errno.
void check(int status, std::string_view what);
template <typename Object>
Object* check(Object* object, std::string_view what) {
  check(object != nullptr ? 0 : -1, what);
  return object;
}

// Each byte of a pattern depends on the seed and on its offset.
void fill_pattern(std::span<uint8_t> bytes, uint64_t seed);
bool has_pattern(std::span<const uint8_t> bytes, uint64_t seed);

// Spins until `condition` holds. Returns false if the timeout passes first.
bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds timeout = 20s);

struct Setup {
  ibv_qp_type type = IBV_QPT_RC;
  size_t buffer_bytes = size_t{1} << 20;
  ibv_qp_cap capacity{128, 128, 4, 4, 64};
  int cq_entries = 512;
  bool shares_receives = false;
  uint64_t send_ops = 0;
  unsigned access = full_access | IBV_ACCESS_MW_BIND;
  int gid_index = 0;
  uint32_t psn = 0x100;
  int device = 0;  // Its place in the list of devices.
};

// What the two ends exchange in order to connect.
struct QpInfo {
  ibv_gid gid;
  uint64_t address;
  uint32_t rkey;
  uint32_t qpn;
  uint32_t psn;
  ibv_mtu mtu;
  // iWARP only.
  uint16_t port;
  bool is_connecting;
};

struct Tuning {
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t timeout = 14;
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 1;
  uint8_t read_depth = 16;
  unsigned access = remote_access;
};

// A request with one SGE. Offsets count from the start of each side's buffer.
struct WorkRequest {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  uint32_t length = 8;
  uint64_t offset = 0;
  uint64_t remote_offset = 0;
  uint64_t id = 1;
  unsigned flags = IBV_SEND_SIGNALED;
  uint32_t tag = 0;  // Immediate data, or the key to invalidate.
  uint64_t compare_add = 0;
  uint64_t swap = 0;
};

class CmLink;

class Node {
 public:
  explicit Node(const Setup& setup = {});
  Node(const Node&) = delete;
  // Closing the device frees all that was created on it.
  ~Node();

  ibv_qp* create_qp() const;
  QpInfo qp_info() const;
  void connect(const QpInfo& other, const Tuning& tuning = {}, ibv_qp_state up_to = IBV_QPS_RTS);
  int move_to(ibv_qp_state state) const;
  ibv_qp_state state() const;
  ibv_ah_attr address_of(const ibv_gid& gid) const;

  std::span<uint8_t> bytes(uint64_t offset, size_t length) const {
    return {buffer + offset, length};
  }
  uint64_t& word(uint64_t offset) const { return *reinterpret_cast<uint64_t*>(buffer + offset); }
  ibv_sge sge(uint64_t offset, uint32_t length) const;
  ibv_mr* register_memory(void* start, size_t length, unsigned access = full_access) const;

  // `edit` may change the request. Returns what ibv_post_send does.
  using Edit = std::function<void(ibv_send_wr&)>;
  int try_post(const WorkRequest& work, const Edit& edit = {}) const;
  void post(const WorkRequest& work, const Edit& edit = {}) const;
  // Posts a request, and returns the status of its completion.
  ibv_wc_status run(const WorkRequest& work, const Edit& edit = {}) const;
  // On iWARP, waits until the peer has executed all posted requests, and returns their status.
  ibv_wc_status confirm_delivery() const;
  CmLink& link() const;
  int try_receive(std::vector<ibv_sge> sges, uint64_t id = 1) const;
  void receive(uint32_t length, uint64_t offset = 0, uint64_t id = 1) const;

  std::optional<ibv_wc> try_poll(std::chrono::milliseconds timeout = 30ms) const;
  ibv_wc poll() const;
  // Waits until `poll_once`, which polls the CQ, returns true. Returns false on a timeout.
  bool wait_on_cq(const std::function<bool()>& poll_once, std::chrono::milliseconds timeout) const;
  // These two keep the completions that they take for later calls of poll().
  void wait_for_outstanding_requests() const;
  void busy_poll(std::chrono::milliseconds duration) const;
  // Returns the next async event, which it has acknowledged.
  std::optional<ibv_async_event> try_event(std::chrono::milliseconds timeout = 30ms) const;
  ibv_event_type event() const;

  Setup setup;
  ibv_context* context;
  ibv_pd* pd;
  ibv_comp_channel* channel;
  ibv_cq* cq;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  uint8_t* buffer;
  ibv_mr* mr;
  ibv_ah* ah = nullptr;
  QpInfo peer{};
  // Counts the signalled requests from try_post() whose completions have not been polled.
  std::atomic<int>* outstanding = &own_outstanding_;
  // If this is set, the node does not poll while that count is above 0 and its own is 0.
  const std::atomic<int>* requester_outstanding = nullptr;

 private:
  void connect_through_cm(const Tuning& tuning);
  bool poll_cq(ibv_wc& completion) const;
  bool take_cq_event(std::chrono::milliseconds timeout) const;
  std::optional<ibv_wc> next_from_cq(std::chrono::milliseconds timeout) const;
  ibv_wc_status status_from_async_event(const ibv_wc& completion) const;

  mutable std::unique_ptr<CmLink> link_;
  ibv_qp* loopback_qp_ = nullptr;  // On iWARP, the other end of a connection with itself.
  mutable std::deque<ibv_wc> early_completions_;
  std::atomic<int> own_outstanding_ = 0;
  mutable std::mutex channel_mutex_;
};

bool is_iwarp();
ibv_context* open_device(int place);
inline ibv_context* open_first_device() { return open_device(0); }
uint8_t* map_memory(size_t length);
bool is_readable(int descriptor, std::chrono::milliseconds timeout);

}  // namespace urnic::test
