// Runs a test's lambdas on the other end of a connection: in a child process, or in this one.
//
// A lambda is copied to the child byte by byte, so it must capture and return only plain values.
#pragma once

#include <array>
#include <memory>

#include "support/node.hpp"
#include "support/stream.hpp"

namespace urnic::test {

// Makes process_vm_readv and process_vm_writev fail, as some sandboxes do.
void forbid_cross_memory_attach();

class Peer {
 public:
  explicit Peer(bool in_own_process);
  Peer(const Peer&) = delete;
  ~Peer();

  // Returns 0 if the peer is in this process.
  pid_t pid() const { return pid_; }
  // Waits for a child that has ended or been killed, and returns its status.
  int reap();

  // Replaces the peer's node by a new one.
  void open(const Setup& setup);

  template <typename Step>
  auto operator()(Step step) {
    return perform([step](std::unique_ptr<Node>& node) { return step(*node); });
  }

  // Starts a step without waiting for it. finish() waits for it, if it ever returns.
  template <typename Step>
  void start(Step step) {
    stream_->put(job_for([step](std::unique_ptr<Node>& node) { step(*node); }));
  }
  void finish() { await(); }

 private:
  using Storage = std::array<std::byte, 512>;

  struct Job {
    void (*invoke)(const Storage& step, std::unique_ptr<Node>& node, Storage& result);
    Storage step;
  };

  struct alignas(8) Outcome {
    Storage result;
    bool threw;
  };

  template <typename Step>
  static Job job_for(Step step) {
    static_assert(std::is_trivially_copyable_v<Step> && sizeof step <= sizeof(Storage));
    Job job{};
    new (job.step.data()) Step(step);
    job.invoke = [](const Storage& stored, std::unique_ptr<Node>& node, Storage& result) {
      const Step& copy = *reinterpret_cast<const Step*>(stored.data());
      if constexpr (std::is_void_v<decltype(copy(node))>) {
        copy(node);
      } else {
        new (result.data()) auto(copy(node));
      }
    };
    return job;
  }

  template <typename Step>
  auto perform(Step step) {
    if (!stream_) return step(node_);
    stream_->put(job_for(step));
    const Outcome outcome = await();
    using Result = decltype(step(node_));
    if constexpr (!std::is_void_v<Result>)
      return *reinterpret_cast<const Result*>(outcome.result.data());
  }

  Outcome await();
  [[noreturn]] void serve();

  pid_t pid_ = 0;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Node> node_;
};

}  // namespace urnic::test
