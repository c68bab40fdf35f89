// Reads the records of trace files, and puts those of all their processes on one timeline.
#pragma once

#include <functional>

#include "tools/view/input/input_file.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Record : trace::RecordHeader {
  ConstBytes content;

  // What the record is too short for reads as zero.
  template <typename Body>
  Body body() const {
    Body body{};
    copy_bytes(writable_bytes_of(body).data(),
               content.first(std::min(content.size(), sizeof body)));
    return body;
  }
  ConstBytes behind(size_t bytes) const { return content.subspan(std::min(content.size(), bytes)); }
  std::string_view text_behind(size_t bytes) const {
    return {reinterpret_cast<const char*>(behind(bytes).data()), behind(bytes).size()};
  }
};

// The chunks of one process.
struct Writer {
  int descriptor = -1;
  std::vector<uint64_t> chunk_offsets{};
  trace::ProcessBody process{};
  Transport transport = Transport::roce;
  std::string name{};
  std::string host{};
  Instant clock_correction = 0;
};

// Walks one process's records.
class RecordCursor {
 public:
  explicit RecordCursor(const Writer& writer) : writer_(writer) {}

  // Returns false at the end. Times always rise, even if the clock was set back.
  bool advance();
  const Record& record() const { return record_; }
  size_t chunks_read() const { return next_chunk_; }
  bool met_damage() const { return met_damage_; }

 private:
  bool parse_next();

  const Writer& writer_;
  std::vector<std::byte> chunk_;
  size_t next_chunk_ = 0;
  size_t offset_ = 0;
  Record record_{};
  bool met_damage_ = false;
};

bool is_trace(ConstBytes first_eight_bytes);

class TraceInput {
 public:
  explicit TraceInput(std::vector<std::string>& notes) : notes_(notes) {}

  void add(Input& input);
  std::vector<Writer>& writers() { return writers_; }
  // `take` gets each record, and the index of its writer.
  void merge(Progress& progress, const std::function<void(size_t, const Record&)>& take);

 private:
  bool introduce(Writer& writer, const std::string& path);

  std::vector<std::string>& notes_;
  std::vector<base::Descriptor> files_;
  std::vector<Writer> writers_;
  std::vector<uint64_t> identities_;
};

}  // namespace urnic::view
