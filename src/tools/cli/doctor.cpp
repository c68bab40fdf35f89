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

using doctor::Grade;
using doctor::Verdict;

Verdict try_transfer(bool on_the_wire) {
  const doctor::Outcome outcome = doctor::in_a_child([&] {
    return run_tour_program({{"URNIC_FABRIC", base::format("doctor-{}", getppid())},
                             {"URNIC_WIRE", on_the_wire ? "1" : "0"},
                             {"URNIC_REQUIRE_TRAFFIC", "1"}});
  });
  if (outcome.succeeded) return {Grade::ok, "two processes did each RC operation"};
  return {Grade::problem, outcome.output, "mend what this says, and the problems above it"};
}

class Report {
 public:
  void add(std::string_view subject, const Verdict& verdict) {
    constexpr std::array<std::string_view, 3> grades{"ok", "note", "PROBLEM"};
    std::string lead = base::format("{:<9}{:<21}", grades[raw(verdict.grade)], subject);
    const std::string text =
        verdict.fix.empty() ? verdict.text : verdict.text + "\nfix: " + verdict.fix;
    for (const std::string_view line : base::split(text, "\n")) {
      std::cout << std::exchange(lead, std::string(lead.size(), ' ')) << line << std::endl;
    }
    has_problem |= verdict.grade == Grade::problem;
  }

  // A check that cannot even be made has found a problem, and the error names its own fix.
  void attempt(std::string_view subject, const std::function<void()>& check) {
    try {
      check();
    } catch (const std::exception& error) {
      add(subject, {Grade::problem, error.what()});
    }
  }

  bool has_problem = false;
};

}  // namespace

int see_doctor(const std::string& program) {
  Report report;
  const auto check = [&](std::string_view subject, const std::function<Verdict()>& make) {
    report.attempt(subject, [&] { report.add(subject, make()); });
  };
  check("cross-memory attach", doctor::try_cross_memory_attach);
  check("UDP batching", doctor::try_udp_batches);
  check("socket buffers", doctor::try_socket_buffers);
  check("the port",
        [] { return doctor::try_port(base::Settings::from_environment(), own_program()); });
  check("direct transfer", [] { return try_transfer(false); });
  check("wire transfer", [] { return try_transfer(true); });
  if (!program.empty()) {
    report.attempt("the program", [&] {
      for (const Verdict& verdict : doctor::examine_program(program, preload_variables())) {
        report.add("the program", verdict);
      }
    });
  }
  return report.has_problem ? 1 : 0;
}

}  // namespace urnic::cli
