#include "zerocopy/protocols/batches.hpp"

namespace urnic::zerocopy::detail {
namespace {

// So many runs are under way at a time, which keeps a long batch within `queue_limit`.
constexpr size_t max_runs_in_flight = 64;

class RunningBatch : public std::enable_shared_from_this<RunningBatch> {
 public:
  using StartRun = std::function<void(size_t, const Ptr<Transferred>&)>;

  RunningBatch(Core& core, Tagged& tagged, Ptr<Transferred> operation, std::optional<Tag> notice,
               size_t runs, StartRun start_run)
      : core_(core),
        tagged_(tagged),
        operation_(std::move(operation)),
        notice_(notice),
        runs_(runs),
        start_run_(std::move(start_run)) {}

  void advance() {
    const size_t most = std::min(max_runs_in_flight, core_.options.queue_limit);
    for (; status_ == Status::ok && started_ < runs_ && in_flight_.size() < most; ++started_) {
      const auto run = internal_operation<Transferred>(
          owner(), std::bind_front(&RunningBatch::on_run, shared_from_this(), started_));
      in_flight_.emplace(started_, run);
      start_run_(started_, run);
    }
    if (!in_flight_.empty()) return;
    if (status_ != Status::ok || !notice_)
      return core_.scheduler.finish(operation_, status_, bytes_);

    const auto sent =
        internal_operation<Sent>(owner(), [self = shared_from_this()](const Sent& result) {
          self->core_.scheduler.finish(self->operation_, result.status, self->bytes_);
        });
    in_flight_.emplace(runs_, sent);
    tagged_.send(sent, owner(), *notice_, {std::as_writable_bytes(std::span(&bytes_, 1))});
  }

  void abort(Status why) {
    if (status_ == Status::ok && started_ < runs_) status_ = why;
    for (const auto& [index, run] : in_flight_) Scheduler::abort(*run, why);
  }

 private:
  Rank owner() const { return operation_->outcome.peer; }

  void on_run(size_t index, const Transferred& result) {
    in_flight_.erase(index);
    if (status_ == Status::ok) status_ = result.status;
    bytes_ += result.bytes;
    operation_->outcome.mode = result.mode;
    operation_->outcome.reversed |= result.reversed;
    advance();
  }

  Core& core_;
  Tagged& tagged_;
  Ptr<Transferred> operation_;
  std::optional<Tag> notice_;
  size_t runs_;
  StartRun start_run_;
  size_t started_ = 0;
  std::map<size_t, OperationPtr> in_flight_;
  uint64_t bytes_ = 0;
  Status status_ = Status::ok;
};

}  // namespace

void Batch::add(const Target& target, Bytes local, uint64_t region) {
  const bool is_get = direction_ == Direction::get;
  const size_t size = is_get ? target.size : local.size();
  const size_t room = is_get ? local.size() : target.size;
  const auto refuse = [&](Status status, const std::string& why) {
    throw Error(status, "piece " + std::to_string(pieces_) + " of the batch " + why);
  };
  if (size > room) {
    refuse(Status::too_small, "has " + std::to_string(size) + " bytes, but its destination has " +
                                  std::to_string(room));
  }
  if (pieces_ != 0 && target.owner != owner()) {
    refuse(Status::invalid, "is at rank " + std::to_string(target.owner) +
                                ", but the first is at rank " + std::to_string(owner()));
  }
  ++pieces_;
  Run& run = run_for(target, local.first(size), region);
  const auto offset = static_cast<uint64_t>(local.data() - run.local.memory.data());
  run.extents.push_back({offset, target.offset, size});
}

Batch::Run& Batch::run_for(const Target& target, Bytes local, uint64_t region) {
  const auto open = open_runs_.find({target.id, region});
  if (open != open_runs_.end() && runs_[open->second].extents.size() < max_extents)
    return runs_[open->second];
  // Memory outside any region is registered by itself, so it is a run of its own.
  Buffer buffer = registry_.buffer(local, direction_ == Direction::get, region);
  if (buffer.region) {
    buffer.memory = buffer.region->memory;
    open_runs_[{target.id, region}] = runs_.size();
  }
  return runs_.emplace_back(Run{target, std::move(buffer)});
}

void Batch::start(Core& core, OneSided& one_sided, Tagged& tagged,
                  const Ptr<Transferred>& operation, std::optional<Tag> notice) && {
  const size_t count = runs_.size();
  auto start_run = [&one_sided, direction = direction_, runs = std::move(runs_)](
                       size_t index, const Ptr<Transferred>& access) mutable {
    Run& run = runs[index];
    one_sided.transfer(access, direction, run.target, std::move(run.local), std::move(run.extents));
  };
  const auto running =
      std::make_shared<RunningBatch>(core, tagged, operation, notice, count, std::move(start_run));
  operation->abort = std::bind_front(&RunningBatch::abort, running);
  running->advance();
}

}  // namespace urnic::zerocopy::detail
