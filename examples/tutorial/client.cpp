// client [--no-wait] ADDRESS...
// Writes each line of its input to the server's buffer, and reads it back. If that fails, it goes
// on with the next address. It has two bugs on purpose, which docs/tutorial.md finds.
#include <array>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "common.hpp"

namespace {

class Connection {
 public:
  explicit Connection(const std::string& address) : id_(create_endpoint(address.c_str(), 0)) {
    region_ = rdma_reg_msgs(id_, buffer_.data(), buffer_.size());
    check(region_ != nullptr, "rdma_reg_msgs");
    // A request is sent again after 4.096 us * 2^14, which is 67 ms.
    uint8_t timeout = 14;
    check(rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                          sizeof timeout) == 0,
          "rdma_set_option");
    check(rdma_connect(id_, nullptr) == 0, "rdma_connect");
    std::memcpy(&remote_, id_->event->param.conn.private_data, sizeof remote_);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    rdma_dereg_mr(region_);
    rdma_destroy_ep(id_);
  }

  // Returns what the server then holds.
  std::string store(const std::string& line, bool wait) {
    const size_t length = line.copy(buffer_.data(), buffer_.size());
    check(rdma_post_write(id_, nullptr, buffer_.data(), length, region_,
                          wait ? IBV_SEND_SIGNALED : 0, remote_.address, remote_.rkey) == 0,
          "rdma_post_write");
    if (wait) wait_for_completion();

    buffer_.fill('?');
    check(rdma_post_read(id_, nullptr, buffer_.data(), length, region_, IBV_SEND_SIGNALED,
                         remote_.address, remote_.rkey) == 0,
          "rdma_post_read");
    wait_for_completion();
    return {buffer_.data(), length};
  }

 private:
  void wait_for_completion() {
    ibv_wc completion{};
    check(rdma_get_send_comp(id_, &completion) == 1, "rdma_get_send_comp");
    if (completion.status != IBV_WC_SUCCESS)
      throw std::runtime_error("status " + std::to_string(completion.status));
  }

  rdma_cm_id* id_;
  std::array<char, 4096> buffer_{};
  ibv_mr* region_ = nullptr;
  RemoteBuffer remote_;
};

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> addresses(argv + 1, argv + argc);
  const bool wait = std::erase(addresses, "--no-wait") == 0;

  std::string line;
  std::getline(std::cin, line);
  for (const std::string& address : addresses) {
    try {
      Connection connection(address);
      for (; std::cin; std::getline(std::cin, line)) {
        const std::string stored = connection.store(line, wait);
        std::cout << address << " holds: " << stored << '\n' << std::flush;
      }
      return 0;
    } catch (const std::exception& error) {
      std::cerr << "client: " << address << " failed: " << error.what() << '\n';
    }
  }
  return 1;
}
