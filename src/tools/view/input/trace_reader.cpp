#include "tools/view/input/trace_reader.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <queue>

#include "base/error.hpp"

namespace urnic::view {
namespace {

using trace::chunk_bytes;

// Splits off the text before the first zero byte.
std::string take_name(std::string_view& names) {
  const size_t end = std::min(names.find('\0'), names.size());
  std::string name(names.substr(0, end));
  names.remove_prefix(std::min(end + 1, names.size()));
  return name;
}

}  // namespace

bool RecordCursor::advance() {
  while (!parse_next()) {
    if (next_chunk_ == process_.chunk_offsets.size()) {
      chunk_ = std::vector<std::byte>();
      return false;
    }
    chunk_.resize(chunk_bytes);
    const auto offset = static_cast<off_t>(process_.chunk_offsets[next_chunk_++]);
    chunk_.resize(static_cast<size_t>(base::checked(
        pread(process_.descriptor, chunk_.data(), chunk_bytes, offset), "read a trace")));
    offset_ = sizeof(trace::ChunkHeader);
  }
  return true;
}

bool RecordCursor::parse_next() {
  trace::RecordHeader header;
  if (offset_ + sizeof header > chunk_.size()) return false;
  std::memcpy(&header, &chunk_[offset_], sizeof header);
  if (header.kind == trace::Kind::none) return false;
  if (header.bytes < sizeof header || offset_ + header.bytes > chunk_.size()) {
    found_damage_ = found_damage_ || chunk_.size() == chunk_bytes;
    return false;
  }
  header.time_ns = std::max(clamp_time(clamp_time(header.time_ns) + process_.clock_correction),
                            record_.time_ns + 1);
  record_ = {header, ConstBytes(chunk_).subspan(offset_, header.bytes).subspan(sizeof header)};
  offset_ += round_up(header.bytes, trace::record_alignment);
  return true;
}

bool is_trace(InputFile& input) {
  const auto magic = std::as_bytes(std::span(trace::file_magic));
  return std::ranges::equal(input.peek(magic.size()), magic);
}

void TraceReader::add(InputFile& input) {
  const std::string& path = input.path();
  const int file = files_.emplace_back(input.seekable()).get();
  trace::FileHeader header;
  if (pread(file, &header, sizeof header, 0) != sizeof header) {
    base::refuse(EINVAL, "{} is cut off in its header", path);
  }
  if (header.version != trace::format_version) {
    base::refuse(EINVAL, "{} is a trace of version {}, and this urnic reads version {}", path,
                 header.version, trace::format_version);
  }
  const auto size = static_cast<uint64_t>(base::checked(lseek(file, 0, SEEK_END), "read " + path));
  if (size % chunk_bytes != 0) notes_.push_back(path + " is cut off; all before that is shown");

  std::map<uint64_t, TracedProcess> found;
  trace::ChunkHeader chunk;
  for (uint64_t offset = trace::file_header_bytes;
       pread(file, &chunk, sizeof chunk, static_cast<off_t>(offset)) == sizeof chunk;
       offset += chunk_bytes) {
    found.try_emplace(chunk.writer, TracedProcess{file})
        .first->second.chunk_offsets.push_back(offset);
  }
  if (found.empty())
    notes_.push_back(path + " is empty: no process opened the adapter while it was named");
  for (auto& [writer_id, writer] : found) {
    // The same file may have been named twice, or copied.
    if (std::ranges::count(writer_ids_, writer_id) != 0 || !read_process_record(writer, path))
      continue;
    writer_ids_.push_back(writer_id);
    processes_.push_back(std::move(writer));
  }
  std::ranges::stable_sort(processes_, {}, [](const TracedProcess& writer) {
    return std::pair(writer.descriptor, writer.chunk_offsets.front());
  });
}

bool TraceReader::read_process_record(TracedProcess& writer, const std::string& path) {
  RecordCursor cursor(writer);
  if (!cursor.advance()) return false;
  const Record& first = cursor.record();
  if (first.kind != trace::Kind::process) {
    if (first.kind != trace::Kind::full) {
      notes_.push_back(path + " has damaged chunks, which were skipped");
      return false;
    }
    if (!cursor.advance()) return false;
  }
  if (first.detail > raw(Transport::iwarp)) {
    base::refuse(EINVAL, "{} is of a transport that this urnic does not know", path);
  }
  writer.transport = Transport{first.detail};
  writer.process = first.body<trace::ProcessBody>();
  std::string_view names = first.text_after(sizeof writer.process);
  writer.name = take_name(names);
  writer.host = take_name(names);
  writer.device = take_name(names);
  return true;
}

void TraceReader::merge(Progress& progress,
                        const std::function<void(size_t, const Record&)>& visit) {
  using Entry = std::pair<Timestamp, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> waiting;
  std::vector<RecordCursor> cursors(processes_.begin(), processes_.end());
  uint64_t chunks = 0;
  for (size_t index = 0; index < cursors.size(); ++index) {
    chunks += processes_[index].chunk_offsets.size();
    if (cursors[index].advance()) waiting.emplace(cursors[index].record().time_ns, index);
  }
  for (uint64_t chunks_done = 0; !waiting.empty();) {
    const size_t index = waiting.top().second;
    waiting.pop();
    RecordCursor& cursor = cursors[index];
    visit(index, cursor.record());
    const size_t chunks_before = cursor.chunks_read();
    if (cursor.advance()) waiting.emplace(cursor.record().time_ns, index);
    chunks_done += cursor.chunks_read() - chunks_before;
    if (progress.count()) progress.show("reading the trace", chunks_done, chunks);
  }
  if (std::ranges::any_of(cursors, &RecordCursor::found_damage)) {
    notes_.emplace_back("the trace has damaged records; the rest of their chunks was skipped");
  }
}

}  // namespace urnic::view
