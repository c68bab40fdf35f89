// Checks every byte of seeded traffic between processes, on plain verbs.
//
//   exerciser [NAME=VALUE]... [HOST:PORT]...
//
// Without a host it waits for one peer. With several it talks to all at once. Both ends of a
// connection send, and each knows from the seed what the other one does.
#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <map>
#include <random>

#include "support/node.hpp"
#include "support/stream.hpp"

namespace urnic::test {
namespace {

using Options = std::map<std::string, uint32_t>;

constexpr uint32_t requests_per_round = 16;

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what + " is wrong");
}

int open_stream(const char* host, const std::string& port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE,
                       .ai_family = host == nullptr ? AF_INET : AF_UNSPEC,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* address = nullptr;
  require(getaddrinfo(host, port.c_str(), &hints, &address) == 0, "the address");
  int stream = socket(address->ai_family, SOCK_STREAM, 0);
  const int on = 1;
  setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (host == nullptr) {
    const Stream listener(stream);
    check(bind(stream, address->ai_addr, address->ai_addrlen), "bind");
    check(listen(stream, 1), "listen");
    stream = accept(stream, nullptr, nullptr);
  } else {
    check(connect(stream, address->ai_addr, address->ai_addrlen), "connect");
  }
  freeaddrinfo(address);
  return stream;
}

// Request n uses slot n of four areas: its source, its target, what it reads, and where that lands.
class Connection {
 public:
  Connection(const Options& options, int socket, bool is_client)
      : stream_(socket),
        type_(static_cast<ibv_qp_type>(options.at("type"))),
        slot_bytes_((options.at("bytes") + grh_bytes + 71) / 8 * 8),
        node_({.type = type_,
               .buffer_bytes = area(4, 0),
               .access = full_access,
               .gid_index = static_cast<int>(options.at("gid")),
               .psn = 0xfffff0}),
        own_rng_(options.at("seed") * 2 + (is_client ? 1 : 0)),
        peer_rng_(options.at("seed") * 2 + (is_client ? 0 : 1)),
        max_bytes_(options.at("bytes")) {
    opcodes_ = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM};
    if (type_ != IBV_QPT_UD)
      opcodes_.insert(opcodes_.end(), {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM});
    if (type_ == IBV_QPT_RC) {
      opcodes_.insert(opcodes_.end(),
                      {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP});
    }
    if (options.at("atomic-write") != 0) opcodes_.push_back(IBV_WR_ATOMIC_WRITE);
    node_.setup.send_ops = options.at("atomic-write") != 0 ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0;
    if (node_.setup.send_ops != 0) node_.qp = node_.create_qp();
    stream_.put(node_.qp_info());
    node_.connect(stream_.get<QpInfo>(),
                  {.timeout = static_cast<uint8_t>(options.at("timeout")), .rnr_timer = 12});
  }

  void prepare() {
    own_ = draw(own_rng_);
    theirs_ = draw(peer_rng_);
    for (const WorkRequest& work : theirs_) {
      std::ranges::fill(node_.bytes(area(1, work.id), slot_bytes_), 0);
      if (fetches(work)) fill_pattern(node_.bytes(work.remote_offset, work.length), work.tag);
      if (is_received(work)) node_.receive(slot_bytes_, area(1, work.id), work.id);
    }
    stream_.put('.');
  }

  void post() {
    stream_.get<char>();
    for (const WorkRequest& work : own_) {
      if (!fetches(work)) fill_pattern(node_.bytes(work.offset, work.length), work.tag);
      if (work.opcode != IBV_WR_ATOMIC_WRITE) {
        node_.post(work);
        continue;
      }
      // Linux takes this one only through the extended API.
      ibv_qp_ex* qp = ibv_qp_to_qp_ex(node_.qp);
      ibv_wr_start(qp);
      qp->wr_id = work.id;
      qp->wr_flags = work.flags;
      ibv_wr_atomic_write(qp, node_.peer.rkey, node_.peer.address + work.remote_offset,
                          &node_.word(work.offset));
      check(ibv_wr_complete(qp), "ibv_wr_complete");
    }
  }

  void collect() {
    uint64_t next_own = 0;
    auto next_theirs = std::ranges::find_if(theirs_, is_received);
    while (next_own < own_.size() || next_theirs != theirs_.end()) {
      const ibv_wc wc = node_.poll();
      require(wc.status == IBV_WC_SUCCESS,
              std::string("the status, ") + ibv_wc_status_str(wc.status) + ",");
      if ((wc.opcode & IBV_WC_RECV) == 0) {
        require(wc.wr_id == next_own++, "the order of completions");
        continue;
      }
      require(next_theirs != theirs_.end() && wc.wr_id == next_theirs->id, "the order of receives");
      require(wc.byte_len == header_bytes() + next_theirs->length, "a receive's length");
      require(next_theirs->opcode == IBV_WR_SEND || wc.imm_data == next_theirs->tag,
              "immediate data");
      next_theirs = std::find_if(next_theirs + 1, theirs_.end(), is_received);
    }
    stream_.put('.');
  }

  void verify() {
    stream_.get<char>();
    for (const WorkRequest& work : own_) {
      require(!fetches(work) || has_pattern(node_.bytes(work.offset, work.length), work.tag),
              "what was fetched");
    }
    for (const WorkRequest& work : theirs_) {
      const uint64_t original = first_word(work.tag);
      if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        require(node_.word(work.remote_offset) == original + work.compare_add, "a sum");
      } else if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        require(
            node_.word(work.remote_offset) == (work.compare_add == original ? work.swap : original),
            "a swap");
      } else if (!fetches(work)) {
        const auto landed = node_.bytes(area(1, work.id) + header_bytes(), work.length + 8);
        require(has_pattern(landed.first(work.length), work.tag), "what arrived");
        require(std::ranges::count(landed.last(8), 0) == 8, "what follows a message");
      }
    }
  }

 private:
  static bool is_word(const WorkRequest& work) { return work.opcode > IBV_WR_RDMA_READ; }
  static bool fetches(const WorkRequest& work) {
    return work.opcode >= IBV_WR_RDMA_READ && work.opcode != IBV_WR_ATOMIC_WRITE;
  }
  static bool is_received(const WorkRequest& work) {
    return work.opcode != IBV_WR_RDMA_WRITE && work.opcode < IBV_WR_RDMA_READ;
  }
  static uint64_t first_word(uint32_t seed) {
    uint64_t word = 0;
    fill_pattern({reinterpret_cast<uint8_t*>(&word), sizeof word}, seed);
    return word;
  }

  uint32_t header_bytes() const { return type_ == IBV_QPT_UD ? grh_bytes : 0; }
  uint64_t area(uint64_t index, uint64_t slot) const {
    return (index * requests_per_round + slot) * slot_bytes_;
  }

  std::vector<WorkRequest> draw(std::mt19937& rng) const {
    std::vector<WorkRequest> round;
    for (uint64_t id = 0; id < requests_per_round; ++id) {
      WorkRequest work{.opcode = opcodes_[rng() % opcodes_.size()],
                       .id = id,
                       .tag = static_cast<uint32_t>(rng())};
      // Nothing tells when an unreliable WRITE has landed, but for a later receive.
      if (id + 1 == requests_per_round) work.opcode = IBV_WR_SEND;
      const uint32_t longest = max_bytes_ >> (rng() % 3 * 4);
      work.length = is_word(work) ? 8 : static_cast<uint32_t>(rng() % (longest + 1));
      work.offset = area(fetches(work) ? 3 : 0, id);
      work.remote_offset = area(fetches(work) ? 2 : 1, id);
      work.compare_add = first_word(work.tag) + rng() % 2;
      work.swap = rng();
      round.push_back(work);
    }
    return round;
  }

  Stream stream_;
  ibv_qp_type type_;
  uint32_t slot_bytes_;
  Node node_;
  std::mt19937 own_rng_;
  std::mt19937 peer_rng_;
  uint32_t max_bytes_;
  std::vector<ibv_wr_opcode> opcodes_;
  std::vector<WorkRequest> own_;
  std::vector<WorkRequest> theirs_;
};

