// The operations of the tour: what its programs do, and the page's text for each.
#pragma once

#include <array>
#include <string_view>

#include "base/request.hpp"

namespace urnic::tour {

enum class InjectedError : uint8_t { none, loss, no_receive, bad_range };

struct Lesson {
  std::string_view family;
  std::string_view title;
  Operation operation;
  uint32_t bytes;
  std::string_view text;
  Tag tag = Tag::none;
  InjectedError error = InjectedError::none;
};

inline constexpr uint32_t mtu_bytes = 1024;

inline constexpr std::array lessons{
    Lesson{"SEND", "SEND, one packet", Operation::send, 256,
           "A SEND names no address. The responder's program chooses where it lands by posting a "
           "receive, and both sides get a completion."},
    Lesson{"SEND", "SEND, three packets", Operation::send, 3000,
           "A message longer than the path MTU goes as FIRST, MIDDLE and LAST. No header tells its "
           "length: the responder learns that from the LAST packet."},
    Lesson{"SEND", "SEND with immediate", Operation::send, 256,
           "Four more bytes travel in the ImmDt header. They appear in the receive's completion, "
           "and not in its buffer.",
           Tag::immediate},
    Lesson{"SEND", "SEND with invalidate", Operation::send, 256,
           "The IETH names a memory window of the responder, which stops working as the message "
           "arrives. Storage protocols end a transfer and revoke its key in this one step.",
           Tag::invalidate},
    Lesson{"WRITE", "WRITE, one packet", Operation::write, 256,
           "The RETH carries an address, a key and a length. The responder's adapter checks them "
           "and writes; its program takes no part and is not told."},
    Lesson{"WRITE", "WRITE, four packets", Operation::write, 4000,
           "Only the FIRST packet has a RETH; the others follow it by their PSNs. One ACK covers "
           "them all."},
    Lesson{"WRITE", "WRITE, sixteen packets", Operation::write, 16 * mtu_bytes,
           "The requester does not wait between packets. The run of MIDDLE packets is folded here; "
           "open it to see each."},
    Lesson{"WRITE", "WRITE with immediate", Operation::write, 2000,
           "The last packet also takes a receive, so that the responder's program gets a "
           "completion. The data still goes where the RETH says.",
           Tag::immediate},
    Lesson{"READ", "READ, one packet", Operation::read, 256,
           "The request is only a RETH. The response brings the data and is the acknowledgement "
           "too."},
    Lesson{"READ", "READ, four packets", Operation::read, 4000,
           "One request draws four responses, which count up from its PSN. The requester skips "
           "those PSNs for its next request."},
    Lesson{"Atomics", "FETCH ADD", Operation::fetch_add, 8,
           "The responder adds to a 64-bit word and returns its old value. It keeps that value, so "
           "that a repeated request does not add twice."},
    Lesson{"Atomics", "COMPARE SWAP", Operation::compare_swap, 8,
           "The word is replaced only if it equals the compare value. The old value comes back "
           "either way, and tells the requester which it was."},
    Lesson{"Persistence", "ATOMIC WRITE", Operation::atomic_write, 8,
           "Eight bytes land in one store, after all earlier requests: the way to publish a "
           "pointer. An empty READ response answers it."},
    Lesson{"Persistence", "FLUSH", Operation::flush, 4096,
           "An ACK says only that a WRITE reached the adapter. A FLUSH is answered once the range "
           "is visible to all, or persistent, as its FETH asks."},
    Lesson{
        "Errors", "A lost packet", Operation::send, 5000,
        "A packet is dropped on purpose. The responder sees a gap in the PSNs and sends one NAK, "
        "and the requester goes back and repeats all from there.",
        Tag::none, InjectedError::loss},
    Lesson{"Errors", "Receiver not ready", Operation::send, 256,
           "No receive is posted yet. The RNR NAK names a time to wait, after which the requester "
           "tries again.",
           Tag::none, InjectedError::no_receive},
    Lesson{"Errors", "An access error", Operation::write, 256,
           "The range ends beyond the rkey's region. Nothing is written, the NAK is final, and "
           "both QPs enter their error state.",
           Tag::none, InjectedError::bad_range},
};

// Hits the second MIDDLE packet of "A lost packet": one earlier SEND has had a MIDDLE.
inline constexpr std::string_view fault_plan = "drop=rc_send_middle@3";

}  // namespace urnic::tour
