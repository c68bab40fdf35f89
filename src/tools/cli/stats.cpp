#include "tools/cli/stats.hpp"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "adapter/core/transitions.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "base/local_socket.hpp"
#include "fabric/client.hpp"
#include "fabric/fabric.hpp"
#include "fabric/shared_state.hpp"

namespace urnic::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int json_version = 1;
constexpr size_t max_table_rows = 40;

void add_totals(const core::Totals& totals, Json& to) {
  for (size_t index = 0; index < totals.size(); ++index) {
    const auto [group, name] = core::counter_names[index];
    to[std::string(group)][std::string(name)] = totals[index];
  }
}

Json describe_qp(Qpn number, const core::QpStatus& status) {
  const bool has_peer =
      status.service != Service::ud && status.state >= IBV_QPS_RTR && status.peer != Qpn{};
  Json qp{{"qp", raw(number)},
          {"type", explain::name_of(status.service)},
          {"state", core::name_of(static_cast<ibv_qp_state>(status.state))},
          {"peer_qp", has_peer ? Json(raw(status.peer)) : Json()},
          {"peer_address", has_peer ? Json(status.peer_address.text()) : Json()},
          {"path", std::array{Json(), Json("wire"), Json("direct")}[raw(status.route) % 3]},
          {"sends_queued", status.sends_queued},
          {"send_depth", status.send_depth},
          {"receives_queued", status.receives_queued},
          {"receive_depth", status.receive_depth}};
#define URNIC_FIELD(name, first, second) qp[#name] = status.name;
  URNIC_QP_COUNTS(URNIC_FIELD)
#undef URNIC_FIELD
  return qp;
}

Json describe_member(Slot slot, const fabric::SharedStateView& state) {
  Json member{
      {"pid", state->pid},
      {"name", std::string(state->name.data(), strnlen(state->name.data(), state->name.size()))},
      {"qps", Json::array()},
      {"regions", Json::array()}};
  for (uint32_t index = 0; index < qpns_per_slot; ++index) {
    if (!state->statistics.live_qps[index]) continue;
    member["qps"].push_back(
        describe_qp(qpn_at(slot, static_cast<uint16_t>(index)), state->statistics.qps[index]));
  }
  core::KeyView(state->keys.data()).for_each_region([&](const core::KeyEntry& region) {
    member["regions"].push_back({{"lkey", raw(region.lkey())},
                                 {"rkey", raw(region.name)},
                                 {"address", region.grant.start},
                                 {"length", region.grant.length},
                                 {"access", region.grant.access}});
  });
  core::Totals totals{};
  state->statistics.add_to(totals);
  add_totals(totals, member);
  return member;
}

// Each process's shared state is read without its help, so a stopped process is shown too.
Json gather(const base::Settings& settings) {
  const fabric::Reply counts = count_traffic(settings, 0);
  Json stats{{"version", json_version},
             {"fabric", settings.fabric},
             {"processes", counts.processes},
             {"listeners", counts.listeners}};
  add_totals(counts.totals, stats);
  Json& members = stats["members"] = Json::array();
  const base::Descriptor daemon = base::connect_locally(fabric::Fabric(settings).daemon_socket());
  for (unsigned number = 1; daemon && number <= last_slot && members.size() < counts.processes;
       ++number) {
    const Slot slot{static_cast<uint8_t>(number)};
    const auto answer = fabric::call(daemon, {fabric::Command::look_up, slot});
    if (!answer || answer->descriptors.empty()) continue;
    members.push_back(describe_member(slot, fabric::SharedStateView(answer->descriptors.front())));
  }
  return stats;
}

uint64_t number(const Json& object, const char* key) { return object[key].get<uint64_t>(); }
std::string word(const Json& object, const char* key) {
  return object[key].is_null() ? "-" : object[key].get<std::string>();
}

