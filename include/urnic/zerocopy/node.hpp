// One rank of a job: how it starts, and everything that it can do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "urnic/zerocopy/call.hpp"
#include "urnic/zerocopy/memory.hpp"
#include "urnic/zerocopy/options.hpp"
#include "urnic/zerocopy/pending.hpp"
#include "urnic/zerocopy/task.hpp"

namespace urnic::zerocopy {

// Selects the messages whose tag equals `tag` in the bits of `mask`.
struct Match {
  Rank from = any_rank;
  Tag tag = 0;
  Tag mask = ~Tag{0};
};

// Allows one get or put, which completes `used`.
struct Loan {
  RemoteSlice remote;
  Pending<Transferred> used;
};

// One thread at a time may use a node, with its regions, offers and pending operations.
class Node {
 public:
  // Joins the job that `urnic run -n`, mpirun or srun started, or else forms a job of one rank.
  static Node join(const Options& options = {});
  // Like join, with one rank for each of this process's worker threads.
  static std::vector<Node> join_workers(int workers, const Options& options = {});
  // Forms a job without a launcher, at "HOST:PORT". The listener is rank 0.
  static Node listen(std::string_view address, int size, const Options& options = {});
  static Node connect(std::string_view address, const Options& options = {});

  Node(Node&&) noexcept = default;
  Node& operator=(Node&& other) noexcept;
  ~Node();

  // Leaves the job. What was sent still arrives, and what is pending completes as closed.
  void close();

  Rank rank() const;
  int size() const;
  const Options& options() const;
  Usage usage() const;

  // Peers.

  // Connects to the peer if need be, and reports the mode in use for it.
  Pending<Reached> reach(Rank peer);
  // Sets the peer's mode for the transfers that this node starts from now on.
  void force(Rank peer, Mode mode);
  // Returns why the peer has failed, or an empty string if it has not.
  std::string failure(Rank peer) const;

  // Memory.

  Region region(Slice memory, RegionOptions options = {});
  ConstRegion const_region(ConstSlice memory, RegionOptions options = {});
  // Allocates from the pre-registered pool.
  Region allocate(std::size_t bytes);
  // Drops the cached registrations that overlap `memory`. Call it before freeing such memory.
  void invalidate(ConstSlice memory);

  // One-sided operations.

  Loan lend_source(ConstSlice source, Rank borrower = any_rank);
  Loan lend_destination(Slice destination, Rank borrower = any_rank);
  Pending<Transferred> get(RemoteSlice source, Slice destination);
  Pending<Transferred> put(RemoteSlice destination, ConstSlice source);

  // `word` is 8 aligned bytes of a region.
  Pending<Fetched> fetch_add(RemoteSlice word, std::uint64_t addend);
  Pending<Fetched> exchange(RemoteSlice word, std::uint64_t desired);
  Pending<Fetched> compare_exchange(RemoteSlice word, std::uint64_t expected,
                                    std::uint64_t desired);

  // Later one-sided operations on this peer start after the earlier ones have ended.
  void fence(Rank peer);
  // Completes after the earlier one-sided operations on this peer, or on all.
  Pending<Result> flush(Rank peer = any_rank);

  // Tagged messages. Those of one sender match in the order of sending, and receives in the order
  // of posting.

  Pending<Sent> send(Rank to, Tag tag, ConstSlice source);
  Pending<Received> receive(Match match, Slice destination);
  // Completes when a matching message has arrived, and leaves it to be received.
  Pending<Received> probe(Match match);

  // Calls. Install a handler before the first wait in which its calls may arrive.

  // Installs a handler for whose buffers the library provides the memory.
  template <typename Arguments>
  void handle(Handler<Arguments> handler,
              std::type_identity_t<std::function<void(Call<Arguments>)>> run) {
    install(handler.id, {detail::encoded_size<Arguments>, nullptr, typed(std::move(run))});
  }

  // Installs a handler whose `offer` sees the sizes first, and posts the memory.
  template <typename Arguments>
  void handle(Handler<Arguments> handler,
              std::type_identity_t<std::function<void(Offer<Arguments>)>> offer,
              std::type_identity_t<std::function<void(Call<Arguments>)>> run) {
    auto raw_offer = [offer = std::move(offer)](detail::RawOffer raw, Rank from,
                                                std::span<const std::byte> arguments,
                                                std::vector<std::size_t> sizes) {
      offer({std::move(raw), from, detail::decode<Arguments>(arguments), std::move(sizes)});
    };
    install(handler.id,
            {detail::encoded_size<Arguments>, std::move(raw_offer), typed(std::move(run))});
  }

  template <typename Arguments>
  Calling call(Rank to, Handler<Arguments> handler,
               const std::type_identity_t<Arguments>& arguments = {},
               const std::vector<ConstSlice>& buffers = {}) {
    return start_call(to, handler.id, detail::encode(arguments), buffers);
  }

  // Calls the handler on every other rank.
  template <typename Arguments>
  Broadcasting broadcast(Handler<Arguments> handler,
                         const std::type_identity_t<Arguments>& arguments = {},
                         const std::vector<ConstSlice>& buffers = {}) {
    return start_broadcast(handler.id, detail::encode(arguments), buffers);
  }

  // Collectives. Every rank makes the calls of each kind in the same order.

  // Copies the root's `data` directly into the `data` of every other rank.
  Pending<Result> share(Rank root, Slice data);
  Pending<Result> barrier();
  // Completes when every rank has asked, and no message, transfer or callback is left anywhere.
  Pending<Result> quiescence();

  // Progress.

  // Runs the callbacks that are due, without blocking. Returns their number.
  std::size_t progress();
  // Runs callbacks until `condition` holds. Only callbacks may change the condition.
  void run_until(const std::function<bool()>& condition);
  void run(const Task& task);
  // Returns a file descriptor that is readable while progress() has callbacks to run.
  int descriptor();

 private:
  explicit Node(std::shared_ptr<detail::Engine> engine) : engine_(std::move(engine)) {}

  template <typename Arguments>
  static std::function<void(detail::RawCall&)> typed(std::function<void(Call<Arguments>)> run) {
    return [run = std::move(run)](detail::RawCall& raw) {
      run({raw.from, detail::decode<Arguments>(raw.arguments), std::move(raw.buffers),
           std::move(raw.memory)});
    };
  }

  detail::Engine& engine() const;
  void install(std::uint32_t id, detail::RawHandler handler);
  Calling start_call(Rank to, std::uint32_t handler, std::span<const std::byte> arguments,
                     const std::vector<ConstSlice>& buffers);
  Broadcasting start_broadcast(std::uint32_t handler, std::span<const std::byte> arguments,
                               const std::vector<ConstSlice>& buffers);

  std::shared_ptr<detail::Engine> engine_;
};

}  // namespace urnic::zerocopy
