// Where the findings of --strict go: past the suppressions, to the log and the report. Needs the
// adapter's lock.
#pragma once

#include "adapter/diagnostics/report_file.hpp"
#include "adapter/diagnostics/trace/call_sites.hpp"

namespace urnic::findings {

// A place in the program that has a part in a finding.
struct Site {
  std::string_view what;
  trace::CallSite site;
};

// Refuses a bad file of suppressions.
void configure(const base::Settings& settings);

bool is_suppressed(core::Check check, std::span<const Site> sites);

// Adds a line for each site to `text`. Each `cause` is published once.
void publish(Kind kind, core::Check check, std::string_view cause, std::string text,
             std::span<const Site> sites, Qpn qp = {});

}  // namespace urnic::findings
