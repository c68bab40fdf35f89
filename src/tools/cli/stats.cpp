#include "tools/cli/stats.hpp"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "adapter/core/transitions.hpp"
#include "adapter/core/transport_rules.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "base/local_socket.hpp"
#include "base/pretend_hosts.hpp"
#include "fabric/client.hpp"
#include "fabric/fabric.hpp"
#include "fabric/shared_state.hpp"
#include "tools/cli/member.hpp"
#include "tools/stalls/waits.hpp"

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

Json describe_cq(const snapshot::Cq& cq) {
  return {{"cq", cq.handle},
          {"entries", cq.entries},
          {"capacity", cq.capacity},
          {"has_channel", cq.channel >= 0},
          {"armed", stalls::name_of(cq.armed)},
          {"unacknowledged", cq.unacknowledged}};
}

Json describe_member(const Member& process, const Json& device, Time deadline) {
  const fabric::SharedStateView& state = process.state;
  Json member{{"pid", state->pid},        {"name", process.name()}, {"host", device["host"]},
              {"device", device["name"]}, {"qps", Json::array()},   {"cqs", Json()},
              {"regions", Json::array()}};
  // All else is read without the process's help, so a stopped process is shown too.
  if (const std::optional<snapshot::Snapshot> snapshot = process.await_snapshot(deadline)) {
    member["cqs"] = Json::array();
    for (const snapshot::Cq& cq : snapshot->cqs) member["cqs"].push_back(describe_cq(cq));
  }
  for (uint32_t index = 0; index < qpns_per_slot; ++index) {
    if (!state->statistics.live_qps[index]) continue;
    member["qps"].push_back(describe_qp(qpn_at(process.slot, static_cast<uint16_t>(index)),
                                        state->statistics.qps[index]));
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

std::string_view state_of(const core::Condition& condition) {
  if (condition.has_failed()) return condition.is_removed != 0 ? "removed" : "fatal";
  return condition.is_up() ? "up" : "down";
}

Json describe_device(const std::string& host, uint8_t index, const fabric::Reply& counts) {
  const core::Condition& condition = counts.conditions.devices[index];
  Json device{{"host", host.empty() ? Json() : Json(host)},
              {"name", names_in(counts).at(0)},
              {"transport", core::rules_of(counts.transport).name},
              {"address", counts.address == Address{} ? Json() : Json(counts.address.text())},
              {"state", state_of(condition)},
              {"injected", condition.plan_text()},
              {"partitioned_from", Json::array()},
              {"processes", counts.processes}};
  for (unsigned other = 1; other <= base::max_hosts; ++other) {
    if ((counts.conditions.partitioned & base::host_bit(other)) != 0)
      device["partitioned_from"].push_back(base::host_name(other));
  }
  add_totals(counts.totals, device);
  return device;
}

void add_members(const HostDaemon& daemon, uint8_t index, const Json& device, Json& members) {
  const std::vector<Member> processes =
      Member::ask_all(daemon, index, device["processes"].get<uint32_t>(), fabric::Inspection::cqs);
  const Time deadline = std::chrono::steady_clock::now() + 1s;
  for (const Member& process : processes)
    members.push_back(describe_member(process, device, deadline));
}

Json gather(const Survey& survey) {
  core::Totals totals{};
  uint32_t listeners = 0;
  Json devices = Json::array();
  Json members = Json::array();
  survey.for_each_host([&](const std::string& host, const HostDaemon& daemon) {
    uint8_t index = 0;
    for (const fabric::Reply& counts : daemon.count(0)) {
      core::add(counts.totals, totals);
      listeners += counts.listeners;
      devices.push_back(describe_device(host, index, counts));
      add_members(daemon, index++, devices.back(), members);
    }
  });
  // The pretend hosts share their pids.
  std::set<Json> pids;
  for (const Json& member : members) pids.insert(member["pid"]);
  const size_t processes = devices.size() > 1 ? pids.size() : members.size();
  Json stats{{"version", json_version},
             {"fabric", survey.settings().fabric},
             {"processes", processes},
             {"listeners", listeners}};
  add_totals(totals, stats);
  stats["devices"] = std::move(devices);
  stats["members"] = std::move(members);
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
constexpr const char* cq_layout = "{:<16}{:>14}  {:<11}{}";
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

std::string cq_row(const Json& cq) {
  return base::format(cq_layout, base::format("{:#x}", number(cq, "cq")),
                      base::format("{}/{}", number(cq, "entries"), number(cq, "capacity")),
                      cq["has_channel"].get<bool>() ? word(cq, "armed") : "-",
                      number(cq, "unacknowledged"));
}

std::string region_row(const Json& region) {
  const auto hex = [&](const char* key) { return base::format("{:#x}", number(region, key)); };
  return base::format(region_layout, hex("lkey"), hex("rkey"), hex("address"),
                      number(region, "length"),
                      explain::names_of_rights(region["access"].get<uint32_t>(), ""));
}

std::string place_of(const Json& object, const char* device_key) {
  return (object["host"].is_null() ? "" : word(object, "host") + '/') + word(object, device_key);
}

std::string faults_of(const Json& device) {
  std::string faults = word(device, "injected");
  for (const Json& host : device["partitioned_from"])
    faults += base::format("{}partition={}", faults.empty() ? "" : ",", host.get<std::string>());
  return faults;
}

void print_devices(const Json& devices) {
  constexpr const char* layout = "{:<20} {:<6}{:<16} {:<8}{:>10}{:>12}{:>12}{:>16}{}{}\n";
  std::cout << '\n'
            << base::format(layout, "device", "type", "address", "state", "processes", "requests",
                            "served", "bytes", "", "");
  for (const Json& device : devices) {
    const auto of_both_paths = [&](const char* key) {
      return number(device["direct"], key) + number(device["wire"], key);
    };
    const std::string faults = faults_of(device);
    std::cout << base::format(layout, place_of(device, "name"), word(device, "transport"),
                              word(device, "address"), word(device, "state"),
                              number(device, "processes"), of_both_paths("requests"),
                              of_both_paths("requests_served"), of_both_paths("bytes"),
                              faults.empty() ? "" : "  ", faults);
  }
}

void print_table(const Json& stats) {
  for (const char* key : {"processes", "listeners"})
    std::cout << base::format("{:<28}{:>16}\n", key, number(stats, key));
  print_counts(stats, "", {"direct", "wire", "drops", "faults", "strict"});
  const Json& devices = stats["devices"];
  const bool has_several = devices.size() > 1;
  if (has_several ||
      (!devices.empty() && (devices[0]["state"] != "up" || !faults_of(devices[0]).empty())))
    print_devices(devices);
  for (const Json& member : stats["members"]) {
    std::cout << base::format("\nprocess {} ({}){}\n", number(member, "pid"),
                              printable(word(member, "name")),
                              has_several ? " on " + place_of(member, "device") : "");
    print_rows(member["qps"],
               base::format(qp_layout, "QP", "type", "state", "peer", "path", "sends", "receives",
                            "bytes", "resent", "NAKs", "RNRs", "CNPs i/o"),
               qp_row);
    print_rows(member["cqs"],
               base::format(cq_layout, "CQ", "completions", "armed", "unacknowledged events"),
               cq_row);
    print_rows(member["regions"],
               base::format(region_layout, "lkey", "rkey", "address", "bytes", "rights"),
               region_row);
    print_counts(member, "  ", {"drops"});
  }
}

}  // namespace

void print_stats(const StatsOptions& options) {
  const Survey survey;
  for (;; std::this_thread::sleep_for(1s)) {
    const Json stats = gather(survey);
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
