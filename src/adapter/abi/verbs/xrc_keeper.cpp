// The keeper of an XRC domain that a file names: a process that holds the domain's targets, so that
// they outlive their makers. It passes each request to the process that owns the request's SRQ, and
// waits for the answer. It exits with the last process of the domain.
#include <fcntl.h>
#include <poll.h>

#include <csignal>
#include <list>
#include <set>

#include "adapter/abi/verbs/address_handle.hpp"
#include "adapter/abi/verbs/xrc_socket.hpp"
#include "base/listener.hpp"
#include "fabric/launch.hpp"

namespace urnic::verbs {
namespace {

using XrcKind = XrcMessage::Kind;

struct XrcMember {
  XrcMember(base::Poller& poller, base::Descriptor connection, base::Task& on_message)
      : socket(poller, std::move(connection), [this, &on_message] {
          if (auto incoming = socket.receive(base::Wait::no)) call = std::move(incoming);
          on_message.schedule();
        }) {}

  XrcSocket socket;
  std::optional<Slot> slot;  // From its join to its leave.
  std::set<Qpn> targets;     // Those that it has open.
  std::set<Qpn> served;      // Those that it has a stand-in for.
  std::optional<XrcSocket::Incoming> call;
};

class KeptTarget final : core::EventSink, core::Forwarder {
 public:
  KeptTarget(runtime::Adapter& adapter, std::list<XrcMember>& members, base::Task& on_message)
      : adapter_(adapter),
        members_(members),
        on_message_(on_message),
        qp_(adapter.nic(), *this,
            {.type = IBV_QPT_XRC_RECV, .port_mtu = mtu_of(adapter.host()), .forwarder = this}) {
    adapter.connect(qp_);
    number_ = qp_.number();
  }
  KeptTarget(const KeptTarget&) = delete;
  ~KeptTarget() { stop(); }

  core::QueuePair& qp() { return qp_; }

 private:
  void raise(ibv_event_type event) override {
    for (XrcMember& member : members_) {
      if (member.targets.contains(number_))
        member.socket.send({.kind = XrcKind::event, .target = number_, .value = event});
    }
  }

  // Returns nothing if no live process owns the request's SRQ.
  std::optional<XrcSocket::Incoming> ask_owner(XrcMessage message, ConstBytes payload = {}) {
    const auto owner = std::ranges::find_if(members_, [&](const XrcMember& member) {
      return member.socket.is_open() && member.slot == slot_of(Qpn{message.request.srq_number});
    });
    if (owner == members_.end()) return std::nullopt;
    message.target = number_;
    message.is_in_message = qp_.responder().in_message();
    message.attributes = qp_.attributes();
    message.path = qp_.path();
    owner->served.insert(number_);
    owner->socket.send(message, payload);
    // A call of its own may come before the answer, or its socket may close.
    on_message_.schedule();
    while (std::optional<XrcSocket::Incoming> incoming = owner->socket.receive(base::Wait::yes)) {
      if (incoming->message.kind == XrcKind::answer) return incoming;
      owner->call = std::move(incoming);
    }
    return std::nullopt;
  }

  core::Failure deliver(const Request& request, Position position, ConstBytes payload) override {
    const auto answer =
        ask_owner({.kind = XrcKind::deliver, .position = position, .request = request}, payload);
    return answer ? answer->message.failure : core::Failure::no_such_srq;
  }

  core::Failure read(const Request& request, uint32_t offset, Bytes into) override {
    const auto answer = ask_owner({.kind = XrcKind::read,
                                   .offset = offset,
                                   .size = static_cast<uint32_t>(into.size()),
                                   .request = request});
    if (!answer || answer->payload.size() != into.size()) return core::Failure::no_such_srq;
    copy_bytes(into.data(), answer->payload);
    return answer->message.failure;
  }

  core::Failure execute(const Request& request, ConstBytes payload, uint64_t& original) override {
    const auto answer = ask_owner({.kind = XrcKind::execute, .request = request}, payload);
    if (!answer) return core::Failure::no_such_srq;
    original = answer->message.original;
    return answer->message.failure;
  }

  bool refuse(core::Failure failure, const Request& request, Position position,
              size_t size) override {
    const auto answer = ask_owner({.kind = XrcKind::refuse,
                                   .position = position,
                                   .failure = failure,
                                   .size = static_cast<uint32_t>(size),
                                   .request = request});
    if (answer)
      adapter_.membership().shared_state().error_reports[index_of(number_)] =
          answer->message.report;
    return answer.has_value();
  }

  void stop() override {
    for (XrcMember& member : members_) {
      if (member.served.erase(number_) != 0) member.socket.send({XrcKind::stop, number_});
    }
  }

  runtime::Adapter& adapter_;
  std::list<XrcMember>& members_;
  base::Task& on_message_;
  Qpn number_{};
  core::QueuePair qp_;
};

class XrcKeeper {
 public:
  XrcKeeper(runtime::Adapter& adapter, const base::Semaphore& has_ended)
      : adapter_(adapter),
        has_ended_(has_ended),
        task_(adapter.nic().scheduler, [this] { attend_to_members(); }) {
    listener_.emplace(adapter.poller(), base::Descriptor(fabric::inherited_listener),
                      [this](base::Descriptor connection) {
                        members_.emplace_back(adapter_.poller(), std::move(connection), task_);
                      });
  }

