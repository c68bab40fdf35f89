// Hosts that run the shipping engines in virtual time. What the network does is left to the user.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <set>

#include "adapter/cm/ib_manager.hpp"
#include "adapter/transport/roce/engine/endpoint.hpp"
#include "base/error.hpp"
#include "protocol/ip.hpp"

namespace urnic::sim {

// The engines did what the model forbids.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void expect(bool holds, fmt::format_string<Args...> message, Args&&... arguments) {
  if (!holds) throw Violation(base::format(message, std::forward<Args>(arguments)...));
}

// Uses none of the standard distributions, whose results differ between libraries.
class Rng {
 public:
  explicit Rng(uint64_t seed) : engine_(seed) {}

  uint32_t below(uint64_t bound) { return static_cast<uint32_t>(engine_() % bound); }
  bool hits(double chance) { return static_cast<double>(engine_() >> 11) * 0x1p-53 < chance; }
  // Small values are as common as large ones.
  uint32_t spread(uint64_t bound) { return below((bound >> below(10)) + 1); }
  Duration up_to(Duration longest) { return Duration(spread(longest.count())); }
  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }
  std::vector<std::byte> bytes(size_t size);

 private:
  std::mt19937_64 engine_;
};

struct Frame {
  protocol::Flow flow;
  std::vector<std::byte> bytes;

  Qpn destination_qp() const { return Qpn{load_big<3>(&bytes[protocol::destination_offset])}; }
};

class World;

class Host final : roce::Port, cm::MadSender {
 public:
  Host(World& world, uint8_t number, size_t window_bytes, double bits_per_second,
       const core::Profile& profile);

  // Checks the ICRC, parses, and hands the packet to its QP.
  void receive(const Frame& frame);

  World& world;
  Address address;
  base::Mapping statistics{sizeof(core::Statistics)};
  base::Mapping key_rows{sizeof(core::KeyEntry) * core::key_rows};
  core::KeyTable keys{&key_rows.as<core::KeyEntry>(), [](Key) {}};
  core::Nic nic;
  roce::Transmitter transmitter;
  cm::IbManager manager;

 private:
  void send(const roce::Batch& batch) override;
  size_t window_bytes() const override { return window_bytes_; }
  double bits_per_second() const override { return bits_per_second_; }
  void send(const Address& to, const cm::Message& message) override;
  void set_exit_message(const roce::Batch& /*packet*/) override {}
  void set_exit_message(uint32_t /*local_id*/, const cm::ExitMessage& /*exit_message*/) override {}

  size_t window_bytes_;
  double bits_per_second_;
};

class World {
 public:
  Host& add_host(size_t window_bytes, double bits_per_second = link_bits_per_second,
                 const core::Profile& profile = {});

  void after(Duration delay, std::function<void()> work);
  void deliver_after(Duration delay, Frame frame);
  uint64_t frames_in_flight() const { return frames_carried_ - frames_delivered_; }
  uint64_t frames_delivered() const { return frames_delivered_; }

  // Calls `observe` whenever the engines have come to rest. Stops early once that returns true,
  // and returns whether it did.
  bool run(Duration limit, const std::function<bool()>& observe);

  // Runs `work` as a thread does that holds only a shard's lock.
  bool run_short(const std::function<bool()>& work);

  std::function<bool()> tries_short_path = [] { return false; };
  std::set<const core::QueuePair*> reliable_qps;
  Time now{1s};
  base::Scheduler scheduler{[this] { return now; }};
  std::function<void(Frame)> network = [](const Frame&) {};
  std::deque<Host> hosts;

 private:
  std::multimap<Time, std::function<void()>> events_;
  uint64_t frames_carried_ = 0;
  uint64_t frames_delivered_ = 0;
};

// Registered memory, which requests address from 0.
class Buffer {
 public:
  Buffer(Host& host, std::vector<std::byte> contents);
  Buffer(const Buffer&) = delete;

  Key register_again();

  Host& host;
  std::vector<std::byte> bytes;
  Key key;
};

// Takes a QP from RESET to RTS.
void connect_qp(core::QueuePair& qp, const core::RemoteQp& peer, ibv_qp_attr values);

// A QP with its own CQs.
class Qp final : core::CompletionSink {
 public:
  static constexpr uint32_t depth = 256;
  static constexpr uint32_t qkey = 0x1234;

  Qp(Host& host, ibv_qp_type type);
  Qp(const Qp&) = delete;
  ~Qp();

  static ibv_qp_attr usual_attributes();
  void connect(const Qp& peer, ibv_qp_attr values);
  void move_to(ibv_qp_state state) { qp.modify({.qp_state = state}, IBV_QP_STATE, {}); }

  struct PostOptions {
    bool signalled = true;
    bool fenced = false;
    uint32_t first_sge_bytes = 0;
  };
  void post(uint64_t id, const Request& request, const Buffer& local, const PostOptions& options);
  void post_receive(uint64_t id, const Buffer& buffer);

  Host& host;
  Path::Reach reach = Path::Reach::network;
  core::CompletionQueue send_cq;
  core::CompletionQueue receive_cq;
  core::QueuePair qp;

 private:
  void raise(ibv_event_type /*event*/) override {}
  void notify() override {}

  core::UdDestination peer_;
};

}  // namespace urnic::sim