void exercise(std::span<char*> arguments) {
  Options options{{"port", 18600}, {"type", IBV_QPT_RC}, {"gid", 0},      {"seed", 1},
                  {"rounds", 50},  {"bytes", 100'000},   {"timeout", 14}, {"atomic-write", 0}};
  std::list<Connection> connections;
  for (const std::string argument : arguments) {
    const size_t split = argument.find_last_of("=:");
    const std::string name = argument.substr(0, split);
    if (argument.at(split) == '=') {
      options.at(name) = static_cast<uint32_t>(std::stoul(argument.substr(split + 1)));
    } else {
      connections.emplace_back(options, open_stream(name.c_str(), argument.substr(split + 1)),
                               true);
    }
  }
  if (connections.empty()) {
    connections.emplace_back(options, open_stream(nullptr, std::to_string(options.at("port"))),
                             false);
  }
  for (uint32_t round = 0; round < options.at("rounds"); ++round) {
    for (const auto step :
         {&Connection::prepare, &Connection::post, &Connection::collect, &Connection::verify}) {
      for (Connection& connection : connections) (connection.*step)();
    }
  }
  std::cout << "checked " << options.at("rounds") * requests_per_round << " requests each way\n";
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  try {
    urnic::test::exercise(std::span(arguments, static_cast<size_t>(count)).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "exerciser: " << error.what() << '\n';
    return 1;
  }
}