 private:
  void attend_to_members() {
    for (XrcMember& member : members_) {
      if (const auto call = std::exchange(member.call, std::nullopt)) reply_to(member, *call);
    }
    for (XrcMember& member : members_) {
      if (!member.socket.is_open()) leave(member);
    }
    members_.remove_if([](const XrcMember& member) { return !member.socket.is_open(); });
    if (!members_.empty() || !listener_) return;
    listener_.reset();
    has_ended_.post();
  }

  void reply_to(XrcMember& member, const XrcSocket::Incoming& call) {
    XrcMessage reply{XrcKind::reply, call.message.target, call.message.sequence};
    std::string reason;
    try {
      carry_out(member, call, reply);
    } catch (const base::Error& error) {
      reply.error = error.code();
      reason = error.what();
    }
    member.socket.send(reply, std::as_bytes(std::span(reason)));
  }

  void carry_out(XrcMember& member, const XrcSocket::Incoming& call, XrcMessage& reply) {
    const XrcMessage& message = call.message;
    switch (message.kind) {
      case XrcKind::join: return join(member, call);
      case XrcKind::leave: return leave(member);
      case XrcKind::close: return close(member, message.target);
      case XrcKind::create: {
        auto target = std::make_unique<KeptTarget>(adapter_, members_, task_);
        reply.target = target->qp().number();
        targets_[reply.target] = std::move(target);
        break;
      }
      case XrcKind::open: drop_the_dead(); break;
      case XrcKind::modify:
        // Requests that were sent to the QP's previous connection must not reach its next one.
        if (qp_of(message.target).state() == IBV_QPS_INIT) adapter_.channels().drain();
        qp_of(message.target).modify(message.attributes, message.value, message.path);
        break;
      default: break;
    }
    reply.attributes = qp_of(reply.target).attributes();
    member.targets.insert(reply.target);
  }

  core::QueuePair& qp_of(Qpn number) const {
    const auto found = targets_.find(number);
    if (found == targets_.end())
      base::refuse(EINVAL, "the XRC domain has no target QP {:#x}", raw(number));
    return found->second->qp();
  }

  // A caller may know of a death that has not been read from its socket yet.
  void drop_the_dead() {
    for (XrcMember& member : members_) {
      if (member.socket.has_hung_up()) leave(member);
    }
  }

  void join(XrcMember& joiner, const XrcSocket::Incoming& call) {
    drop_the_dead();
    const int flags = call.message.value;
    const bool exists = std::ranges::any_of(
        members_, [](const XrcMember& member) { return member.slot.has_value(); });
    if (exists && (flags & O_EXCL) != 0)
      base::refuse(EINVAL, "that file has an XRC domain already");
    if (!exists && (flags & O_CREAT) == 0) refuse_missing_xrc_domain();
    joiner.slot = call.message.slot;
    // While the file is open, no other can get its inode. O_PATH holds none of the program's locks.
    if (file_ || call.descriptors.empty()) return;
    const std::string path = base::format("/proc/self/fd/{}", call.descriptors.front().get());
    file_ = base::Descriptor(::open(path.c_str(), O_PATH | O_CLOEXEC));
  }

  void close(XrcMember& closer, Qpn target) {
    closer.targets.erase(target);
    const auto has_it_open = [&](const XrcMember& member) {
      return member.targets.contains(target);
    };
    if (std::ranges::none_of(members_, has_it_open)) targets_.erase(target);
  }

  void leave(XrcMember& member) {
    member.slot.reset();
    while (!member.targets.empty()) close(member, *member.targets.begin());
  }

  runtime::Adapter& adapter_;
  const base::Semaphore& has_ended_;
  base::Task task_;
  base::Descriptor file_;
  std::list<XrcMember> members_;
  std::map<Qpn, std::unique_ptr<KeptTarget>> targets_;
  std::optional<base::Listener> listener_;
};

}  // namespace
}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

// The whole of the keeper's program. The adapter's thread does the work.
URNIC_EXPORT int urnic_keep_xrc_domain(uint8_t device) {
  if (base::get_option(fabric::inherited_listener, SOL_SOCKET, SO_TYPE, 0) != SOCK_SEQPACKET) {
    base::warn("the keeper of an XRC domain is started by ibv_open_xrcd, not by hand");
    return EXIT_FAILURE;
  }
  fabric::detach_from_launcher();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  std::optional<base::Semaphore> has_ended;
  std::shared_ptr<runtime::Adapter> adapter;
  std::optional<XrcKeeper> keeper;
  const int status = status_call(__func__, [&] {
    adapter = runtime::Adapter::acquire(device);
    keeper.emplace(*adapter, has_ended.emplace(base::Semaphore::Blocking::yes));
  });
  if (status != 0 || !has_ended) return EXIT_FAILURE;
  pollfd ended{has_ended->descriptor(), POLLIN, 0};
  while (poll(&ended, 1, -1) != 1) continue;
  return status_call(__func__, [&] { keeper.reset(); });
}
