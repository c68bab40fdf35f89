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

void request(Endpoint& endpoint, const Lesson& lesson, uint64_t wr_id) {
  endpoint.barrier();
  endpoint.post(lesson, wr_id);
  if (lesson.error == InjectedError::no_receive) endpoint.barrier();
  const bool must_fail = lesson.error == InjectedError::bad_range;
  expect(endpoint.await_completion(), must_fail ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS, lesson);
}

void respond(Endpoint& endpoint, const Lesson& lesson) {
  const bool takes_receive = lesson.operation == Operation::send || lesson.tag == Tag::immediate;
  if (lesson.tag == Tag::invalidate) endpoint.bind_window();
  if (takes_receive && lesson.error != InjectedError::no_receive) endpoint.post_receive();
  endpoint.barrier();
  if (lesson.error == InjectedError::no_receive) {
    endpoint.barrier();
    endpoint.expect_no_completion();
    endpoint.post_receive();
  }
  if (takes_receive) expect(endpoint.await_completion(), IBV_WC_SUCCESS, lesson);
}

void run_side(int socket, bool requests) {
  // The trace records this name for the process.
  static std::string role = requests ? "client" : "server";
  program_invocation_name = role.data();
  Endpoint endpoint(socket);
  for (size_t index = 0; index < lessons.size(); ++index) {
    endpoint.connect();
    if (requests) {
      request(endpoint, lessons[index], index);
    } else {
      respond(endpoint, lessons[index]);
    }
    endpoint.barrier();
  }
}

int run() {
  std::array<int, 2> sockets{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()), "socketpair");
  const pid_t child = fork();
  check(child < 0 ? -1 : 0, "fork");
  const bool is_parent = child != 0;
  close(sockets[is_parent ? 1 : 0]);
  run_side(sockets[is_parent ? 0 : 1], is_parent);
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
