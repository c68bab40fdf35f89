// The three output formats.
#pragma once

#include <span>

#include "tools/view/model/recording.hpp"
#include "tools/view/output/output_file.hpp"

namespace urnic::view {

// A line for each operation, finding, event and note.
void write_text(const Recording& recording, Range range, OutputFile& output);

// The JSON trace format, which ui.perfetto.dev opens.
void write_perfetto(const Recording& recording, Range range, OutputFile& output);

// The tour's text for one operation.
struct Caption {
  size_t op = 0;  // An index into Recording::ops.
  std::string_view family;
  std::string_view title;
  std::string_view text;
};

// One self-contained page. With captions it is a catalogue of just those operations.
void write_page(const Recording& recording, Range range, std::string_view title,
                std::span<const Caption> captions, OutputFile& output);

}  // namespace urnic::view
