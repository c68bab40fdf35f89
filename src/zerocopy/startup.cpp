// Creates nodes: validates the options, reads the launcher's variables, and runs the bootstrap.
#include <charconv>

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

Mode mode_in(const char* name) {
  const std::string text = variable(name);
  if (text.empty() || text == "automatic") return Mode::automatic;
  if (text == "process") return Mode::process;
  if (text == "host") return Mode::host;
  if (text == "network") return Mode::network;
  throw Error(Status::invalid,
              std::string(name) + " is '" + text + "', not automatic, process, host or network");
}

Options validated(Options options) {
  if (options.address.empty()) options.address = variable("URNIC_ZEROCOPY_ADDRESS");
  if (options.mode == Mode::automatic) options.mode = mode_in("URNIC_ZEROCOPY_MODE");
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

std::vector<std::shared_ptr<detail::Engine>> start(Bootstrap& bootstrap, int workers,
                                                   const Options& options) {
  const std::vector<detail::Address> addresses =
      !options.address.empty() ? std::vector{detail::Address::of_host(options.address)}
                               : detail::adapter_addresses(bootstrap.local_address());
  std::vector<std::unique_ptr<detail::Device>> devices;
  std::vector<detail::RankInfo> ranks;
  for (int worker = 0; worker < workers; ++worker) {
    devices.push_back(std::make_unique<detail::Device>(addresses));
    detail::RankInfo& info = ranks.emplace_back(devices.back()->info());
    detail::add_identity(info);
    info.window_bytes = options.window_bytes;
  }

  detail::Job job = bootstrap.exchange(ranks);
  std::vector<std::shared_ptr<detail::Engine>> engines;
  for (std::unique_ptr<detail::Device>& device : devices) {
    engines.push_back(std::make_shared<detail::Engine>(options, std::move(device), job));
    ++job.self;
  }
  return engines;
}

}  // namespace

Node Node::join(const Options& options) { return std::move(join_workers(1, options).front()); }

std::vector<Node> Node::join_workers(int workers, const Options& options) {
  require_within("the number of workers", workers, 1, detail::max_workers);
  const Options chosen = validated(options);
  std::vector<Node> nodes;
  for (auto& engine : start(*launcher_bootstrap(chosen), workers, chosen)) {
    nodes.push_back(Node(std::move(engine)));
  }
  return nodes;
}

Node Node::listen(std::string_view address, int size, const Options& options) {
  require_within("the size of the job", size, 1, detail::max_ranks);
  const Options chosen = validated(options);
  const detail::Time deadline = Clock::now() + chosen.join_timeout;
  return Node(start(*detail::bootstrap_server(address, size, deadline), 1, chosen).front());
}

Node Node::connect(std::string_view address, const Options& options) {
  const Options chosen = validated(options);
  const detail::Time deadline = Clock::now() + chosen.join_timeout;
  return Node(start(*detail::bootstrap_client(address, any_rank, deadline), 1, chosen).front());
}

}  // namespace urnic::zerocopy