// Prints the counters that are not zero.
void print_counts(const Json& object, std::string_view indent,
                  std::initializer_list<const char*> groups) {
  for (const char* group : groups) {
    for (const auto& [name, count] : object[group].items()) {
      if (count != 0)
        std::cout << base::format("{}{:<8}{:<20}{:>16}\n", indent, group, name,
                                  count.get<uint64_t>());
    }
  }
}

void print_rows(const Json& list, std::string_view heading, std::string (*row_of)(const Json&)) {
  if (list.empty()) return;
  std::cout << "  " << heading << '\n';
  for (size_t index = 0; index < std::min(list.size(), max_table_rows); ++index) {
    std::cout << "  " << row_of(list[index]) << '\n';
  }
  if (list.size() > max_table_rows) {
    std::cout << base::format("  and {} more, which --json lists\n", list.size() - max_table_rows);
  }
}

constexpr const char* qp_layout =
    "{:<9}{:<5}{:<6}{:<25} {:<7}{:>11}{:>12}{:>14}{:>8}{:>6}{:>6}{:>9}";
constexpr const char* region_layout = "{:<12}{:<12}{:<16}{:>14}  {}";

std::string qp_row(const Json& qp) {
  const auto pair = [&](const char* first, const char* second) {
    return base::format("{}/{}", number(qp, first), number(qp, second));
  };
  const std::string peer =
      qp["peer_qp"].is_null()
          ? "-"
          : base::format("{:#x} at {}", number(qp, "peer_qp"), word(qp, "peer_address"));
  return base::format(qp_layout, base::format("{:#x}", number(qp, "qp")), word(qp, "type"),
                      word(qp, "state"), peer, word(qp, "path"), pair("sends_queued", "send_depth"),
                      pair("receives_queued", "receive_depth"), number(qp, "bytes"),
                      number(qp, "retransmits"), number(qp, "naks"), number(qp, "rnrs"),
                      pair("cnps_received", "cnps_sent"));
}

std::string region_row(const Json& region) {
  const auto hex = [&](const char* key) { return base::format("{:#x}", number(region, key)); };
  return base::format(region_layout, hex("lkey"), hex("rkey"), hex("address"),
                      number(region, "length"),
                      explain::names_of_rights(region["access"].get<uint32_t>(), ""));
}

void print_table(const Json& stats) {
  for (const char* key : {"processes", "listeners"})
    std::cout << base::format("{:<28}{:>16}\n", key, number(stats, key));
  print_counts(stats, "", {"direct", "wire", "drops", "faults", "strict"});
  for (const Json& member : stats["members"]) {
    std::string name = word(member, "name");
    std::ranges::replace_if(
        name, [](uint8_t letter) { return letter < ' ' || letter > '~'; }, '?');
    std::cout << base::format("\nprocess {} ({})\n", number(member, "pid"), name);
    print_rows(member["qps"],
               base::format(qp_layout, "QP", "type", "state", "peer", "path", "sends", "receives",
                            "bytes", "resent", "NAKs", "RNRs", "CNPs i/o"),
               qp_row);
    print_rows(member["regions"],
               base::format(region_layout, "lkey", "rkey", "address", "bytes", "rights"),
               region_row);
    print_counts(member, "  ", {"drops"});
  }
}

}  // namespace

fabric::Reply count_traffic(const base::Settings& settings, uint64_t run) {
  const base::Descriptor daemon = base::connect_locally(fabric::Fabric(settings).daemon_socket());
  if (!daemon) return {};
  const auto answer = fabric::call(daemon, {.command = fabric::Command::count, .run = run});
  return answer ? answer->reply : fabric::Reply{};
}

void print_stats(const StatsOptions& options) {
  const base::Settings settings = base::Settings::from_environment();
  for (;; std::this_thread::sleep_for(1s)) {
    const Json stats = gather(settings);
    if (options.as_json) {
      std::cout << stats.dump(options.watches ? -1 : 2, ' ', false, Json::error_handler_t::replace)
                << '\n';
    } else {
      if (options.watches) std::cout << (isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[2J" : "\n");
      print_table(stats);
    }
    if (!std::cout.flush() || !options.watches) return;
  }
}

}  // namespace urnic::cli
