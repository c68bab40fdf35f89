#include "tools/cli/doctor.hpp"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "base/bytes.hpp"
#include "base/parse.hpp"
#include "base/text.hpp"
#include "tools/cli/environment.hpp"
#include "tools/cli/run.hpp"
#include "tools/doctor/child.hpp"
#include "tools/doctor/machine.hpp"
#include "tools/doctor/program.hpp"

namespace urnic::cli {
namespace {

using doctor::CheckResult;
using doctor::Severity;

CheckResult check_transfer(bool on_the_wire) {
  const doctor::ChildResult outcome = doctor::run_in_child([&] {
    return run_tour_program({{"URNIC_FABRIC", base::format("doctor-{}", getppid())},
                             {"URNIC_WIRE", on_the_wire ? "1" : "0"},
                             {"URNIC_REQUIRE_TRAFFIC", "1"}});
  });
  if (outcome.succeeded) return {Severity::ok, "two processes did each RC operation"};
  return {Severity::problem, outcome.output, "mend what this says, and the problems above it"};
}

class Report {
 public:
  void add(std::string_view subject, const CheckResult& result) {
    constexpr std::array<std::string_view, 3> severities{"ok", "note", "PROBLEM"};
    std::string lead = base::format("{:<9}{:<21}", severities[raw(result.severity)], subject);
    const std::string text =
        result.fix.empty() ? result.text : result.text + "\nfix: " + result.fix;
    for (const std::string_view line : base::split(text, "\n")) {
      std::cout << std::exchange(lead, std::string(lead.size(), ' ')) << line << std::endl;
    }
    has_problem |= result.severity == Severity::problem;
  }

  // A check that throws counts as a problem. The error's message includes the fix.
  void attempt(std::string_view subject, const std::function<void()>& check) {
    try {
      check();
    } catch (const std::exception& error) {
      add(subject, {Severity::problem, error.what()});
    }
  }

  bool has_problem = false;
};

}  // namespace

int run_doctor(const std::string& program) {
  Report report;
  const auto check = [&](std::string_view subject, const std::function<CheckResult()>& make) {
    report.attempt(subject, [&] { report.add(subject, make()); });
  };
  check("cross-memory attach", doctor::check_cross_memory_attach);
  check("UDP batching", doctor::check_udp_batches);
  check("UDP steering", doctor::check_steering);
  check("user namespaces", doctor::check_namespaces);
  check("socket buffers", doctor::check_socket_buffers);
  check("the port",
        [] { return doctor::check_port(base::Settings::from_environment(), own_program()); });
  check("direct transfer", [] { return check_transfer(false); });
  check("wire transfer", [] { return check_transfer(true); });
  if (!program.empty()) {
    report.attempt("the program", [&] {
      for (const CheckResult& result : doctor::examine_program(program, preload_variables())) {
        report.add("the program", result);
      }
    });
  }
  return report.has_problem ? 1 : 0;
}

}  // namespace urnic::cli
