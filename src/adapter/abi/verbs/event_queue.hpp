// Events that a program takes from a pollable descriptor.
#pragma once

#include <list>
#include <optional>

#include "base/descriptor.hpp"

namespace urnic::verbs {

enum class TakeResult : uint8_t { event, nothing, error };

// Blocks on `descriptor`, unless the program has made it non-blocking, and then calls `take` for
// the event. Returns 0 or -1. Programs cancel threads that wait here, so neither this nor its
// callers may have anything to unwind.
int await_event(int descriptor, TakeResult (*take)(void* queue, void* out), void* queue, void* out);

// Needs the adapter's lock. The descriptor counts the events.
template <typename Event>
class EventQueue {
 public:
  int descriptor() const { return count_.descriptor(); }

  bool empty() const { return events_.empty(); }
  void push(Event event) {
    push_uncounted(std::move(event));
    add_count();
  }
  // For an event whose count another process adds.
  void push_uncounted(Event event) { events_.push_back(std::move(event)); }
  void add_count() { count_.post(); }
  void take_count() { count_.try_take(); }

  // After the descriptor has been read. The event may have been withdrawn since.
  std::optional<Event> pop() {
    if (events_.empty()) return std::nullopt;
    std::optional<Event> event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  // Takes back the events that the program has not seen yet.
  template <typename Predicate>
  std::list<Event> withdraw(Predicate matches) {
    std::list<Event> withdrawn;
    for (auto event = events_.begin(); event != events_.end();) {
      if (!matches(*event)) {
        ++event;
        continue;
      }
      withdrawn.splice(withdrawn.end(), events_, event++);
      take_count();
    }
    return withdrawn;
  }

 private:
  std::list<Event> events_;
  base::Semaphore count_{base::Semaphore::Blocking::yes};
};

}  // namespace urnic::verbs
