// A device context that librdmacm opens for itself and keeps, and the ids on it.
#pragma once

#include <set>

#include "adapter/abi/verbs/context.hpp"

namespace urnic::rdmacm {

class Id;

class Device final : cm::Listeners, runtime::Inspected {
 public:
  // These need the lock. A forked child gets new devices.
  static Device& get(uint8_t index = 0);
  // The device that has a local address. Any other address gives the first.
  static Device& with_address(const Address& address);
  // The device for an id that has no source address.
  static Device& towards(const Address& destination);

  // A device that has failed and come back gets a new one.
  ibv_context* context();
  runtime::Adapter& adapter() const { return *adapter_; }
  // For QPs that are created without a protection domain.
  ibv_pd* default_pd();
  ibv_xrcd* default_xrcd();

  std::set<Id*> listeners;
  std::set<Id*> ids;  // Those that have an address of this device.

 private:
  explicit Device(uint8_t index);

  Id* listener_for(const cm::Route& route, ibv_qp_type type) const;
  cm::Verdict consider(const cm::Route& route, ibv_qp_type type) override;
  void on_request(std::unique_ptr<cm::Connection> connection, const cm::Route& route,
                  const cm::ConnParam& request) override;
  void describe(snapshot::Snapshot& snapshot) const override;

  ibv_context* context_;
  std::shared_ptr<runtime::Adapter> adapter_;
  ibv_pd* default_pd_ = nullptr;
  ibv_xrcd* default_xrcd_ = nullptr;
};

}  // namespace urnic::rdmacm
