// Rejects, accepts and disconnects from either side, on plain librdmacm.
//
//   handshake server|client HOST PORT
#include <cstring>
#include <iostream>

#include "support/cm.hpp"

namespace urnic::test {
namespace {

struct Manners {
  int rejected_by_program;
  int no_listener;
  size_t request_bytes;
  size_t reply_bytes;
};

Manners manners() {
  return is_iwarp() ? Manners{-ECONNRESET, -ECONNREFUSED, 6, 4} : Manners{28, 8, 56, 196};
}

void require(bool holds, std::string_view what) { check(holds ? 0 : EPROTO, what); }

bool says(const CmEvent& event, const char* text) {
  return std::strcmp(reinterpret_cast<const char*>(event.data.data()), text) == 0;
}

// The one who does not begin answers, as programs do.
void part(const CmChannel& channel, rdma_cm_id* id, bool begins) {
  if (begins) check(rdma_disconnect(id), "rdma_disconnect");
  require(channel.expect(RDMA_CM_EVENT_DISCONNECTED).status == 0, "the status of DISCONNECTED");
  rdma_disconnect(id);
  rdma_destroy_ep(id);
}

void serve(const char* host, uint16_t port) {
  const CmChannel requests;
  requests.listen(host, port);
  std::cout << "listening" << std::endl;
  const CmEvent first = requests.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  require(says(first, "hello") && first.param.conn.private_data_len == manners().request_bytes,
          "the request's data");
  check(rdma_reject(first.id, "no", 3), "rdma_reject");
  rdma_destroy_id(first.id);
  for (const bool begins : {false, true}) {
    const CmChannel channel;
    rdma_cm_id* id = requests.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    check(rdma_migrate_id(id, channel.channel), "rdma_migrate_id");
    rdma_conn_param reply{"yes", 4};
    check(rdma_accept(with_qp(id), &reply), "rdma_accept");
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    part(channel, id, begins);
  }
}

void call(const char* host, uint16_t port) {
  const CmChannel channel;
  const auto ask = [&](uint16_t at, rdma_cm_event_type outcome) {
    rdma_conn_param request{"hello", 6, 1, 1, 0, 7, 7};
    const int status = rdma_connect(with_qp(channel.resolve(host, at)), &request);
    // Soft-iWARP waits for TCP in the call itself.
    if (status != 0 && errno == ECONNREFUSED) return CmEvent{{.status = -ECONNREFUSED}};
    check(status, "rdma_connect");
    return channel.expect(outcome);
  };
  require(ask(port + 1, RDMA_CM_EVENT_REJECTED).status == manners().no_listener, "the reason");
  const CmEvent refusal = ask(port, RDMA_CM_EVENT_REJECTED);
  require(refusal.status == manners().rejected_by_program && says(refusal, "no"), "the rejection");
  for (const bool begins : {true, false}) {
    const CmEvent reply = ask(port, RDMA_CM_EVENT_ESTABLISHED);
    require(says(reply, "yes") && reply.param.conn.private_data_len == manners().reply_bytes,
            "the reply's data");
    part(channel, reply.id, begins);
  }
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  if (count != 4) return 2;
  const auto role =
      std::string_view(arguments[1]) == "server" ? urnic::test::serve : urnic::test::call;
  role(arguments[2], static_cast<uint16_t>(std::stoi(arguments[3])));
}
