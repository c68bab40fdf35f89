// Carries out an XRC target's requests in the processes that own their SRQs.
#pragma once

#include "adapter/core/failure.hpp"
#include "base/request.hpp"

namespace urnic::core {

// The calls are those of the Responder.
class Forwarder {
 public:
  virtual Failure deliver(const Request& request, Position position, ConstBytes payload) = 0;
  virtual Failure read(const Request& request, uint32_t offset, Bytes into) = 0;
  virtual Failure execute(const Request& request, ConstBytes payload, uint64_t& original) = 0;
  // Has the SRQ's owner explain the refusal and fail its receive. Returns false if there is none.
  virtual bool refuse(Failure failure, const Request& request, Position position, size_t size) = 0;
  // The QP has stopped, so no message in progress will be finished.
  virtual void stop() = 0;

 protected:
  ~Forwarder() = default;
};

}  // namespace urnic::core
