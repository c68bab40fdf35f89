#include "adapter/diagnostics/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <set>

#include "adapter/diagnostics/trace/trace.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace urnic::log {
namespace {

// An older failure than the latest by more than this is unlikely to belong to the same story.
constexpr Duration story_length = 1s;

// Needs no memory, since the lack of it may be what is to be told.
template <size_t Capacity>
class Text {
 public:
  Text& operator<<(std::string_view more) {
    size_ += more.copy(letters_.data() + size_, Capacity - size_);
    return *this;
  }
  Text& operator<<(int64_t number) {
    char* end = std::to_chars(letters_.data() + size_, letters_.data() + Capacity, number).ptr;
    size_ = static_cast<size_t>(end - letters_.data());
    return *this;
  }
  std::string_view view() const { return {letters_.data(), size_}; }

 private:
  std::array<char, Capacity> letters_{};
  size_t size_ = 0;
};

struct Kept {
  Text<48> cause;
  Text<720> text;
  Time time;
};

// Plain data, because it is read while the process dies. Oldest first.
std::array<Kept, 3> kept;
size_t kept_count = 0;
pid_t keeper = 0;

// Never destroyed: the program's threads may use the adapter while it exits.
std::set<std::string, std::less<>>& told() {
  static auto* const causes = new std::set<std::string, std::less<>>;
  return *causes;
}

void on_abort(int signal) {
  print_deferred();
  std::signal(signal, SIG_DFL);
  raise(signal);
}

void watch_for_the_end() {
  on_exit([](int status, void* /*unused*/) { status == 0 ? void() : print_deferred(); }, nullptr);
  // assert() and an uncaught exception end here. A program's own handler is left alone.
  struct sigaction current {};
  sigaction(SIGABRT, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGABRT, on_abort);
}

void report_once(std::string_view cause, std::string_view text, Qpn qp, bool prints) {
  if (!reported_causes().emplace(cause).second) return;
  trace::explanation(text, qp);
  if (prints) base::warn(text);
  // What was deferred earlier is now less likely to be why the program ends.
  kept_count = 0;
}

}  // namespace

bool was_reported(std::string_view cause) { return told().contains(cause); }

void report(std::string_view cause, std::string_view text, Qpn qp) {
  speak(cause, text, qp, !base::Settings::is_quiet());
}

void report_finding(std::string_view cause, std::string_view text, Qpn qp) {
  speak(cause, text, qp, true);
}

void defer(std::string_view cause, std::string_view text) noexcept {
  if (base::Settings::is_quiet()) return;
  if (keeper == 0) watch_for_the_end();
  if (const pid_t pid = getpid(); std::exchange(keeper, pid) != pid) kept_count = 0;

  cancel_deferred(cause);
  if (kept_count == kept.size())
    std::move(kept.begin() + 1, kept.begin() + kept_count--, kept.begin());
  Kept& latest = kept[kept_count++] = {.time = std::chrono::steady_clock::now()};
  latest.cause << cause;
  latest.text << text;
}

void cancel_deferred(std::string_view cause) noexcept {
  const auto is_it = [&](const Kept& each) { return each.cause.view() == cause; };
  kept_count = static_cast<size_t>(std::remove_if(kept.data(), kept.data() + kept_count, is_it) -
                                   kept.data());
}

void print_deferred() noexcept {
  const size_t count = std::exchange(kept_count, 0);
  if (count == 0 || keeper != getpid()) return;
  const Time now = std::chrono::steady_clock::now();
  Text<4096> lines;
  for (const Kept& each : std::span(kept).first(count)) {
    if (kept[count - 1].time - each.time > story_length) continue;
    for (std::string_view rest = each.text.view(); !rest.empty();) {
      const size_t end = std::min(rest.find('\n'), rest.size());
      lines << "urnic: " << rest.substr(0, end) << "\n";
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    lines << "urnic:   that was " << (now - each.time) / 1ms << " ms before the program failed\n";
  }
  base::write_all(STDERR_FILENO, std::as_bytes(std::span(lines.view())));
}

void reset_after_fork() { told().clear(); }

}  // namespace urnic::log
