// The program that `urnic tour` traces: a requester and a responder that go through the lessons.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#include "tools/tour/endpoint.hpp"

namespace urnic::tour {
namespace {

void expect(ibv_wc_status status, ibv_wc_status wanted, const Lesson& lesson) {
  if (status == wanted) return;
  throw std::runtime_error(std::string(lesson.title) + " ended with " + ibv_wc_status_str(status));
}

void request(Station& station, const Lesson& lesson, uint64_t wr_id) {
  station.meet();
  station.post(lesson, wr_id);
  if (lesson.mishap == DeviceEvent::no_receive) station.meet();
  const bool must_fail = lesson.mishap == DeviceEvent::bad_range;
  expect(station.await_completion(), must_fail ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS, lesson);
}

void respond(Station& station, const Lesson& lesson) {
  const bool takes_receive = lesson.operation == Operation::send || lesson.tag == Tag::immediate;
  if (lesson.tag == Tag::invalidate) station.bind_window();
  if (takes_receive && lesson.mishap != DeviceEvent::no_receive) station.post_receive();
  station.meet();
  if (lesson.mishap == DeviceEvent::no_receive) {
    station.meet();
    station.expect_no_completion();
    station.post_receive();
  }
  if (takes_receive) expect(station.await_completion(), IBV_WC_SUCCESS, lesson);
}

void take_part(int socket, bool requests) {
  // The trace calls a process by this name.
  static std::string role = requests ? "client" : "server";
  program_invocation_name = role.data();
  Station station(socket);
  for (size_t index = 0; index < lessons.size(); ++index) {
    station.connect();
    if (requests) {
      request(station, lessons[index], index);
    } else {
      respond(station, lessons[index]);
    }
    station.meet();
  }
}

int run() {
  std::array<int, 2> sockets{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()), "socketpair");
  const pid_t child = fork();
  check(child < 0 ? -1 : 0, "fork");
  const bool is_parent = child != 0;
  close(sockets[is_parent ? 1 : 0]);
  take_part(sockets[is_parent ? 0 : 1], is_parent);
  int status = 0;
  if (is_parent) waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace urnic::tour

int main() {
  try {
    return urnic::tour::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "urnic: the tour cannot go on: %s\n", error.what());
    return 1;
  }
}
