#include "tools/view/analysis/load.hpp"

#include "base/error.hpp"
#include "tools/view/analysis/capture_analyzer.hpp"
#include "tools/view/analysis/clocks.hpp"
#include "tools/view/analysis/finalize.hpp"
#include "tools/view/analysis/trace_replay.hpp"

namespace urnic::view {
namespace {

struct Foreign {
  std::string_view magic;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view convert = "convert it with `editcap -F pcapng`";

constexpr std::array foreign_formats{
    Foreign{"\x28\xb5\x2f\xfd", "compressed with zstd", unpack},
    Foreign{"\xfd\x37zXZ", "compressed with xz", unpack},
    Foreign{"BZh", "compressed with bzip2", unpack},
    Foreign{"\x04\x22\x4d\x18", "compressed with LZ4", unpack},
    Foreign{"PK\x03\x04", "a ZIP archive", unpack},
    Foreign{"\x1f\x8b", "compressed with gzip twice", unpack},
    Foreign{"snoop", "a snoop capture", convert},
    Foreign{"GMBU", "a Network Monitor capture", convert},
    Foreign{"XCP", "a Sniffer capture", convert},
};

[[noreturn]] void refuse_unknown(Input& input) {
  const ConstBytes start = input.peek(8);
  const std::string_view text(reinterpret_cast<const char*>(start.data()), start.size());
  if (input.is_damaged()) base::refuse(EINVAL, "{} has a damaged gzip stream", input.path());
  if (start.empty()) base::refuse(EINVAL, "{} is empty", input.path());
  for (const Foreign& format : foreign_formats) {
    if (text.starts_with(format.magic))
      base::refuse(EINVAL, "{} is {}; {}", input.path(), format.name, format.remedy);
  }
  base::refuse(EINVAL, "{} is neither a urnic trace nor a pcap or pcapng capture", input.path());
}

void replay_traces(TraceInput& traces, Story& story, Progress& progress) {
  align_clocks(traces.writers(), story.notes);
  Replay replay(story, traces.writers());
  traces.merge(progress, [&](size_t writer, const Record& record) {
    replay.take(static_cast<uint32_t>(writer), record);
  });
  progress.show("rebuilding operations");
  replay.finish();
}

}  // namespace

Story read_story(std::span<const std::string> paths, Progress& progress) {
  Story story;
  std::optional<TraceInput> traces;
  std::optional<CaptureReader> captures;
  for (const std::string& path : paths) {
    Input input(path);
    const bool is_a_trace = is_trace(input.peek(trace::file_magic.size()));
    if (!is_a_trace && !is_capture(input.peek(4))) refuse_unknown(input);
    if (is_a_trace ? captures.has_value() : traces.has_value()) {
      base::refuse(EINVAL, "{} is a {}, unlike {}; view traces and captures apart", path,
                   is_a_trace ? "trace" : "capture", paths.front());
    }
    if (is_a_trace) {
      (traces ? *traces : traces.emplace(story.notes)).add(input);
    } else {
      (captures ? *captures : captures.emplace(story, progress)).read(input);
    }
  }
  if (traces) replay_traces(*traces, story, progress);
  if (captures) captures->finish();
  captures.reset();
  review(story);
  story.conclude();
  return story;
}

}  // namespace urnic::view
