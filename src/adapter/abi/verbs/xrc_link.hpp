// A process's connection with the keeper of an XRC domain. Through it the process controls the
// domain's targets, and serves the requests that name its own SRQs.
#pragma once

#include "adapter/abi/verbs/xrc_socket.hpp"
#include "adapter/runtime/adapter.hpp"

namespace urnic::verbs {

class XrcLink final : core::EventSink {
 public:
  // A target of 0 stands for all.
  using OnEvent = std::function<void(Qpn target, ibv_event_type event)>;

  // Opens the domain that `file` names, by the rules of O_CREAT and O_EXCL, and starts its keeper
  // if there is none. `domain` is the number that its SRQs have here.
  XrcLink(runtime::Adapter& adapter, core::XrcDomain domain, int file, int flags, OnEvent on_event);
  XrcLink(const XrcLink&) = delete;
  ~XrcLink();

  Qpn create_target() { return call({Kind::create}).target; }
  void open_target(Qpn target) { call({Kind::open, target}); }
  void close_target(Qpn target) { call_ignoring_errors({Kind::close, target}); }
  ibv_qp_attr query_target(Qpn target) { return call({Kind::query, target}).attributes; }
  // Returns all the attributes that the target then has.
  ibv_qp_attr modify_target(Qpn target, const ibv_qp_attr& values, int mask, const Path& path);

 private:
  using Kind = XrcMessage::Kind;

  // The keeper raises a target's events.
  void raise(ibv_event_type /*event*/) override {}

  void join(int file, int flags);
  void launch_keeper(const base::Descriptor& listener) const;
  // Returns false if the keeper has gone. Throws the error that it replies.
  bool try_call(XrcMessage& message, std::span<const int> descriptors = {});
  XrcMessage call(XrcMessage message);
  void call_ignoring_errors(const XrcMessage& message) noexcept;
  void serve_all_links();
  void read_socket() noexcept;
  void take(const XrcSocket::Incoming& incoming);
  void serve(const XrcMessage& request, ConstBytes payload);

  runtime::Adapter& adapter_;
  core::XrcDomain domain_;
  OnEvent on_event_;
  std::unique_ptr<XrcSocket> socket_;
  uint32_t latest_sequence_ = 0;
  std::optional<XrcMessage> reply_;
  std::string reason_;  // Of the reply's error.
  std::map<Qpn, core::QueuePair> stand_ins_;
};

}  // namespace urnic::verbs
