// Why a key did not grant an access, for lkeys and rkeys alike.
#pragma once

#include "adapter/core/error_report.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"

namespace urnic::explain {

struct Access {
  core::KeyKind kind;
  Key key;
  uint64_t address;
  uint64_t length;
  uint32_t rights;
  core::Domain domain;  // The QP's.
  std::string owner;    // Follows the key's number: " (pid 4711)", or nothing.
};

void explain_key(const Access& access, const core::KeyDiagnosis& diagnosis,
                 Explanation& explanation);
void explain_old_window_key(std::string_view key, const core::KeyDiagnosis& diagnosis,
                            Explanation& explanation);

// The first SGE of a list that its key refuses, as far as `size` bytes need the list.
struct BadSge {
  uint32_t index;
  ibv_sge sge;
};
std::optional<BadSge> find_bad_sge(const core::KeyView& keys, core::Domain domain, uint32_t rights,
                                   std::span<const ibv_sge> sges, uint64_t size);

}  // namespace urnic::explain
