#include "adapter/abi/verbs/xrc_link.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>

#include "base/error.hpp"
#include "fabric/launch.hpp"

namespace urnic::verbs {
namespace {

// Never destroyed: the program's threads may use the adapter while it exits.
std::set<XrcLink*>& xrc_links() {
  static auto* const links = new std::set<XrcLink*>;
  return *links;
}

}  // namespace

XrcLink::XrcLink(runtime::Adapter& adapter, core::XrcDomain domain, int file, int flags,
                 OnEvent on_event)
    : adapter_(adapter), domain_(domain), on_event_(std::move(on_event)) {
  xrc_links().insert(this);
  try {
    join(file, flags);
  } catch (const std::exception&) {
    xrc_links().erase(this);
    throw;
  }
}

XrcLink::~XrcLink() {
  call_ignoring_errors({Kind::leave});
  xrc_links().erase(this);
}

// A keeper may be exiting, or another process may be starting one, at this moment.
void XrcLink::join(int file, int flags) {
  const std::string name = adapter_.membership().fabric().xrc_socket(base::FileId::of(file));
  const Time deadline = std::chrono::steady_clock::now() + base::socket_timeout;
  base::Backoff backoff;
  for (int launches_left = 3; launches_left > 0 && std::chrono::steady_clock::now() < deadline;
       backoff.wait()) {
    base::Descriptor socket = base::connect_locally(name);
    if (!socket) {
      if ((flags & O_CREAT) == 0) refuse_missing_xrc_domain();
      const base::Descriptor listener = base::listen_locally(name);
      if (!listener) continue;
      // The keeper lasts as long as it has a connection, so one is there before it starts.
      socket = base::connect_locally(name);
      launch_keeper(listener);
      --launches_left;
    }
    socket_ = std::make_unique<XrcSocket>(adapter_.poller(), std::move(socket),
                                          [this] { read_socket(); });
    XrcMessage message{.kind = Kind::join, .value = flags, .slot = adapter_.nic().slot()};
    if (try_call(message, std::array{file})) return;
  }
  base::refuse(EIO, "the keeper of the XRC domain does not start; it needs a place in the fabric");
}

void XrcLink::launch_keeper(const base::Descriptor& listener) const {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("URNIC_")) variables.emplace_back(*variable);
  }
  fabric::launch(
      "keeper of XRC domains",
      {fabric::library_folder() + "/xrc-keeper", std::to_string(adapter_.settings().device)},
      std::move(variables), listener);
}

bool XrcLink::try_call(XrcMessage& message, std::span<const int> descriptors) {
  message.sequence = ++latest_sequence_;
  reply_.reset();
  socket_->send(message, {}, descriptors);
  const Time deadline = std::chrono::steady_clock::now() + base::socket_timeout;
  while (!reply_ && socket_->is_open()) {
    if (std::chrono::steady_clock::now() > deadline) {
      base::refuse(ETIMEDOUT,
                   "the keeper of the XRC domain does not answer; a process of the domain may be "
                   "stopped");
    }
    serve_all_links();
  }
  if (!reply_) return false;
  message = *reply_;
  if (message.error != 0) throw base::Error(message.error, reason_);
  return true;
}

// Our caller has the lock, and any keeper may be waiting for this process before it can reply.
void XrcLink::serve_all_links() {
  std::vector<XrcLink*> links;
  std::vector<pollfd> sockets;
  for (XrcLink* link : xrc_links()) {
    if (link->adapter_.is_abandoned() || !link->socket_) continue;
    links.push_back(link);
    sockets.push_back({link->socket_->descriptor(), POLLIN, 0});
  }
  timespec timeout = to_timespec(100ms);
  syscall(SYS_ppoll, sockets.data(), sockets.size(), &timeout, nullptr, 0);
  for (size_t index = 0; index < links.size(); ++index) {
    if (sockets[index].revents == 0) continue;
    links[index]->adapter_.enter();
    links[index]->read_socket();
    links[index]->adapter_.progress().finish_call();
  }
  adapter_.enter();
}

XrcMessage XrcLink::call(XrcMessage message) {
  if (!try_call(message))
    base::refuse(EIO, "the keeper of the XRC domain has died, and its targets with it");
  return message;
}

void XrcLink::call_ignoring_errors(const XrcMessage& message) noexcept {
  try {
    call(message);
  } catch (const std::exception&) {
    // The keeper handles the call late, or has gone.
  }
}

ibv_qp_attr XrcLink::modify_target(Qpn target, const ibv_qp_attr& values, int mask,
                                   const Path& path) {
  XrcMessage message{.kind = Kind::modify, .target = target, .value = mask, .path = path};
  // Programs from before rate_limit have a shorter structure.
  std::memcpy(&message.attributes, &values, offsetof(ibv_qp_attr, rate_limit));
  return call(message).attributes;
}

void XrcLink::read_socket() noexcept {
  try {
    if (const auto incoming = socket_->receive(base::Wait::no)) take(*incoming);
    if (socket_->is_open()) return;
    for (auto& [number, stand_in] : stand_ins_) stand_in.enter_error();
    stand_ins_.clear();
    on_event_({}, IBV_EVENT_QP_FATAL);
  } catch (const std::exception&) {
    // The keeper would wait for ever for an answer.
    socket_->close();
  }
}

void XrcLink::take(const XrcSocket::Incoming& incoming) {
  const XrcMessage& message = incoming.message;
  if (message.kind == Kind::event) {
    on_event_(message.target, static_cast<ibv_event_type>(message.value));
  } else if (message.kind == Kind::stop) {
    if (const auto stopped = stand_ins_.extract(message.target)) stopped.mapped().enter_error();
  } else if (message.kind != Kind::reply) {
    serve(message, incoming.payload);
  } else if (message.sequence == latest_sequence_) {
    reason_.assign(reinterpret_cast<const char*>(incoming.payload.data()), incoming.payload.size());
    reply_ = message;
  }
}

void XrcLink::serve(const XrcMessage& request, ConstBytes payload) {
  const core::QueuePairSetup setup{
      .type = IBV_QPT_XRC_RECV, .xrc_domain = domain_, .stands_for = request.target};
  core::EventSink& owner = *this;
  core::QueuePair& stand_in =
      stand_ins_.try_emplace(request.target, adapter_.nic(), owner, setup).first->second;
  stand_in.imitate(request.attributes, request.path);
  core::Responder& responder = stand_in.responder();
  if (!request.is_in_message) responder.abandon_message();

  XrcMessage answer{Kind::answer};
  std::vector<std::byte> bytes;
  if (request.kind == Kind::deliver) {
    answer.failure = responder.deliver(request.request, request.position, payload);
  } else if (request.kind == Kind::read) {
    bytes.resize(request.size);
    answer.failure = responder.read(request.request, request.offset, bytes);
  } else if (request.kind == Kind::execute) {
    answer.failure = responder.execute(request.request, payload, answer.original);
  } else {
    responder.refuse(request.failure, request.request, request.position, request.size, [&] {
      answer.report = adapter_.membership().shared_state().error_reports[index_of(request.target)];
    });
  }
  socket_->send(answer, bytes);
}

}  // namespace urnic::verbs
