// Converts between the failure table and the causes in a Terminate message.
#pragma once

#include <optional>

#include "adapter/core/failure.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::iwarp {

// The cause to send for this failure of `offender`, an FPDU that passed its CRC.
protocol::TerminateCause cause_for(core::Failure failure, const protocol::Fpdu& offender);

// A Terminate that quotes the headers at the start of `offender`, if it is not empty.
protocol::Fpdu terminate_for(protocol::TerminateCause cause, ConstBytes offender);

// A peer's Terminate, parsed.
struct Termination {
  explicit Termination(const protocol::Fpdu& terminate);

  protocol::TerminateCause cause;
  core::Failure failure;
  std::optional<protocol::Fpdu> offender;
  size_t offender_payload_bytes = 0;
};

}  // namespace urnic::iwarp
