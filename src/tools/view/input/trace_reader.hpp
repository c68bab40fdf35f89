// Reads the records of trace files, and puts those of all their processes on one timeline.
#pragma once

#include <functional>

#include "tools/view/input/input_file.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Record : trace::RecordHeader {
  ConstBytes content;

  // Fields beyond the record's end read as zero.
  template <typename Body>
  Body body() const {
    Body body{};
    copy_bytes(writable_bytes_of(body).data(),
               content.first(std::min(content.size(), sizeof body)));
    return body;
  }
  ConstBytes after(size_t bytes) const { return content.subspan(std::min(content.size(), bytes)); }
  std::string_view text_after(size_t bytes) const {
    return {reinterpret_cast<const char*>(after(bytes).data()), after(bytes).size()};
  }
};

// The chunks of one process.
struct TracedProcess {
  int descriptor = -1;
  std::vector<uint64_t> chunk_offsets{};
  trace::ProcessBody process{};
  Transport transport = Transport::roce;
  std::string name{};
  std::string device{};  // Empty if the process had only one, on a real host.
  std::string host{};
  Timestamp clock_correction = 0;
};

// Walks one process's records.
class RecordCursor {
 public:
  explicit RecordCursor(const TracedProcess& writer) : process_(writer) {}

  // Returns false at the end. Times always rise, even if the clock was set back.
  bool advance();
  const Record& record() const { return record_; }
  size_t chunks_read() const { return next_chunk_; }
  bool found_damage() const { return found_damage_; }

 private:
  bool parse_next();

  const TracedProcess& process_;
  std::vector<std::byte> chunk_;
  size_t next_chunk_ = 0;
  size_t offset_ = 0;
  Record record_{};
  bool found_damage_ = false;
};

bool is_trace(InputFile& input);

class TraceReader {
 public:
  explicit TraceReader(std::vector<std::string>& notes) : notes_(notes) {}

  void add(InputFile& input);
  std::vector<TracedProcess>& processes() { return processes_; }
  // Calls `visit` with each record in time order, and with the index of its process.
  void merge(Progress& progress, const std::function<void(size_t, const Record&)>& visit);

 private:
  bool read_process_record(TracedProcess& writer, const std::string& path);

  std::vector<std::string>& notes_;
  std::vector<base::Descriptor> files_;
  std::vector<TracedProcess> processes_;
  std::vector<uint64_t> writer_ids_;
};

}  // namespace urnic::view
