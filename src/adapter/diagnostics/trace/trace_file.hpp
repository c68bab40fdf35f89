// Writes records into a trace file that other processes write too. Each appends a chunk of its own
// and fills it through a shared mapping, so what it has recorded outlives it.
#pragma once

#include <string>

#include "base/descriptor.hpp"
#include "protocol/trace_format.hpp"

namespace urnic::trace {

// Returns false instead of faulting, as it would if somebody truncated the file. Eight bytes are
// one store.
using GuardedCopy = bool (*)(void* to, const void* from, size_t size);

class File {
 public:
  // Creates the file, or throws if it is not a trace of this version. Returns whether it holds only
  // the records of runs that have ended.
  static bool prepare(const std::string& path);

  File(const std::string& path, uint64_t limit_bytes, GuardedCopy copy, bool quiet);
  File(const File&) = delete;
  ~File();

  // Near the limit, only notable records are kept.
  enum class Worth : bool { routine, notable };

  void append(RecordHeader header, ConstBytes body, ConstBytes tail, Worth worth);

 private:
  enum class Room : uint8_t { for_all, for_notable, none };

  void write(RecordHeader header, ConstBytes body, ConstBytes tail);
  void make_room();
  bool add_chunk(uint64_t limit_bytes);
  // Warns, and records nothing more. Returns false.
  bool stop_tracing(std::string_view cause);

  std::string path_;
  base::Descriptor descriptor_;
  uint64_t inode_;
  uint64_t limit_bytes_;
  GuardedCopy copy_;
  bool quiet_;
  ChunkHeader identity_;
  std::byte* mapping_ = nullptr;
  uint64_t end_ = file_header_bytes;  // Of the latest chunk.
  Bytes free_;
  Room room_ = Room::for_all;
};

}  // namespace urnic::trace
