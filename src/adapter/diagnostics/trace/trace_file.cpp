#include "adapter/diagnostics/trace/trace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <system_error>

#include "base/error.hpp"
#include "base/file_limit.hpp"
#include "base/time.hpp"

namespace urnic::trace {
namespace {

// This share of the limit is kept for notable records.
constexpr uint64_t reserve_divisor = 16;

// Not const, so that it takes no room in the library's file.
std::array<std::byte, chunk_bytes> zeroes;

struct stat status_of(const base::Descriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

// Appends `start`, padded with zeroes to a chunk, in one system call.
bool write_chunk(const base::Descriptor& file, ConstBytes start) {
  const std::array<iovec, 2> parts{{{const_cast<std::byte*>(start.data()), start.size()},
                                    {zeroes.data(), chunk_bytes - start.size()}}};
  const base::FileLimitGuard guard;
  errno = ENOSPC;
  return syscall(SYS_writev, file.get(), parts.data(), parts.size()) == chunk_bytes;
}

// Every process writes the same header, so no lock is needed.
base::Descriptor open_trace(const std::string& path) {
  base::Descriptor file(base::checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
                                      "open the trace " + path));
  const struct stat status = status_of(file);
  if (!S_ISREG(status.st_mode)) base::refuse(EINVAL, "the trace {} must be a regular file", path);
  FileHeader header;
  if (status.st_size == 0) {
    if (!write_chunk(file, bytes_of(header))) base::throw_errno("write to the trace " + path);
  } else if (pread(file.get(), &header, sizeof header, 0) != sizeof header ||
             header.magic != file_magic) {
    base::refuse(EEXIST, "{} exists and is not a trace; remove it, or name another file", path);
  } else if (header.version != format_version) {
    base::refuse(EEXIST, "{} is a trace of version {}, and this urnic writes version {}", path,
                 header.version, format_version);
  }
  return file;
}

}  // namespace

bool File::prepare(const std::string& path) {
  const base::Descriptor file = open_trace(path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) return false;
  const uint64_t size = status_of(file).st_size;
  if (size % chunk_bytes != 0) {
    base::refuse(EEXIST, "the trace {} is cut off; remove it, or name another file", path);
  }
  return size > file_header_bytes;
}

File::File(const std::string& path, uint64_t limit_bytes, GuardedCopy copy, bool quiet)
    : path_(path),
      descriptor_(open_trace(path)),
      inode_(status_of(descriptor_).st_ino),
      limit_bytes_(limit_bytes),
      copy_(copy),
      quiet_(quiet) {
  std::random_device entropy;
  identity_.writer = std::uniform_int_distribution<uint64_t>(1)(entropy);
  flock(descriptor_.get(), LOCK_SH);
  base::checked(fcntl(descriptor_.get(), F_SETFL, O_APPEND), "append to the trace " + path);
  void* start =
      mmap(nullptr, limit_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_.get(), 0);
  if (start == MAP_FAILED) base::throw_errno("map the trace " + path);  // NOLINT(*-int-to-ptr)
  mapping_ = static_cast<std::byte*>(start);
}

File::~File() {
  munmap(mapping_, limit_bytes_);
  if (status_of(descriptor_).st_ino != inode_) descriptor_.release();
}

void File::append(RecordHeader header, ConstBytes body, ConstBytes tail, Worth worth) {
  if (room_ != Room::for_all && (room_ == Room::none || worth == Worth::routine)) return;
  // Room is always left for the `full` record.
  const size_t needed = 2 * sizeof header + round_up(body.size() + tail.size(), record_alignment);
  if (free_.size() < needed) [[unlikely]] {
    make_room();
    if (free_.size() < needed || (room_ != Room::for_all && worth == Worth::routine)) return;
  }
  write(header, body, tail);
}

void File::write(RecordHeader header, ConstBytes body, ConstBytes tail) {
  header.bytes = static_cast<uint16_t>(sizeof header + body.size() + tail.size());
  assert(header.bytes <= free_.size());
  header.time_ns = std::chrono::system_clock::now().time_since_epoch() / 1ns;

  const auto store = [&](size_t offset, ConstBytes bytes) {
    return bytes.empty() || copy_(&free_[offset], bytes.data(), bytes.size());
  };
  // The kind goes last, in one store: a record that has one is whole, whenever the process dies.
  constexpr size_t time_offset = offsetof(RecordHeader, time_ns);
  if (store(sizeof header, body) && store(sizeof header + body.size(), tail) &&
      store(time_offset, bytes_of(header.time_ns)) &&
      store(0, bytes_of(header).first(time_offset))) {
    free_ = free_.subspan(round_up(header.bytes, record_alignment));
  } else {
    stop_tracing("the file was truncated");
  }
}

void File::make_room() {
  const int program_errno = errno;
  const uint64_t reserve = std::max<uint64_t>(limit_bytes_ / reserve_divisor, 4 * chunk_bytes);
  const bool is_first = free_.data() == nullptr;
  if (room_ == Room::for_notable) {
    if (!add_chunk(limit_bytes_)) room_ = Room::none;
  } else if (!add_chunk(limit_bytes_ - std::min(reserve, limit_bytes_)) && room_ != Room::none) {
    room_ = !is_first || add_chunk(limit_bytes_) ? Room::for_notable : Room::none;
    if (room_ != Room::none) write({.kind = Kind::full}, {}, {});
    if (!quiet_) {
      base::warn(base::format("the trace {} is at its limit of {} MiB; --trace-limit raises it",
                              path_, limit_bytes_ >> 20));
    }
    if (room_ != Room::none && !is_first && !add_chunk(limit_bytes_)) room_ = Room::none;
  }
  errno = program_errno;
}

// An append is atomic, so it both claims the chunk and makes sure that the disk has room for it.
bool File::add_chunk(uint64_t limit_bytes) {
  const struct stat status = status_of(descriptor_);
  const uint64_t size = status.st_size;
  // The program may have closed our descriptor, and opened a file of its own under its number.
  if (status.st_ino != inode_) return stop_tracing("the program closed its descriptor");
  if (size < end_) return stop_tracing("the file was truncated");
  if (size + chunk_bytes > limit_bytes) return false;
  if (size + chunk_bytes > base::file_size_limit())
    return stop_tracing("it has reached `ulimit -f`");
  if (!write_chunk(descriptor_, bytes_of(identity_)))
    return stop_tracing(std::generic_category().message(errno));
  end_ = static_cast<uint64_t>(lseek(descriptor_.get(), 0, SEEK_CUR));
  if (end_ % chunk_bytes != 0) return stop_tracing("an earlier write was cut short");
  if (end_ > limit_bytes_) return false;
  const Bytes chunk(mapping_ + end_ - chunk_bytes, chunk_bytes);

  free_ = chunk.subspan(sizeof identity_);
  return true;
}

bool File::stop_tracing(std::string_view cause) {
  room_ = Room::none;
  free_ = {};
  base::warn(base::format("the trace {} ends here: {}", path_, cause));
  return false;
}

}  // namespace urnic::trace
