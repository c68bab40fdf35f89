// Rejects, accepts and disconnects from either side, on plain librdmacm.
//
//   handshake server|client HOST PORT
#include <cstring>
#include <iostream>

#include "support/cm.hpp"

namespace urnic::test {
namespace {

struct Expected {
  int rejected_by_program;
  int no_listener;
  size_t request_bytes;
  size_t reply_bytes;
};

Expected expected() {
  return is_iwarp() ? Expected{-ECONNRESET, -ECONNREFUSED, 6, 4} : Expected{28, 8, 56, 196};
}

void require(bool holds, std::string_view what) { check(holds ? 0 : EPROTO, what); }

bool has_private_data(const CmEvent& event, const char* text) {
  return std::strcmp(reinterpret_cast<const char*>(event.data.data()), text) == 0;
}

// Both sides call rdma_disconnect, as real programs do: one first, the other on the event.
void disconnect(const CmChannel& channel, rdma_cm_id* id, bool initiates) {
  if (initiates) check(rdma_disconnect(id), "rdma_disconnect");
  require(channel.expect(RDMA_CM_EVENT_DISCONNECTED).status == 0, "the status of DISCONNECTED");
  rdma_disconnect(id);
  rdma_destroy_ep(id);
}

void run_server(const char* host, uint16_t port) {
  const CmChannel requests;
  requests.listen(host, port);
  std::cout << "listening" << std::endl;
  const CmEvent first = requests.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  require(has_private_data(first, "hello") &&
              first.param.conn.private_data_len == expected().request_bytes,
          "the request's data");
  check(rdma_reject(first.id, "no", 3), "rdma_reject");
  rdma_destroy_id(first.id);
  for (const bool initiates : {false, true}) {
    const CmChannel channel;
    rdma_cm_id* id = requests.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    check(rdma_migrate_id(id, channel.channel), "rdma_migrate_id");
    rdma_conn_param reply{"yes", 4};
    check(rdma_accept(with_qp(id), &reply), "rdma_accept");
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    disconnect(channel, id, initiates);
  }
}

void run_client(const char* host, uint16_t port) {
  const CmChannel channel;
  const auto connect_to = [&](uint16_t at, rdma_cm_event_type outcome) {
    rdma_conn_param request{"hello", 6, 1, 1, 0, 7, 7};
    const int status = rdma_connect(with_qp(channel.resolve(host, at)), &request);
    // Soft-iWARP waits for TCP in the call itself.
    if (status != 0 && errno == ECONNREFUSED) return CmEvent{{.status = -ECONNREFUSED}};
    check(status, "rdma_connect");
    return channel.expect(outcome);
  };
  require(connect_to(port + 1, RDMA_CM_EVENT_REJECTED).status == expected().no_listener,
          "the reason");
  const CmEvent refusal = connect_to(port, RDMA_CM_EVENT_REJECTED);
  require(refusal.status == expected().rejected_by_program && has_private_data(refusal, "no"),
          "the rejection");
  for (const bool initiates : {true, false}) {
    const CmEvent reply = connect_to(port, RDMA_CM_EVENT_ESTABLISHED);
    require(has_private_data(reply, "yes") &&
                reply.param.conn.private_data_len == expected().reply_bytes,
            "the reply's data");
    disconnect(channel, reply.id, initiates);
  }
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  if (count != 4) return 2;
  const auto role = std::string_view(arguments[1]) == "server" ? urnic::test::run_server
                                                               : urnic::test::run_client;
  role(arguments[2], static_cast<uint16_t>(std::stoi(arguments[3])));
}
