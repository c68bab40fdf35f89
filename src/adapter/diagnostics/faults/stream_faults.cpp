#include "adapter/diagnostics/faults/stream_faults.hpp"

#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::faults {

bool StreamFaults::meddle(const Address& peer, Bytes fpdu) {
  if (++fpdus_ == plan_.reset_at || dice_.hits(plan_.reset)) {
    counters_.add(observe::Counter::faults_lost);
    trace::fault("reset", peer, {});
    observe::tell("reset", "a TCP connection is being reset, as --faults asked");
    return true;
  }
  if (dice_.hits(plan_.corrupt)) {
    counters_.add(observe::Counter::faults_corrupted);
    trace::fault("corrupt", peer, {});
    // With a wrong length, the peer might wait for ever for the rest.
    const Bytes exposed = fpdu.subspan(wire::fpdu_length_bytes);
    const uint64_t bit = dice_.roll() % (exposed.size() * 8);
    exposed[bit / 8] ^= std::byte{1} << bit % 8;
  }
  return false;
}

}  // namespace urnic::faults
