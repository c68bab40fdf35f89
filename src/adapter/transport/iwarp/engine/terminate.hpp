// Between the failure table and what a Terminate says.
#pragma once

#include <optional>

#include "adapter/core/failure.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::iwarp {

// The Terminate that refuses `offender`, an FPDU that passed its CRC, for this failure.
protocol::TerminateCause cause_for(core::Failure failure, const protocol::Fpdu& offender);

// A Terminate that quotes the headers at the start of `offender`, if it is not empty.
protocol::Fpdu terminate_for(protocol::TerminateCause cause, ConstBytes offender);

// What a peer's Terminate tells.
struct Termination {
  explicit Termination(const protocol::Fpdu& terminate);

  protocol::TerminateCause cause;
  core::Failure failure;
  std::optional<protocol::Fpdu> offender;
  size_t offender_payload_bytes = 0;
};

}  // namespace urnic::iwarp
