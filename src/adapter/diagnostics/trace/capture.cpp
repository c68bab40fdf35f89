#include "adapter/diagnostics/trace/capture.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <system_error>

#include "base/error.hpp"
#include "base/file_limit.hpp"
#include "protocol/crc32.hpp"
#include "protocol/fields.hpp"

namespace urnic::trace {
namespace {

// Nanosecond timestamps, version 2.4, no time zone, the snapshot length, Ethernet.
constexpr std::array<uint32_t, 6> file_header{0xa1b23c4d, 0x00040002, 0, 0, 65535, 1};
constexpr size_t ethernet_bytes = 14;

// Bytes of the file that serve as locks.
constexpr off_t setup_lock = 0;
constexpr off_t in_use_lock = 1;

off_t sender_lock(const protocol::Flow& flow) {
  return 2 + (off_t{protocol::crc32(0, flow.source.gid)} << 16 | flow.source_port);
}

// Returns the type of a lock that is in the way, for F_OFD_GETLK.
short lock_byte(const base::Descriptor& file, int command, short type, off_t byte) {
  flock lock{type, SEEK_SET, byte, 1, 0};
  return syscall(SYS_fcntl, file.get(), command, &lock) == 0 ? lock.l_type : short{F_UNLCK};
}

base::Descriptor open_file(const std::string& path) {
  return base::Descriptor(
      base::checked(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
                    "open the capture file " + path));
}

// What a full disk took of the bytes is removed, so that what is appended later can be read.
bool append_whole(const base::Descriptor& file, ConstBytes bytes) {
  long written = 0;
  while ((written = syscall(SYS_write, file.get(), bytes.data(), bytes.size())) < 0 &&
         errno == EINTR) {
  }
  if (written == std::ssize(bytes)) return true;
  if (written < 0) return false;
  const off_t end = lseek(file.get(), 0, SEEK_CUR);
  if (end >= written && end == lseek(file.get(), 0, SEEK_END) &&
      ftruncate(file.get(), end - written) == 0) {
    errno = ENOSPC;
    return false;
  }
  return base::write_all(file.get(), bytes.subspan(written));
}

void write_header_if_empty(const base::Descriptor& file, const std::string& path) {
  const base::FileLimitGuard guard;
  if (lseek(file.get(), 0, SEEK_END) <= 0 && !append_whole(file, bytes_of(file_header))) {
    base::throw_errno("write to the capture file " + path);
  }
}

// A locally administered MAC address made from the IP address.
void write_mac(protocol::FieldWriter& fields, const Address& address) {
  fields.field<2>(0x0200).bytes(ConstBytes(address.gid).last<4>());
}

}  // namespace

void Capture::start_afresh(const std::string& path) {
  const base::Descriptor file = open_file(path);
  lock_byte(file, F_OFD_SETLKW, F_WRLCK, setup_lock);
  if (lock_byte(file, F_OFD_GETLK, F_WRLCK, in_use_lock) != F_UNLCK) return;
  base::checked(ftruncate(file.get(), 0), "empty the capture file " + path);
  write_header_if_empty(file, path);
}

Capture::Capture(const std::string& path)
    : path_(path), file_(open_file(path)), lock_probe_(open_file(path)) {
  lock_byte(file_, F_OFD_SETLKW, F_WRLCK, setup_lock);
  write_header_if_empty(file_, path);
  lock_byte(file_, F_OFD_SETLK, F_RDLCK, in_use_lock);
  lock_byte(file_, F_OFD_SETLK, F_UNLCK, setup_lock);
}

void Capture::announce_sender(const protocol::Flow& flow) const {
  lock_byte(file_, F_OFD_SETLK, F_RDLCK, sender_lock(flow));
}

bool Capture::sender_records(const protocol::Flow& flow) const {
  return lock_byte(lock_probe_, F_OFD_GETLK, F_WRLCK, sender_lock(flow)) != F_UNLCK;
}

void Capture::record(const protocol::Flow& flow, uint16_t ip_id, ConstBytes packet) {
  if (failed_) return;
  const Bytes ip_packet = begin_record(flow, protocol::udp_header_bytes + packet.size());
  copy_bytes(&ip_packet[protocol::write_ip_and_udp(flow, packet.size(), ip_id, ip_packet.data())],
             packet);
  protocol::set_udp_checksum(flow.destination.family(), ip_packet);
  finish_record();
}

void Capture::record_tcp(const protocol::Flow& flow, const protocol::TcpHeader& header,
                         ConstBytes payload) {
  if (failed_) return;
  protocol::write_tcp_packet(flow, header, payload,
                             begin_record(flow, header.size() + payload.size()));
  finish_record();
}

Bytes Capture::begin_record(const protocol::Flow& flow, size_t carried_bytes) {
  const Family family = flow.destination.family();
  const auto frame_bytes =
      static_cast<uint32_t>(ethernet_bytes + protocol::ip_header_bytes(family) + carried_bytes);
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const std::array header{static_cast<uint32_t>(now.tv_sec), static_cast<uint32_t>(now.tv_nsec),
                          frame_bytes, frame_bytes};

  record_.resize(sizeof header + frame_bytes);
  protocol::FieldWriter fields(record_.data());
  fields.bytes(bytes_of(header));
  write_mac(fields, flow.destination);
  write_mac(fields, flow.source);
  fields.field<2>(family == Family::ipv4 ? 0x0800 : 0x86dd);
  return Bytes(record_).subspan(sizeof header + ethernet_bytes);
}

void Capture::finish_record() {
  const base::FileLimitGuard guard;
  // A record that does not fit is left out whole.
  const uint64_t limit = guard.limit();
  const bool is_full =
      limit != UINT64_MAX &&
      static_cast<uint64_t>(std::max<off_t>(lseek(file_.get(), 0, SEEK_END), 0)) + record_.size() >
          limit;
  failed_ = is_full || !append_whole(file_, record_);
  if (!failed_) return;
  base::warn(base::format("the capture {} ends here: {}", path_,
                          is_full || errno == EFBIG ? "it has reached `ulimit -f`"
                                                    : std::generic_category().message(errno)));
}

}  // namespace urnic::trace
