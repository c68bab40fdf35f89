// A process's connections: finds the one that a message is for, and starts new ones.
#pragma once

#include <map>
#include <memory>

#include "adapter/cm/connection.hpp"
#include "adapter/cm/ib_connection.hpp"

namespace urnic::cm {

inline constexpr size_t max_connections = 65536;

// Like a QP number, a connection's id starts with its process's slot.
constexpr Slot slot_of_id(uint32_t id) { return Slot{static_cast<uint8_t>(id >> 24)}; }

class Listener {
 public:
  using Verdict = cm::Verdict;

  virtual Verdict consider(const Message& request) = 0;
  // Must call observe() on the connection, or release().
  virtual void on_request(IbConnection& connection, const Message& request) = 0;

 protected:
  ~Listener() = default;
};

class IbManager {
 public:
  // Ids start at `first_number`, so that they differ from those of the slot's previous owner.
  IbManager(base::Scheduler& scheduler, MadSender& mad_sender, Slot slot, uint32_t first_number)
      : scheduler_(scheduler), mad_sender_(mad_sender), slot_(slot), next_number_(first_number) {}

  void listen(Listener& listener) { listener_ = &listener; }
  // The connection stays until it is released.
  IbConnection& connect(const Address& peer, const Message& request, Observer& observer);
  void receive(const Address& from, const Message& message);

  size_t size() const { return by_local_id_.size(); }

 private:
  using RemoteName = std::pair<Address, uint32_t>;

  IbConnection& add(const Address& peer, const Message& first, bool active);
  IbConnection* find(const Address& from, const Message& message) const;

  base::Scheduler& scheduler_;
  MadSender& mad_sender_;
  Listener* listener_ = nullptr;
  Slot slot_;
  uint32_t next_number_;
  std::map<uint32_t, std::unique_ptr<IbConnection>> by_local_id_;
  std::map<RemoteName, IbConnection*> passive_;
};

}  // namespace urnic::cm
