// Uses every public name of the zero-copy library, and checks what each call gives.
//
// This file is frozen at release a089289. It stands for a program that a user wrote then, so if it
// stops compiling or passing, mend the library. Names that came later belong in other tests.
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <set>
#include <thread>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;
using namespace std::chrono_literals;
using zc::Status;

namespace {

using Words = std::vector<uint64_t>;
using Body = std::function<void(zc::Node&)>;

constexpr size_t many_words = 10'000;  // Above the eager limit.
constexpr size_t many_bytes = many_words * sizeof(uint64_t);

std::atomic<int> checks = 0;
std::atomic<int> failures = 0;

void record(bool holds, const char* text, int line) {
  ++checks;
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "line %d: %s does not hold\n", line, text);
}

#define CHECK(...) record(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

Status status_thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const zc::Error& error) {
    return error.status();
  }
  return Status::ok;
}

Words words_from(uint64_t first) {
  Words words(many_words);
  std::iota(words.begin(), words.end(), first);
  return words;
}

// An Error that leaves `body` ends the program, which fails the test.
void on_two_ranks(const zc::Options& options, const Body& body) {
  std::vector<zc::Node> nodes = zc::Node::join_workers(2, options);
  std::vector<std::jthread> threads;
  threads.reserve(nodes.size());
  for (zc::Node& node : nodes) {
    threads.emplace_back([&] {
      body(node);
      node.quiescence().value();
      node.close();
    });
  }
}

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

