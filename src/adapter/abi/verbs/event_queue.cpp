#include "adapter/abi/verbs/event_queue.hpp"

#include <unistd.h>

namespace urnic::verbs {

int await_event(int descriptor, TakeResult (*take)(void* queue, void* out), void* queue,
                void* out) {
  for (;;) {
    uint64_t count = 0;
    if (read(descriptor, &count, sizeof count) != sizeof count) return -1;
    const TakeResult taken = take(queue, out);
    if (taken != TakeResult::nothing) return taken == TakeResult::event ? 0 : -1;
  }
}

}  // namespace urnic::verbs
