// What the adapter needs of RoCE or iWARP: a wire for its QPs, and a connection manager.
#pragma once

#include <array>

#include "adapter/cm/port_table.hpp"
#include "adapter/core/queue_pair.hpp"

namespace urnic::transport {

// The data path, which is all that progress and the choice of path use.
class Wire {
 public:
  virtual ~Wire() = default;

  // The QP's endpoint on the wire. While `peer_is_listening`, a timeout spends no retry.
  virtual std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> peer_is_listening) = 0;

  // Handles what has arrived, and returns whether there was any. Unless `thorough`, quiet sockets
  // may be skipped.
  virtual bool receive(bool thorough) = 0;
  // Sends the packets that have been built. It is called before the adapter's lock is released.
  virtual void flush() {}
  // Replaces flush() where another is sure to follow within a tick. It may hold requests back.
  virtual void flush_lazily() { flush(); }
  // Whether the peer is about to answer with a WRITE, which raises no CQE.
  virtual bool take_write_is_due() { return false; }
  // After this, a socket is readable only if it has something new.
  virtual void prepare_to_sleep() {}
  // The sockets to sleep on, with -1 where there is none.
  virtual std::array<int, 2> descriptors() const = 0;

  // The short path, while the wire is not idle. It needs only the shard's lock. Unless `is_wanted`,
  // the CQ has entries, and it only finds out whether the general path has to hand them over.
  virtual core::Polled poll_short(uint8_t /*shard*/, bool /*is_wanted*/) {
    return core::Polled::declined;
  }
  // While the progress thread ticks, whatever the short path leaves undone is done within a tick.
  virtual void set_ticking(bool /*is_ticking*/) {}

  // Whether a poll by the program needs neither receive() nor flush(), except now and then.
  bool is_idle() const { return is_idle_; }

 protected:
  // A wire clears this when it sends or receives.
  bool is_idle_ = false;
};

// A `faulty` link applies the fault plan to what it sends. While it is `down`, nothing leaves and
// nothing arrives.
enum class LinkState : uint8_t { sound, faulty, down };

class WireTransport : public Wire {
 public:
  virtual void set_link(LinkState state) = 0;

  // Only for a transport with multicast.
  virtual void attach_to_group(core::QueuePair& /*qp*/, const Address& /*mgid*/) {}
  virtual void detach_from_group(core::QueuePair& /*qp*/, const Address& /*mgid*/) {}

  // Takes or changes a binding, and fills in its token and its port.
  virtual void bind(cm::Binding& binding) = 0;
  virtual void release(const cm::Binding& binding) = 0;
  virtual void listen(cm::Listeners& reception) = 0;
  virtual std::unique_ptr<cm::Connection> connect(const cm::Binding& binding,
                                                  const cm::Route& route,
                                                  const cm::ConnParam& request,
                                                  cm::EventHandler& client) = 0;

  // The process is exiting.
  virtual void flush_at_exit() = 0;
  // In a forked child.
  virtual void abandon() = 0;
};

}  // namespace urnic::transport
