// Series of CM MADs, between a program's own calls.
#include "fuzz/input.hpp"
#include "simulator/world.hpp"

namespace urnic::fuzz {
namespace {

struct Program final : cm::Listener, cm::Observer {
  Verdict consider(const cm::Message& /*request*/) override { return Verdict::wanted; }
  void on_request(cm::IbConnection& connection, const cm::Message& /*request*/) override {
    connection.observe(*this);
    connections.push_back(&connection);
  }
  void on_ib_event(cm::IbEvent /*events*/, const cm::Message& /*message*/) override {}

  void act(uint8_t choice) {
    cm::IbConnection& connection = *connections[choice / 4 % connections.size()];
    try {
      if (choice % 4 == 0) connection.accept({.kind = cm::Message::Kind::rep});
      if (choice % 4 == 1) connection.reject(cm::Message::rejected_by_program, {});
      if (choice % 4 == 2) connection.establish();
      if (choice % 4 == 3) connection.disconnect();
    } catch (const base::Error&) {
      // The call is not allowed in this state.
    }
  }

  std::vector<cm::IbConnection*> connections;
};

}  // namespace

void fuzz(Input input) {
  using Kind = cm::Message::Kind;
  sim::World world;
  cm::IbManager& manager = world.add_host(0).manager;
  Program program;
  manager.listen(program);
  program.connections.push_back(&manager.connect({}, {.kind = Kind::req}, program));
  while (!input.empty()) {
    const uint8_t number = input.next() % 4;
    const auto bytes =
        protocol::cm_packet({.kind = static_cast<Kind>(raw(Kind::req) + input.next() % 9),
                             .local_id = input.next() % 4U,
                             .remote_id = number == 0 ? 0 : 1U << 24 | number,
                             .response_timeout = static_cast<uint8_t>(input.next() % 24)});
    protocol::Packet packet;
    protocol::parse(bytes, packet);
    manager.receive({}, protocol::parse_cm(packet).value());
    program.act(input.next());
    world.run(100ms * input.next(), [] { return false; });
  }
  for (cm::IbConnection* connection : program.connections) connection->release();
  require(world.run(1h, [&] { return manager.size() == 0; }), "every connection is forgotten");
}

}  // namespace urnic::fuzz
