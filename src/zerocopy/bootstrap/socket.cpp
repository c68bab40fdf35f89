// Bootstrap over a stream socket: each process sends its RankInfos to process 0, and gets all back.
#include <algorithm>

#include "zerocopy/bootstrap/table_socket.hpp"

namespace urnic::zerocopy::detail {
namespace {

using State = TableConnection::State;

class Server : public Bootstrap {
 public:
  Server(std::string_view endpoint, int size, Time deadline)
      : listener_(endpoint), processes_(size), deadline_(deadline) {}

  std::optional<Address> local_address() const override { return listener_.local_address(); }

  Job exchange(const std::vector<RankInfo>& own) override {
    processes_.front().ranks = own;
    while (joined_ < processes_.size()) {
      if (Clock::now() >= deadline_) {
        throw Error(Status::timed_out, "only " + std::to_string(joined_) + " of " +
                                           std::to_string(processes_.size()) +
                                           " processes came to " + listener_.text() + " in time");
      }
      listener_.serve(deadline_, -1, std::bind_front(&Server::add, this));
    }
    // This closes first, since a client that has its reply may at once bootstrap here again.
    listener_.close();

    std::vector<RankInfo> ranks;
    for (const TableConnection& process : processes_) {
      ranks.insert(ranks.end(), process.ranks.begin(), process.ranks.end());
    }
    Job job = job_of(0, std::move(ranks));
    auto first_rank = static_cast<Rank>(own.size());
    for (const TableConnection& process : std::span(processes_).subspan(1)) {
      write_table(process.socket, {first_rank, job.ranks}, deadline_);
      first_rank += static_cast<Rank>(process.ranks.size());
    }
    return job;
  }

 private:
  void add(TableConnection client, State state) {
    if (state == State::other_version) client.throw_other_version();
    if (joined_ == processes_.size()) return;
    const auto is_free = [](const TableConnection& one) { return one.ranks.empty(); };
    const size_t first_free = std::ranges::find_if(processes_, is_free) - processes_.begin();
    const size_t index = client.header.position != any_rank ? client.header.position : first_free;
    if (index >= processes_.size() || !is_free(processes_[index])) {
      throw Error(Status::invalid, "a process came to " + listener_.text() + " as number " +
                                       std::to_string(client.header.position) +
                                       ", which is taken or beyond the job's size");
    }
    processes_[index] = std::move(client);
    ++joined_;
  }

  TableListener listener_;
  std::vector<TableConnection> processes_;
  size_t joined_ = 1;
  Time deadline_;
};

class Client : public Bootstrap {
 public:
  Client(std::string_view endpoint, int index, Time deadline)
      : endpoint_(endpoint), index_(index), deadline_(deadline) {
    // The server may not have started yet.
    for (auto backoff = 1ms; !try_to_connect(); backoff = std::min(backoff * 2, 50ms)) {
      if (Clock::now() >= deadline)
        throw Error(Status::timed_out, cannot("reach " + endpoint_.text()));
      std::this_thread::sleep_for(backoff);
    }
    if (!endpoint_.trusts(server_.socket)) {
      throw Error(Status::denied, "another user listens on " + endpoint_.text());
    }
  }

  std::optional<Address> local_address() const override {
    return endpoint_.address_of(server_.socket);
  }

  Job exchange(const std::vector<RankInfo>& own) override {
    write_table(server_.socket, job_of(index_, own), deadline_);
    auto state = State::partial;
    while (state == State::partial) {
      if (!wait_until(server_.socket, POLLIN, deadline_)) {
        throw Error(Status::timed_out, "the job at " + endpoint_.text() +
                                           " did not fill in time, or its server is stopped");
      }
      state = server_.read_some(max_ranks);
    }
    if (state == State::other_version) server_.throw_other_version();
    const bool is_open = (server_.header.count & TableHeader::open_job) != 0;
    const Rank self = server_.header.position;
    if (state == State::broken ||
        (is_open ? self <= 0 || own.size() != 1 || server_.ranks.size() != 1
                 : !lies_within(self, own.size(), server_.ranks.size()))) {
      throw Error(Status::peer_failed, "the listener at " + endpoint_.text() + " formed no job");
    }
    return job_of(self, std::move(server_.ranks), is_open);
  }

 private:
  bool try_to_connect() {
    server_.socket = endpoint_.open();
    if (connect(server_.socket.number(), endpoint_.socket(), endpoint_.size()) == 0) return true;
    if (errno != EINPROGRESS) return false;
    int error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (wait_until(server_.socket, POLLOUT, deadline_)) {
      getsockopt(server_.socket.number(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    errno = error;
    return error == 0;
  }

  Endpoint endpoint_;
  int index_;
  Time deadline_;
  TableConnection server_;
};

}  // namespace

std::unique_ptr<Bootstrap> bootstrap_server(std::string_view endpoint, int size, Time deadline) {
  return std::make_unique<Server>(endpoint, size, deadline);
}

std::unique_ptr<Bootstrap> bootstrap_client(std::string_view endpoint, int index, Time deadline) {
  return std::make_unique<Client>(endpoint, index, deadline);
}

}  // namespace urnic::zerocopy::detail
