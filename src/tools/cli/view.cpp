#include "tools/cli/view.hpp"

#include <charconv>
#include <filesystem>

#include "base/error.hpp"
#include "tools/view/analysis/load.hpp"
#include "tools/view/input/capture_file.hpp"
#include "tools/view/input/trace_reader.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::cli {
namespace {

namespace fs = std::filesystem;

std::optional<view::Range> parse_range(std::string_view text) {
  view::Range range;
  if (text.empty()) return range;
  std::from_chars_result parsed = std::from_chars(text.begin(), text.end(), range.first);
  if (parsed.ec != std::errc()) return std::nullopt;
  if (parsed.ptr == text.end()) {
    range.last = range.first;
  } else if (*parsed.ptr != '-') {
    return std::nullopt;
  } else if (++parsed.ptr != text.end()) {
    parsed = std::from_chars(parsed.ptr, text.end(), range.last);
  }
  const bool is_valid = parsed.ec == std::errc() && parsed.ptr == text.end() && range.first != 0 &&
                        range.first <= range.last;
  return is_valid ? std::optional(range) : std::nullopt;
}

// The default output is in the current directory, and named after the first input.
std::string default_output(const ViewOptions& options) {
  if (options.text || options.files.front() == "-") return "-";
  fs::path name = fs::path(options.files.front()).filename();
  if (name.extension() == ".gz") name.replace_extension();
  return name.replace_extension(options.perfetto ? ".json" : ".html");
}

std::string title_of(const std::vector<std::string>& files) {
  std::string title;
  for (const std::string& file : files)
    title.append(title.empty() ? "" : ", ").append(fs::path(file).filename());
  return title;
}

}  // namespace

std::string check_op_range(const std::string& text) {
  return parse_range(text) ? ""
                           : base::format("'{}' is not a range such as 7, 100-200 or 100-", text);
}

void protect_recording(const std::string& output) {
  std::error_code ignored;
  if (output == "-" || !fs::is_regular_file(output, ignored)) return;
  view::InputFile existing(output);
  if (view::is_trace(existing) || view::is_capture(existing)) {
    base::refuse(EEXIST, "{} is a recording, and would be lost; name another output", output);
  }
}

void view_files(const ViewOptions& options) {
  const view::Range range = parse_range(options.ops).value_or(view::Range{});
  const std::string path = options.output.empty() ? default_output(options) : options.output;
  protect_recording(path);
  try {
    view::Progress progress;
    const view::Recording recording = view::load_recording(options.files, progress);
    if (!options.ops.empty() && range.first > recording.ops.size()) {
      base::refuse(EINVAL, "--ops {}: there are only {} operations", options.ops,
                   recording.ops.size());
    }
    view::OutputFile output(path);
    if (path != "-") progress.show("writing " + path);
    if (options.text) {
      view::write_text(recording, range, output);
    } else if (options.perfetto) {
      view::write_perfetto(recording, range, output);
    } else {
      view::write_page(recording, range, title_of(options.files), {}, output);
    }
    output.finish();
  } catch (const std::bad_alloc&) {
    base::refuse(ENOMEM,
                 "memory ran out; a million packets take about 300 MiB, and in a trace 450\n"
                 "  fix: raise `ulimit -v` or the container's limit, or view a part: `editcap -c "
                 "1000000 FILE PART` splits a capture, and `--trace-limit` shortens a trace");
  }
  if (options.output.empty() && path != "-") base::warn("wrote " + path);
}

}  // namespace urnic::cli
