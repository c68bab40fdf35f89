#include "adapter/transport/iwarp/tcp_connection.hpp"

#include "adapter/transport/iwarp/tcp/tcp.hpp"
#include "adapter/transport/path_selector.hpp"
#include "base/error.hpp"

namespace urnic::iwarp {
namespace {

using fabric::Command;

constexpr unsigned max_listener_lookups = 10;

}  // namespace

fabric::Reply TcpConnection::ask_daemon(Command command) const noexcept {
  try {
    const auto answer = parts_.membership.call({.command = command, .qp_exchange = qp_exchange_});
    return answer ? answer->reply : fabric::Reply{};
  } catch (const std::exception&) {
    return {};
  }
}

std::optional<core::RemoteQp> TcpConnection::local_peer(Qpn qpn) const {
  if (qpn == Qpn{}) return std::nullopt;
  // Requests from the QP's previous connection must not reach this one.
  parts_.channels.drain();
  const Address& address = qp_exchange_.route.destination;
  return core::RemoteQp{parts_.host.path_to(address, address.family()), qpn};
}

Endpoint& TcpConnection::endpoint_of(core::QueuePair& qp) {
  return static_cast<Endpoint&>(transport::PathSelector::of(qp).wire());
}

ActiveConnection::ActiveConnection(const transport::Parts& parts, tcp::SocketSet& sockets,
                                   TcpPorts& ports, const cm::Binding& binding,
                                   const cm::Route& route, const cm::ConnParam& request,
                                   cm::EventHandler& handler)
    : TcpConnection(parts),
      sockets_(sockets),
      lookup_timer_(parts.nic.scheduler, [this] { find_listener(); }) {
  prepare_request(request, handler);
  const bool is_local = parts.host.means_this_adapter(route.destination);
  flow_ = {.source = is_local ? ports.real_address(route.destination) : route.source_gid,
           .destination = route.destination,
           .destination_port = route.destination_port,
           .traffic_class = request.traffic_class};
  socket_ = ports.socket_for_connect(binding, flow_.source);
  flow_.source_port = tcp::own_name(socket_).port;
  qp_exchange_ = {flow_.source, flow_.source_port, route, request.qpn};
  qp_exchange_.route.space = cm::iwarp_space;
  is_local || parts.host.sibling_with(route.destination) ? find_listener() : connect();
}

ActiveConnection::~ActiveConnection() {
  if (has_begun_exchange_) ask_daemon(Command::end_qp_exchange);
}

// Without a listener in the fabric, the port may be another iWARP stack's.
void ActiveConnection::find_listener() {
  // Two devices of one host meet on the wire, and so exchange no QP numbers.
  const bool is_local = !parts_.host.sibling_with(flow_.destination);
  const uint16_t tcp_port =
      ask_daemon(is_local ? Command::begin_qp_exchange : Command::find_listener).port;
  has_begun_exchange_ = is_local && tcp_port != 0;
  if (tcp_port != 0) {
    if (is_local) flow_.destination = flow_.source;
    flow_.destination_port = tcp_port;
    return connect();
  }
  if (++lookups_ < max_listener_lookups)
    return lookup_timer_.start(cm::wait_for_local_listener / max_listener_lookups);
  if (is_local && !flow_.destination.is_loopback()) flow_.destination = flow_.source;
  try {
    TcpPorts::belongs_to_a_fabric(flow_.destination_port) ? fail_handshake(ECONNREFUSED)
                                                          : connect();
  } catch (const base::Error& error) {
    fail_handshake(error.code());
  }
}

void ActiveConnection::connect() {
  if (const int error = tcp::connect_tcp(socket_, flow_)) return fail_handshake(error);
  start_active(sockets_.adopt(std::move(socket_), flow_, true));
}

std::optional<core::RemoteQp> ActiveConnection::find_local_peer(Qpn /*own*/) {
  if (!std::exchange(has_begun_exchange_, false)) return std::nullopt;
  return local_peer(ask_daemon(Command::end_qp_exchange).qp_exchange.passive_qpn);
}

PassiveConnection::PassiveConnection(const transport::Parts& parts, Pipe& pipe,
                                     const cm::Binding& listener, std::function<void()> on_change)
    : TcpConnection(parts), on_change_(std::move(on_change)) {
  const protocol::Flow& flow = pipe.flow();
  route_ = {.space = listener.space,
            .source_port = flow.destination_port,
            .destination_port = listener.port,
            .source = flow.destination,
            .destination = listener.address.is_wildcard() ? flow.source : listener.address};
  qp_exchange_ = {flow.destination, flow.destination_port};
  start_passive(pipe);
}

void PassiveConnection::on_request_or_failure() {
  if (state() == State::request_received && parts_.host.means_this_adapter(route_.source)) {
    const cm::QpExchange known = ask_daemon(Command::reply_qp_exchange).qp_exchange;
    if (known.active_qpn != Qpn{}) {
      qp_exchange_ = known;
      route_.source = known.route.source;
      route_.source_port = known.route.source_port;
      route_.destination = known.route.destination;
    }
  }
  route_.source_gid = parts_.host.path_to(route_.source, route_.source.family()).destination;
  on_change_();
}

std::optional<core::RemoteQp> PassiveConnection::find_local_peer(Qpn own) {
  if (qp_exchange_.active_qpn == Qpn{}) return std::nullopt;
  qp_exchange_.passive_qpn = own;
  return local_peer(ask_daemon(Command::reply_qp_exchange).qp_exchange.active_qpn);
}

}  // namespace urnic::iwarp
