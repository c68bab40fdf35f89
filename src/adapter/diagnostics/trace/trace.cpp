#include "adapter/diagnostics/trace/trace.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>

#include "adapter/core/failure.hpp"
#include "base/text.hpp"

namespace urnic::trace {
namespace {

using Worth = File::Worth;

constexpr size_t max_name_bytes = 255;

ConstBytes text_bytes(std::string_view text) {
  return std::as_bytes(std::span(text.substr(0, max_text_bytes)));
}

std::string boot_id() {
  const base::Descriptor file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  std::array<char, 40> text{};
  return file && read(file.get(), text.data(), text.size() - 1) > 0 ? text.data() : "";
}

uint64_t network_namespace() {
  struct stat status {};
  return stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

void record_process(const base::Settings& settings, const std::array<Address, 2>& addresses) {
  utsname system{};
  uname(&system);
  // Pretend hosts have the clock of the machine that they are on.
  const std::string machine =
      base::format("{} {}", boot_id(), settings.is_on_pretend_host ? "" : &system.nodename[0]);
  const std::string fabric =
      base::format("{} {} {} {} {} {} {}", machine, network_namespace(), geteuid(),
                   settings.udp_port, settings.interface, settings.device, settings.fabric);
  const std::hash<std::string> hash;
  const ProcessBody body{hash(machine), hash(fabric), addresses, static_cast<uint32_t>(getpid())};

  // Not the short name, which is only what follows the last slash.
  std::string_view name = program_invocation_name;
  if (name.starts_with('/') || name.starts_with('.')) name = program_invocation_short_name;
  std::string names(name.substr(0, max_name_bytes));
  names.append(1, '\0').append(&system.nodename[0]).append(1, '\0');
  if (settings.is_on_pretend_host || settings.devices.size() > 1)
    names.append(settings.device_name()).append(1, '\0');
  detail::file->append({.kind = Kind::process, .detail = raw(settings.transport)}, bytes_of(body),
                       text_bytes(names), Worth::notable);
}

}  // namespace

void start(const base::Settings& settings, const std::optional<Address>& ipv4,
           const std::optional<Address>& ipv6, GuardedCopy copy) {
  select(settings.device);
  if (settings.trace.empty() || detail::files[settings.device] != nullptr) return;
  try {
    detail::file = detail::files[settings.device] =
        new File(settings.trace, settings.trace_limit_bytes, copy, settings.quiet);
  } catch (const std::exception& error) {
    return base::warn(base::format("this process is not traced: {}", error.what()));
  }
  record_process(settings, {ipv4.value_or(Address{}), ipv6.value_or(Address{})});
}

void forget() {
  detail::file = nullptr;
  for (File*& file : detail::files) delete std::exchange(file, nullptr);
}

namespace detail {

void record(Kind kind, uint8_t detail, Qpn qp, ConstBytes body) {
  // Flushes do not count, because one real failure can bring thousands.
  const bool is_notable =
      kind == Kind::qp_state || (kind == Kind::completed && detail > raw(core::Failure::flushed));
  file->append({kind, detail, 0, qp}, body, {}, is_notable ? Worth::notable : Worth::routine);
}

void record_packet(Kind kind, const Address& peer, ConstBytes packet) {
  if (packet.size() < protocol::bth_bytes) return;
  const size_t header_bytes = std::clamp<size_t>(protocol::opcode_of(raw(packet[0])).header_bytes,
                                                 protocol::bth_bytes, packet.size());
  const PacketBody body{peer, static_cast<uint32_t>(packet.size())};
  file->append({.kind = kind}, bytes_of(body), packet.first(header_bytes), Worth::routine);
}

void record_fpdu(Kind kind, Qpn qp, const Address& peer, ConstBytes whole, size_t kept) {
  const PacketBody body{peer, static_cast<uint32_t>(whole.size())};
  file->append({.kind = kind, .qp = qp}, bytes_of(body), whole.first(kept), Worth::routine);
}

void record_cm(Kind kind, const Address& peer, const protocol::CmMessage& message) {
  const CmBody body{
      peer,          message.service_id, message.local_id, message.remote_id, message.starting_psn,
      message.reason};
  record(kind, static_cast<uint8_t>(message.kind), message.qpn, bytes_of(body));
}

void record_fault(std::string_view kind, Qpn qp, const Address& peer, ConstBytes packet) {
  struct {
    PacketBody packet;
    std::array<std::byte, protocol::bth_bytes> bth;
  } body{{peer, static_cast<uint32_t>(packet.size())}, {}};
  copy_bytes(body.bth.data(), packet.first(std::min(packet.size(), body.bth.size())));
  file->append({.kind = Kind::fault, .qp = qp}, bytes_of(body), text_bytes(kind), Worth::routine);
}

void record_explanation(std::string_view text, Qpn qp) {
  file->append({.kind = Kind::explanation, .qp = qp}, {}, text_bytes(text), Worth::notable);
}

}  // namespace detail
}  // namespace urnic::trace