std::string free_loopback_endpoint() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0);
  CHECK(getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  close(probe);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

template <typename Type>
constexpr bool is_move_only = std::movable<Type> && !std::copy_constructible<Type>;

// Programs store and send enumerators as numbers.
template <typename Enum, size_t count>
constexpr bool counts_from_zero(const std::array<Enum, count>& enumerators) {
  for (size_t index = 0; index < count; ++index) {
    if (static_cast<size_t>(enumerators[index]) != index) return false;
  }
  return sizeof(Enum) == 1;
}

constexpr std::array all_statuses{Status::ok,           Status::cancelled, Status::timed_out,
                                  Status::peer_failed,  Status::too_small, Status::refused,
                                  Status::no_handler,   Status::stale,     Status::denied,
                                  Status::unregistered, Status::no_memory, Status::unreachable,
                                  Status::overloaded,   Status::invalid,   Status::closed};

static_assert(counts_from_zero(all_statuses));
static_assert(counts_from_zero(std::array{zc::Mode::automatic, zc::Mode::process, zc::Mode::host,
                                          zc::Mode::network}));
static_assert(counts_from_zero(std::array{zc::Registration::now, zc::Registration::on_demand,
                                          zc::Registration::never}));
static_assert(counts_from_zero(std::array{zc::Retention::keep, zc::Retention::release,
                                          zc::Retention::cache}));
static_assert(std::is_same_v<zc::Rank, int> && zc::any_rank == -1);
static_assert(std::is_same_v<zc::Tag, uint64_t>);
static_assert(std::is_same_v<zc::Clock, std::chrono::steady_clock>);
static_assert(zc::max_argument_bytes == 4096 && zc::max_buffers == 16384);
static_assert(std::is_same_v<zc::Slice, zc::BasicSlice<std::byte>>);
static_assert(std::is_same_v<zc::ConstSlice, zc::BasicSlice<const std::byte>>);
static_assert(std::is_same_v<zc::Region, zc::BasicRegion<std::byte>>);
static_assert(std::is_same_v<zc::ConstRegion, zc::BasicRegion<const std::byte>>);
static_assert(std::is_same_v<zc::Handler<>, zc::Handler<zc::NoArguments>>);
static_assert(std::is_same_v<zc::Call<>, zc::Call<zc::NoArguments>>);
static_assert(std::is_same_v<zc::Offer<>, zc::Offer<zc::NoArguments>>);
static_assert(
    std::is_same_v<std::coroutine_traits<zc::Task>::promise_type, zc::Task::promise_type>);
static_assert(sizeof(zc::RemoteSlice) == 32 && std::is_trivially_copyable_v<zc::RemoteSlice>);
static_assert(is_move_only<zc::Node> && is_move_only<zc::Task> && is_move_only<zc::Offer<>>);
static_assert(is_move_only<zc::Region> && is_move_only<zc::ConstRegion>);
static_assert(std::is_base_of_v<std::runtime_error, zc::Error>);

void check_results_and_errors() {
  std::set<std::string_view> texts;
  for (const Status status : all_statuses) texts.insert(zc::describe(status));
  CHECK(texts.size() == all_statuses.size() && zc::describe(Status::ok) == "ok");

  const zc::Error error(Status::stale, "why");
  CHECK(error.status() == Status::stale && std::string(error.what()) == "why");

  const zc::Result success;
  CHECK(success && success.status == Status::ok && success.bytes == 0);
  CHECK(success.peer == zc::any_rank);
  CHECK(!zc::Result{.status = Status::denied, .bytes = 0, .peer = 1});
}

void check_defaults() {
  const zc::Options options;
  CHECK(options.address.empty() && options.mode == zc::Mode::automatic);
  CHECK(options.eager_bytes == 8192 && options.chunk_bytes == 1 << 20);
  CHECK(options.fan_out == 2 && options.local_fan_out == 8);
  CHECK(options.window_bytes == 256 << 10 && options.queue_limit == 65536);
  CHECK(options.library_bytes == 256 << 20 && options.pool_bytes == 1 << 20);
  CHECK(options.cache_entries == 64 && options.cache_bytes == 1 << 30);
  CHECK(options.spin_time == 1ms && options.peer_timeout == 10s && options.join_timeout == 60s);

  const zc::RegionOptions region;
  CHECK(region.registration == zc::Registration::now && region.retention == zc::Retention::keep);
  const zc::Match match;
  CHECK(match.from == zc::any_rank && match.tag == 0 && match.mask == UINT64_MAX);
}

void check_options_and_closing() {
  // A designated initialiser also pins the order of the fields.
  zc::Node first = zc::Node::join({.address = "127.0.0.1",
                                   .mode = zc::Mode::network,
                                   .eager_bytes = 100,
                                   .chunk_bytes = 4096,
                                   .fan_out = 3,
                                   .local_fan_out = 4,
                                   .window_bytes = 5000,
                                   .queue_limit = 6,
                                   .library_bytes = 7000,
                                   .pool_bytes = 128,
                                   .cache_entries = 1,
                                   .cache_bytes = 9000,
                                   .spin_time = 10us,
                                   .peer_timeout = 11s,
                                   .join_timeout = 12s});
  zc::Node node = std::move(first);
  CHECK(node.rank() == 0 && node.size() == 1);
  CHECK(node.options().eager_bytes == 100 && node.options().join_timeout == 12s);
  CHECK(node.reach(0).value().mode == zc::Mode::network);
  CHECK(status_thrown_by([&] { node.allocate(129); }) == Status::no_memory);
  CHECK(status_thrown_by([&] { node.reach(1); }) == Status::invalid);

  node = zc::Node::join();
  CHECK(node.options().eager_bytes == 8192);
  const zc::Pending<zc::Received> receive = node.receive({}, {});
  node.close();
  CHECK(receive.done() && receive.wait().status == Status::closed);
  CHECK(status_thrown_by([&] { node.barrier(); }) == Status::closed);
}

void check_slices() {
  Words words = words_from(0);
  const zc::Slice slice = words;
  CHECK(slice.size() == many_bytes && slice.bytes().size() == many_bytes);
  slice.slice(8, 16).as<uint64_t>()[1] = 77;
  CHECK(words[2] == 77);

  const zc::ConstSlice converted = slice;
  const zc::ConstSlice of_constant = std::as_const(words);
  CHECK(converted.bytes().data() == of_constant.bytes().data());
  CHECK(of_constant.slice(16, 8).as<uint64_t>()[0] == 77 && of_constant.size() == many_bytes);
  CHECK(zc::Slice(std::span(words).first(2)).size() == 16);
  CHECK(zc::Slice().size() == 0 && zc::ConstSlice().size() == 0);

  const zc::Slice of_value = zc::bytes_of(words[3]);
  const zc::ConstSlice of_constant_value = zc::bytes_of(std::as_const(words[3]));
  CHECK(of_value.as<uint64_t>().data() == &words[3] && of_constant_value.size() == 8);
  CHECK(status_thrown_by([&] { slice.slice(1, many_bytes); }) == Status::invalid);
  CHECK(status_thrown_by([&] { slice.slice(0, 7).as<uint64_t>(); }) == Status::invalid);
}

void check_regions() {
  zc::Node node = zc::Node::join();
  Words words = words_from(0);
  zc::Region region;
  CHECK(region.size() == 0 && !region.is_registered());
  region = node.region(words);
  CHECK(region.is_registered() && region.size() == many_bytes && node.usage().registrations == 1);
  CHECK(region.as<uint64_t>()[5] == 5 && region.slice(8, 8).as<uint64_t>()[0] == 1);
  const zc::Slice writable = region;
  const zc::ConstSlice readable = region;
  CHECK(writable.bytes().data() == region.bytes().data() && readable.size() == many_bytes);

  const zc::RemoteSlice remote = region.remote();
  CHECK(remote.owner() == 0 && remote.size() == many_bytes && remote.slice(8, 16).size() == 16);
  CHECK(remote == region.remote() && remote != remote.slice(8, 16));
  CHECK(zc::RemoteSlice().owner() == zc::any_rank);
  region = {};
  CHECK(node.get(remote, words).wait().status == Status::stale);

  zc::ConstRegion constant;
  constant = node.const_region(words);
  const zc::ConstSlice view = constant;
  CHECK(constant.is_registered() && constant.size() == view.size());
  CHECK(constant.bytes().size() == many_bytes && constant.as<uint64_t>()[5] == 5);
  CHECK(node.put(constant.remote(), constant.slice(0, 8)).wait().status == Status::denied);
  constant = node.const_region(words, {zc::Registration::on_demand, zc::Retention::release});
  CHECK(!constant.is_registered());

  node.region(words, {.registration = zc::Registration::now, .retention = zc::Retention::cache});
  CHECK(node.usage().cached_registrations == 1);
  node.invalidate(words);
  const zc::Usage usage = node.usage();
  CHECK(usage.registrations == 0 && usage.cached_registrations == 0 && usage.connections > 0);
  CHECK(usage.window_bytes == 0 && usage.library_bytes == 0);

  const zc::Region pooled = node.allocate(100);
  CHECK(pooled.size() == 100 && reinterpret_cast<uintptr_t>(pooled.bytes().data()) % 64 == 0);

  const zc::Region never = node.region(words, {zc::Registration::never});
  node.force(0, zc::Mode::network);
  CHECK(node.send(0, 0, never).wait().status == Status::unregistered);
}

zc::Task send_to_self(zc::Node& node, int number, int& received) {
  const zc::Sent sent = co_await node.send(0, 0, zc::bytes_of(number));
  const zc::Received got = co_await node.receive({}, zc::bytes_of(received));
  CHECK(sent.bytes == sizeof number && got.bytes == sizeof number);
}

zc::Task send_twice_and_throw(zc::Node& node, int& received) {
  co_await send_to_self(node, 1, received);
  co_await send_to_self(node, received + 1, received);
  throw zc::Error(Status::refused, "from a task");
}

void check_completion() {
  zc::Node node = zc::Node::join();
  pollfd ready{node.descriptor(), POLLIN, 0};
  int callbacks = 0;
  const zc::Pending<zc::Result> flush = node.flush().then([&](const zc::Result&) { ++callbacks; });
  CHECK(!flush.done() && !flush.await_ready() && poll(&ready, 1, 0) == 1);
  CHECK(node.progress() == 1 && callbacks == 1 && poll(&ready, 1, 0) == 0);
  CHECK(flush.done() && flush.await_resume() && flush.value());

  const zc::Pending<zc::Received> probe = node.probe({});
  probe.cancel();
  CHECK(status_thrown_by([&] { probe.value(); }) == Status::cancelled);
  CHECK(node.probe({}).within(1ms).wait().status == Status::timed_out);
  CHECK(node.probe({}).until(zc::Clock::now() + 1ms).wait().status == Status::timed_out);

  int received = 0;
  const zc::Task task = send_twice_and_throw(node, received);
  CHECK(!task.done() && !task.await_ready());
  CHECK(status_thrown_by([&] { node.run(task); }) == Status::refused);
  CHECK(task.done() && received == 2);
  CHECK(status_thrown_by([&] { task.await_resume(); }) == Status::refused);
}

void check_overload() {
  zc::Node node = zc::Node::join({.window_bytes = 1, .queue_limit = 1});
  node.send(0, 0, {}).value();
  const zc::Pending<zc::Sent> queued = node.send(0, 0, {});
  CHECK(node.send(0, 0, {}).wait().status == Status::overloaded && !queued.done());
}

void check_tagged_messages(zc::Node& node) {
  const Words sent = words_from(7);
  if (node.rank() == 0) {
    const zc::Sent result = node.send(1, 0x21, sent).value();
    CHECK(result.bytes == many_bytes && result.peer == 1);
    CHECK(node.send(1, 0x22, sent).wait().status == Status::too_small);
    return;
  }
  Words words(many_words);
  const zc::Received probed = node.probe({.from = 0, .tag = 0x20, .mask = 0xf0}).value();
  CHECK(probed.tag == 0x21 && probed.size == many_bytes && probed.peer == 0);
  CHECK(node.receive({zc::any_rank, 0x21}, words).value().bytes == many_bytes && words == sent);
  CHECK(node.receive({0, 0x22}, zc::bytes_of(words[0])).wait().status == Status::too_small);
}

void check_loans(zc::Node& node) {
  Words source = words_from(node.rank() + 1);
  Words destination(many_words);
  std::array<zc::RemoteSlice, 2> remotes;
  if (node.rank() == 0) {
    const zc::Loan to_get = node.lend_source(source);
    const zc::Loan to_put = node.lend_destination(destination, 1);
    remotes = {to_get.remote, to_put.remote};
    node.send(1, 0, remotes).value();
    CHECK(to_get.used.value().peer == 1 && to_put.used.value().bytes == many_bytes);
    CHECK(destination == words_from(2));
    return;
  }
  node.receive({}, remotes).value();
  // Memory outside a region is not registered, so over the network its owner moves the bytes.
  const zc::Transferred got = node.get(remotes[0], destination).value();
  CHECK(got.mode == node.options().mode && got.reversed == (got.mode == zc::Mode::network));
  CHECK(node.put(remotes[1], source).value().bytes == many_bytes && destination == words_from(1));
  CHECK(node.get(remotes[0], destination).wait().status == Status::stale);

  for (const zc::Loan& unused : {node.lend_source(source, 0), node.lend_destination(destination)}) {
    unused.used.cancel();
    CHECK(unused.used.wait().status == Status::cancelled);
  }
}

void check_atomics(zc::Node& node) {
  uint64_t word = 5;
  const zc::Region region = node.region(zc::bytes_of(word));
  zc::RemoteSlice remote = region.remote();
  const zc::Result shared = node.share(0, zc::bytes_of(remote)).value();
  CHECK(shared.bytes == sizeof remote && remote.owner() == 0);
  if (node.rank() == 1) {
    const zc::Pending<zc::Fetched> added = node.fetch_add(remote, 2);
    node.fence(0);
    const zc::Pending<zc::Fetched> exchanged = node.exchange(remote, 10);
    CHECK(node.flush(0).wait() && added.done() && exchanged.done());
    CHECK(added.value().previous == 5 && exchanged.value().previous == 7);
    CHECK(node.compare_exchange(remote, 9, 20).value().previous == 10);
    CHECK(node.compare_exchange(remote, 10, 30).value().previous == 10);
  }
  CHECK(node.barrier().wait());
  CHECK(word == (node.rank() == 0 ? 30 : 5));
}

struct Series {
  uint64_t first;
};
constexpr zc::Handler<Series> into_library{1};
constexpr zc::Handler<Series> into_posted{.id = 2};
constexpr zc::Handler<> without_arguments{3};

void make_calls(zc::Node& node) {
  const Words words = words_from(4);
  const zc::Calling calling = node.call(1, into_library, {4}, {words});
  CHECK(calling.buffers.at(0).value().bytes == many_bytes && calling.landed.value().peer == 1);
  CHECK(node.call(1, into_posted, {4}, {words}).landed.wait());
  CHECK(node.call(1, into_posted, {0}).landed.wait().status == Status::refused);
  CHECK(node.call(1, without_arguments).landed.wait());
  CHECK(node.call(1, zc::Handler<>{into_posted.id + 9}).landed.wait().status == Status::no_handler);

  const zc::Broadcasting broadcasting = node.broadcast(into_library, {4}, {words});
  CHECK(broadcasting.source_free.wait() && broadcasting.everyone.value().bytes == many_bytes);
  CHECK(node.broadcast(without_arguments).everyone.wait());
}

void check_calls(zc::Node& node) {
  if (node.rank() == 0) return make_calls(node);
  Words posted(many_words);
  std::optional<zc::Pending<zc::Result>> posting;
  std::vector<zc::Call<Series>> calls;
  int plain_calls = 0;
  const auto keep = [&](zc::Call<Series> call) { calls.push_back(std::move(call)); };
  const auto decide = [&](zc::Offer<Series> offer) {
    if (offer.arguments.first == 0) return offer.refuse();
    CHECK(offer.from == 0 && offer.sizes == std::vector{many_bytes});
    posting = offer.post({posted});
  };
  node.handle(into_library, keep);
  node.handle(into_posted, decide, keep);
  node.handle(without_arguments, [&](const zc::Call<>&) { ++plain_calls; });
  node.run_until([&] { return plain_calls == 2; });

  CHECK(calls.size() == 3 && posting && posting->value().bytes == many_bytes);
  for (const zc::Call<Series>& call : calls) {
    const std::span<uint64_t> words = call.buffers.at(0).as<uint64_t>();
    CHECK(call.from == 0 && std::ranges::equal(words, words_from(call.arguments.first)));
    CHECK((call.memory == nullptr) == (words.data() == posted.data()));
  }
}

void check_two_ranks_in(zc::Mode mode) {
  on_two_ranks({.mode = mode}, [mode](zc::Node& node) {
    const zc::Reached reached = node.reach(1 - node.rank()).value();
    CHECK(node.size() == 2 && reached.mode == mode && node.failure(reached.peer).empty());
    check_tagged_messages(node);
    check_loans(node);
    check_atomics(node);
    CHECK(node.quiescence().wait());
  });
  on_two_ranks({.mode = mode}, check_calls);
}

// Rank 1 sends one message and leaves, and rank 0 sees both.
void check_job_of_two(const std::function<zc::Node()>& start_first,
                      const std::function<zc::Node()>& start_second) {
  const std::jthread second([&] {
    zc::Node node = start_second();
    CHECK(node.rank() == 1 && node.size() == 2 && node.send(0, 1, {}).wait());
  });
  zc::Node node = start_first();
  CHECK(node.rank() == 0 && node.size() == 2 && node.receive({1, 1}, {}).wait());
  CHECK(node.receive({1, 2}, {}).wait().status == Status::peer_failed);
  CHECK(!node.failure(1).empty());
}

void check_listen_and_connect() {
  const std::string endpoint = free_loopback_endpoint();
  check_job_of_two([&] { return zc::Node::listen(endpoint, 2); },
                   [&] { return zc::Node::connect(endpoint); });
  const zc::Options impatient{.join_timeout = 10ms};
  CHECK(status_thrown_by([&] { zc::Node::listen(endpoint, 2, impatient); }) == Status::timed_out);
  CHECK(status_thrown_by([&] { zc::Node::connect(endpoint, impatient); }) == Status::timed_out);
}

void check_mode_variable() {
  for (const auto& [text, mode] : {std::pair{"automatic", zc::Mode::automatic},
                                   {"process", zc::Mode::process},
                                   {"host", zc::Mode::host},
                                   {"network", zc::Mode::network}}) {
    const ScopedVariable variable("URNIC_ZEROCOPY_MODE", text);
    CHECK(zc::Node::join().options().mode == mode);
  }
  const ScopedVariable variable("URNIC_ZEROCOPY_MODE", "network");
  CHECK(zc::Node::join_workers(1).at(0).reach(0).value().mode == zc::Mode::network);
  CHECK(zc::Node::join({.mode = zc::Mode::host}).options().mode == zc::Mode::host);
}

void check_address_variable() {
  const ScopedVariable variable("URNIC_ZEROCOPY_ADDRESS", "127.0.0.1");
  CHECK(zc::Node::join().options().address == "127.0.0.1");
  CHECK(zc::Node::join({.address = "localhost"}).options().address == "localhost");
}

void check_launcher_variables() {
  const auto join = [] { return zc::Node::join(); };
  {
    const ScopedVariable tasks("SLURM_STEP_NUM_TASKS", "2");
    CHECK(status_thrown_by(join) == Status::unreachable);
  }
  for (const std::string& endpoint :
       {"@urnic-release-" + std::to_string(getpid()), free_loopback_endpoint()}) {
    const ScopedVariable meeting("URNIC_MEETING", endpoint);
    const ScopedVariable size("URNIC_SIZE", "2");
    {
      const ScopedVariable rank("URNIC_RANK", "0");
      check_job_of_two(join, [&] { return zc::Node::connect(endpoint); });
    }
    const ScopedVariable rank("URNIC_RANK", "1");
    check_job_of_two([&] { return zc::Node::listen(endpoint, 2); }, join);
  }
}

}  // namespace

int main() {
  check_results_and_errors();
  check_defaults();
  check_options_and_closing();
  check_slices();
  check_regions();
  check_completion();
  check_overload();
  for (const zc::Mode mode : {zc::Mode::process, zc::Mode::host, zc::Mode::network}) {
    check_two_ranks_in(mode);
  }
  check_listen_and_connect();
  check_mode_variable();
  check_address_variable();
  check_launcher_variables();
  std::printf("%d of %d checks failed\n", failures.load(), checks.load());
  return failures == 0 ? 0 : 1;
}
