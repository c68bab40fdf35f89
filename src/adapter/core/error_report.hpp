// The facts behind a refused key or request, as plain values that another process can read.
#pragma once

#include "adapter/core/key_entry.hpp"

namespace urnic::core {

struct KeyDiagnosis {
  enum class State : uint8_t {
    unknown,
    live,
    deregistered,
    unbound_window,
    old_window_key,  // The window has been bound again since.
    byte_swapped,    // With its bytes reversed, the key is a live one.
    other_kind,      // An lkey that was used as an rkey, or the reverse.
  };

  State state;
  Grant grant;     // Of the key that was probably meant.
  Key covering;    // A key of the same kind whose region holds the range, or 0.
  Key present;     // The key that an old window key's window has now.
  bool is_shared;  // Other processes have regions in one of the table's domains.
};

// Looks through the whole table, so this is for failures only.
KeyDiagnosis diagnose_key(const KeyView& keys, KeyKind kind, Key key, uint64_t address,
                          uint64_t length);

// What a responder saw when it last refused a request.
struct ErrorReport {
  Qpn requester;  // 0 if it has refused none since RTR.
  Failure failure;
  uint32_t access_flags;
  Domain domain;
  uint64_t receive_id;
  uint64_t receive_capacity;
  bool is_tagged;  // The receive is a tagged buffer.
  // The receive's SGE that was refused. `key` is then about its lkey.
  ibv_sge sge;
  uint32_t sge_index;
  KeyDiagnosis key;
};

}  // namespace urnic::core
