// One rank of a job: how it starts, and everything that it can do.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "urnic/zerocopy/call.hpp"
#include "urnic/zerocopy/memory.hpp"
#include "urnic/zerocopy/options.hpp"
#include "urnic/zerocopy/pending.hpp"
#include "urnic/zerocopy/reduction.hpp"
#include "urnic/zerocopy/strided.hpp"
#include "urnic/zerocopy/task.hpp"

namespace urnic::zerocopy {

// Selects the messages whose tag equals `tag` in the bits of `mask`. So `{}` selects only tag 0.
struct Match {
  Rank from = any_rank;
  Tag tag = 0;
  Tag mask = ~Tag{0};
};

// Selects the messages of `from`, whatever their tags.
constexpr Match any_tag(Rank from = any_rank) { return {from, 0, 0}; }

// Allows one get or put, which completes `used`.
struct [[nodiscard]] Loan {
  RemoteSlice remote;
  Pending<Transferred> used;
};

// The pieces of a batch.
struct Get {
  RemoteSlice source;
  Slice destination;
};
struct Put {
  RemoteSlice destination;
  ConstSlice source;
};

struct PeerEvent {
  enum class Kind : std::uint8_t {
    joined,  // A client has joined this server.
    left,    // The peer closed its node.
    failed,  // It died, fell silent or was disconnected.
  };

  Kind kind;
  Rank peer;
  std::string reason;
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
  // Starts a server, and returns at once. It is rank 0, and its clients come and go at any time.
  static Node listen(std::string_view address, const Options& options = {});
  // Joins a job or a server, within Options::join_timeout. A server never gives a rank twice.
  static Node connect(std::string_view address, const Options& options = {});

  Node(Node&&) noexcept = default;
  Node& operator=(Node&& other) noexcept;
  ~Node();

  // Leaves the job. What was sent still arrives, and what is pending completes as closed.
  void close();

  Rank rank() const;
  // A server counts itself and its present clients. A client counts itself and its server.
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
  // Sets the one callback for peers that join, leave or fail. Set it before the first wait.
  void on_peer(std::function<void(const PeerEvent&)> callback);
  // Ends the connection at once, if it has not ended, and drops the peer's unreceived messages.
  void disconnect(Rank peer);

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
  // The two sides have the same number of bytes, and may have different strides.
  Pending<Transferred> get(const RemoteStridedSlice& source, const StridedSlice& destination);
  Pending<Transferred> put(const RemoteStridedSlice& destination, const ConstStridedSlice& source);
  // The remote slices have one owner. If every piece arrives, the owner then gets a message with
  // the tag `notice`, which holds the number of bytes as a std::uint64_t.
  Pending<Transferred> get_batch(const std::vector<Get>& pieces, std::optional<Tag> notice = {});
  Pending<Transferred> put_batch(const std::vector<Put>& pieces, std::optional<Tag> notice = {});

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
  // `receive({}, buffer)` takes only tag 0, and `receive(any_tag(), buffer)` takes any message.
  Pending<Received> receive(Match match, Slice destination);
  // These copy the blocks through the library's memory. The other end need not be strided.
  Pending<Sent> send(Rank to, Tag tag, const ConstStridedSlice& source);
  Pending<Received> receive(Match match, const StridedSlice& destination);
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

  // These three count as one kind, and run one after another.

  // Replaces each value by its reduction over all ranks. Every rank gets the same bits.
  Pending<Result> all_reduce(Slice values, NumberType type, Reduction reduction = Reduction::sum);
  template <detail::NonDangling Range>
  requires Number<detail::ItemOf<Range>> Pending<Result> all_reduce(
      Range&& values, Reduction reduction = Reduction::sum) {
    return all_reduce(Slice(values), number_type<detail::ItemOf<Range>>, reduction);
  }
  // `all` has one block for each rank, and gets that rank's `own` there.
  Pending<Result> all_gather(ConstSlice own, Slice all);
  // Both have one block for each rank. Block j of rank i's `source` becomes block i at rank j.
  Pending<Result> all_to_all(ConstSlice source, Slice destination);

  // Progress.

  // Runs the callbacks that are due, without blocking. Returns their number.
  std::size_t progress();
  // Like progress, but first waits up to `time` for a completion, or until `wake` is called.
  std::size_t progress_for(Clock::duration time);
  // Ends the present or the next progress_for. Any thread may call it at any time.
  void wake();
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
