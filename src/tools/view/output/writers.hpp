// The three ways to show a story.
#pragma once

#include <span>

#include "tools/view/model/recording.hpp"
#include "tools/view/output/output_file.hpp"

namespace urnic::view {

// A line for each operation, finding, event and note.
void write_text(const Story& story, Range range, Output& output);

// The JSON trace format, which ui.perfetto.dev opens.
void write_perfetto(const Story& story, Range range, Output& output);

// What the tour says of one operation.
struct Caption {
  size_t op = 0;  // An index.
  std::string_view family;
  std::string_view title;
  std::string_view text;
};

// One self-contained page. With captions it is a catalogue of just those operations.
void write_page(const Story& story, Range range, std::string_view title,
                std::span<const Caption> captions, Output& output);

}  // namespace urnic::view
