// Between the failure table and what a Terminate says.
#pragma once

#include <optional>

#include "adapter/core/failure.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::iwarp {

// The Terminate that refuses `offender`, an FPDU that passed its CRC, for this failure.
wire::TerminateCause cause_for(nic::Failure failure, const wire::Fpdu& offender);

// A Terminate that quotes the headers at the start of `offender`, if it is not empty.
wire::Fpdu terminate_for(wire::TerminateCause cause, ConstBytes offender);

// What a peer's Terminate tells.
struct Termination {
  explicit Termination(const wire::Fpdu& terminate);

  wire::TerminateCause cause;
  nic::Failure failure;
  std::optional<wire::Fpdu> offender;
  size_t offender_payload_bytes = 0;
};

}  // namespace urnic::iwarp
