// Runs a check's work in a child process.
#pragma once

#include <functional>
#include <string>

namespace urnic::doctor {

struct Outcome {
  bool succeeded;
  std::string output;  // Both stdout and stderr.
};

// `work` returns the child's exit status, or becomes another program. It gets 30 seconds.
Outcome in_a_child(const std::function<int()>& work);

}  // namespace urnic::doctor
