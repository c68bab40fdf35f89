// `urnic view`.
#pragma once

#include <string>
#include <vector>

namespace urnic::cli {

struct ViewOptions {
  std::vector<std::string> files;
  std::string output;  // Empty for the default.
  std::string ops;     // "N", "N-M" or "N-"; empty for all.
  bool text = false;
  bool perfetto = false;
};

// Returns the error in a value of --ops, or an empty string.
std::string check_op_range(const std::string& text);

void view_files(const ViewOptions& options);

// Refuses to replace a trace or a capture, which is easily named as the output by mistake.
void protect_recording(const std::string& output);

}  // namespace urnic::cli
