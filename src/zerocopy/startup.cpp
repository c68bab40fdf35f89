// Creates nodes: validates the options, reads the launcher's variables, and runs the bootstrap.
#include <charconv>
#include <sstream>

#include "zerocopy/engine.hpp"

namespace urnic::zerocopy {
namespace {

using detail::Bootstrap;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <typename Number>
void require_within(const std::string& name, Number value, std::type_identity_t<Number> least,
                    std::type_identity_t<Number> most) {
  if (value >= least && value <= most) return;
  throw Error(Status::invalid, name + " is " + std::to_string(value) + ", not from " +
                                   std::to_string(least) + " to " + std::to_string(most));
}

int number_in(const char* name, int least, int most) {
  const std::string text = variable(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0') {
    throw Error(Status::invalid, std::string(name) + " is '" + text + "', not a number");
  }
  require_within(name, number, least, most);
  return number;
}

// These options of `urnic run` test what crosses the adapter, which another mode would bypass.
bool is_testing_the_network() {
  const auto is_on = [](const char* name) {
    const std::string text = variable(name);
    return std::ranges::none_of(std::array{"", "0", "false", "no", "off"}, [&](const char* off) {
      return strcasecmp(text.c_str(), off) == 0;
    });
  };
  const auto is_set = [](const char* name) { return !variable(name).empty(); };
  return is_on("URNIC_WIRE") || is_on("URNIC_STRICT") || is_set("URNIC_FAULTS") ||
         is_set("URNIC_TRACE") || is_set("URNIC_PCAP") ||
         std::atoi(variable("URNIC_ADAPTERS").c_str()) > 1;
}

int default_adapters() {
  constexpr int most = detail::max_rails;
  if (!variable("URNIC_ZEROCOPY_ADAPTERS").empty())
    return number_in("URNIC_ZEROCOPY_ADAPTERS", 1, most);
  return std::clamp(std::atoi(variable("URNIC_ADAPTERS").c_str()), 1, most);
}

Mode mode_in(const char* name) {
  const std::string text = variable(name);
  if (text.empty()) return is_testing_the_network() ? Mode::network : Mode::automatic;
  if (text == "automatic") return Mode::automatic;
  if (text == "process") return Mode::process;
  if (text == "host") return Mode::host;
  if (text == "network") return Mode::network;
  throw Error(Status::invalid,
              std::string(name) + " is '" + text + "', not automatic, process, host or network");
}

Options validated(Options options) {
  if (options.address.empty()) options.address = variable("URNIC_ZEROCOPY_ADDRESS");
  if (options.mode == Mode::automatic) options.mode = mode_in("URNIC_ZEROCOPY_MODE");
  if (options.adapters == 0) options.adapters = default_adapters();
  constexpr size_t gibibyte = 1 << 30;
  constexpr long week = 7L * 24 * 3600 * 1000;
  require_within("Options::eager_bytes", options.eager_bytes, 0, detail::max_eager_bytes);
  require_within("Options::chunk_bytes", options.chunk_bytes, 1, gibibyte);
  require_within("Options::fan_out", options.fan_out, 1, detail::max_ranks);
  require_within("Options::local_fan_out", options.local_fan_out, 1, detail::max_ranks);
  require_within("Options::window_bytes", options.window_bytes, 1, gibibyte);
  require_within("Options::queue_limit", options.queue_limit, 1, SIZE_MAX);
  require_within("Options::pool_bytes", options.pool_bytes, 0, gibibyte << 10);
  require_within("Options::spin_time", options.spin_time.count(), 0, week * 1000);
  require_within("Options::peer_timeout", options.peer_timeout.count(), 100, week);
  require_within("Options::join_timeout", options.join_timeout.count(), 1, week);
  require_within("Options::adapters", options.adapters, 1, detail::max_rails);
  require_within("Options::max_clients", options.max_clients, 1, detail::max_ranks);
  return options;
}

std::unique_ptr<Bootstrap> launcher_bootstrap(const Options& options) {
  const std::string endpoint = variable("URNIC_MEETING");
  if (!endpoint.empty()) {
    const int size = number_in("URNIC_SIZE", 1, detail::max_ranks);
    const int rank = number_in("URNIC_RANK", 0, size - 1);
    const detail::Time deadline = Clock::now() + options.join_timeout;
    return rank == 0 ? detail::bootstrap_server(endpoint, size, deadline)
                     : detail::bootstrap_client(endpoint, rank, deadline);
  }
  if (!variable("PMIX_RANK").empty()) return detail::pmix_bootstrap(options.join_timeout);
  // Without PMIx, each of srun's tasks would form a job of its own.
  if (const std::string tasks = variable("SLURM_STEP_NUM_TASKS"); !tasks.empty() && tasks != "1") {
    throw Error(Status::unreachable, "srun started this program without PMIx; give it --mpi=pmix");
  }
  return std::make_unique<Bootstrap>();
}

detail::Adapters open_adapters(const Bootstrap& bootstrap, const Options& options) {
  if (options.address.empty()) {
    // Rails pair up by their order, which a hint would change.
    const auto hint = options.adapters == 1 ? bootstrap.local_address() : std::nullopt;
    return {detail::adapter_addresses(hint), 1, static_cast<size_t>(options.adapters)};
  }
  std::vector<detail::Address> addresses;
  std::istringstream list(options.address);
  for (std::string host; std::getline(list >> std::ws, host, ',');) {
    addresses.push_back(detail::Address::of_host(host.substr(0, host.find_last_not_of(" \t") + 1)));
  }
  require_within("the number of addresses", addresses.size(), 1, detail::max_rails);
  return {addresses, addresses.size(), addresses.size()};
}

std::vector<detail::Membership> enrol(Bootstrap& bootstrap, int workers, const Options& options) {
  std::vector<detail::Membership> members;
  std::vector<detail::RankInfo> ranks;
  for (int worker = 0; worker < workers; ++worker) {
    detail::Membership& member =
        members.emplace_back(detail::Membership{open_adapters(bootstrap, options)});
    member.own = member.adapters.info();
    detail::add_identity(member.own);
    member.own.window_bytes = options.window_bytes;
    ranks.push_back(member.own);
  }
  detail::Job job = bootstrap.exchange(ranks);
  for (detail::Membership& member : members) {
    member.job = job;
    ++job.self;
  }
  return members;
}

std::shared_ptr<detail::Engine> start(detail::Membership& member, const Options& options) {
  return std::make_shared<detail::Engine>(options, std::move(member));
}

// A client has joined only when its server has accepted the connection.
void await_server(Node& client, std::string_view address, detail::Time deadline) {
  const Status status = client.reach(0).until(deadline).wait().status;
  const std::string reason = client.failure(0);
  if (status == Status::ok || status == Status::unreachable) return;
  client.disconnect(0);
  const std::string server = "the server at " + std::string(address);
  if (status == Status::timed_out) throw Error(status, server + " did not accept in time");
  throw Error(Status::refused, "cannot join " + server + ": " + reason);
}

}  // namespace

Node Node::join(const Options& options) { return std::move(join_workers(1, options).front()); }

std::vector<Node> Node::join_workers(int workers, const Options& options) {
  require_within("the number of workers", workers, 1, detail::max_workers);
  const Options chosen = validated(options);
  std::vector<Node> nodes;
  for (detail::Membership& member : enrol(*launcher_bootstrap(chosen), workers, chosen)) {
    nodes.push_back(Node(start(member, chosen)));
  }
  return nodes;
}

Node Node::listen(std::string_view address, int size, const Options& options) {
  require_within("the size of the job", size, 1, detail::max_ranks);
  const Options chosen = validated(options);
  const detail::Time deadline = Clock::now() + chosen.join_timeout;
  return Node(
      start(enrol(*detail::bootstrap_server(address, size, deadline), 1, chosen).front(), chosen));
}

Node Node::listen(std::string_view address, const Options& options) {
  const Options chosen = validated(options);
  auto admissions = std::make_unique<detail::Admissions>(address, chosen.join_timeout);
  detail::Membership member = std::move(enrol(*admissions, 1, chosen).front());
  member.admissions = std::move(admissions);
  return Node(start(member, chosen));
}

Node Node::connect(std::string_view address, const Options& options) {
  const Options chosen = validated(options);
  const detail::Time deadline = Clock::now() + chosen.join_timeout;
  Node node(start(enrol(*detail::bootstrap_client(address, any_rank, deadline), 1, chosen).front(),
                  chosen));
  if (node.engine().job.is_open) await_server(node, address, deadline);
  return node;
}

}  // namespace urnic::zerocopy
