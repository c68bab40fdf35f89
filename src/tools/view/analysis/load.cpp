#include "tools/view/analysis/load.hpp"

#include "base/error.hpp"
#include "tools/view/analysis/capture_analyzer.hpp"
#include "tools/view/analysis/clocks.hpp"
#include "tools/view/analysis/finalize.hpp"
#include "tools/view/analysis/trace_replay.hpp"

namespace urnic::view {
namespace {

struct UnsupportedFormat {
  std::string_view magic;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view convert = "convert it with `editcap -F pcapng`";

constexpr std::array unsupported_formats{
    UnsupportedFormat{"\x28\xb5\x2f\xfd", "compressed with zstd", unpack},
    UnsupportedFormat{"\xfd\x37zXZ", "compressed with xz", unpack},
    UnsupportedFormat{"BZh", "compressed with bzip2", unpack},
    UnsupportedFormat{"\x04\x22\x4d\x18", "compressed with LZ4", unpack},
    UnsupportedFormat{"PK\x03\x04", "a ZIP archive", unpack},
    UnsupportedFormat{"\x1f\x8b", "compressed with gzip twice", unpack},
    UnsupportedFormat{"snoop", "a snoop capture", convert},
    UnsupportedFormat{"GMBU", "a Network Monitor capture", convert},
    UnsupportedFormat{"XCP", "a Sniffer capture", convert},
};

[[noreturn]] void refuse_unknown(InputFile& input) {
  const ConstBytes start = input.peek(8);
  const std::string_view text(reinterpret_cast<const char*>(start.data()), start.size());
  if (input.is_damaged()) base::refuse(EINVAL, "{} has a damaged gzip stream", input.path());
  if (start.empty()) base::refuse(EINVAL, "{} is empty", input.path());
  for (const UnsupportedFormat& format : unsupported_formats) {
    if (text.starts_with(format.magic))
      base::refuse(EINVAL, "{} is {}; {}", input.path(), format.name, format.remedy);
  }
  base::refuse(EINVAL, "{} is neither a urnic trace nor a pcap, pcapng or ERF capture",
               input.path());
}

void replay_traces(TraceReader& traces, Recording& recording, Progress& progress) {
  align_clocks(traces.processes(), recording.notes);
  TraceReplay replay(recording, traces.processes());
  traces.merge(progress, [&](size_t traced, const Record& record) {
    replay.take(static_cast<uint32_t>(traced), record);
  });
  progress.show("rebuilding operations");
  replay.finish();
}

}  // namespace

Recording load_recording(std::span<const std::string> paths, Progress& progress) {
  Recording recording;
  std::optional<TraceReader> traces;
  std::optional<CaptureReader> captures;
  for (const std::string& path : paths) {
    InputFile input(path);
    const bool is_a_trace = is_trace(input);
    if (!is_a_trace && !is_capture(input)) refuse_unknown(input);
    if (is_a_trace ? captures.has_value() : traces.has_value()) {
      base::refuse(EINVAL, "{} is a {}, unlike {}; view traces and captures apart", path,
                   is_a_trace ? "trace" : "capture", paths.front());
    }
    if (is_a_trace) {
      (traces ? *traces : traces.emplace(recording.notes)).add(input);
    } else {
      (captures ? *captures : captures.emplace(recording, progress)).read(input);
    }
  }
  if (traces) replay_traces(*traces, recording, progress);
  if (captures) {
    progress.show("rebuilding operations");
    analyze_captures(recording, captures->finish());
  }
  finalize_ops(recording);
  recording.sort_by_time();
  return recording;
}

}  // namespace urnic::view
