// The callbacks through which a queue raises async and completion events.
#pragma once

#include <infiniband/verbs.h>

namespace urnic::core {

class EventSink {
 public:
  virtual void raise(ibv_event_type event) = 0;

 protected:
  ~EventSink() = default;
};

class CompletionSink : public EventSink {
 public:
  // An armed CQ has received a CQE that it was armed for.
  virtual void notify() = 0;

 protected:
  ~CompletionSink() = default;
};

}  // namespace urnic::core
