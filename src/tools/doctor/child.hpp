// Runs a check's work in a child process.
#pragma once

#include <functional>
#include <string>

namespace urnic::doctor {

struct ChildResult {
  bool succeeded;
  std::string output;  // Both stdout and stderr.
};

// `work` returns the child's exit status, or calls exec. It is killed after 30 seconds.
ChildResult run_in_child(const std::function<int()>& work);

}  // namespace urnic::doctor
