// How a queue tells its owner that something happened to it.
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
  // An armed CQ got what it was waiting for.
  virtual void notify() = 0;

 protected:
  ~CompletionSink() = default;
};

}  // namespace urnic::core
