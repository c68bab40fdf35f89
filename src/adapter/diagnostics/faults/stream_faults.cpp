#include "adapter/diagnostics/faults/stream_faults.hpp"

#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::faults {

bool StreamFaults::inject(const Address& peer, Bytes fpdu) {
  if (++fpdus_ == plan_.reset_at || rng_.hits(plan_.reset)) {
    counters_.add(core::Counter::faults_lost);
    trace::fault("reset", peer, {});
    log::report("reset", "a TCP connection is being reset, as --faults or `urnic fault` asked");
    return true;
  }
  if (rng_.hits(plan_.corrupt)) {
    counters_.add(core::Counter::faults_corrupted);
    trace::fault("corrupt", peer, {});
    // With a wrong length, the peer might wait for ever for the rest.
    const Bytes exposed = fpdu.subspan(protocol::fpdu_length_bytes);
    const uint64_t bit = rng_.next() % (exposed.size() * 8);
    exposed[bit / 8] ^= std::byte{1} << bit % 8;
  }
  return false;
}

}  // namespace urnic::faults
