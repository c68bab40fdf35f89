#include "base/poller.hpp"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"

namespace urnic::base {

Poller::Poller() : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")) {}

bool Poller::for_each_ready(const std::function<void(int)>& visit) const {
  std::array<epoll_event, 64> events;
  const long count =
      syscall(SYS_epoll_pwait, epoll_.get(), events.data(), events.size(), 0, nullptr, 0);
  for (long index = 0; index < count; ++index) visit(events[static_cast<size_t>(index)].data.fd);
  return count > 0;
}

bool Poller::dispatch() {
  return for_each_ready([this](int descriptor) {
    // An earlier callback may have closed this one.
    const auto found = watches_.find(descriptor);
    if (found != watches_.end()) found->second->on_readable_();
  });
}

void Poller::abandon() {
  epoll_.close();
  for (const auto& [number, watch] : watches_) watch->descriptor_.close();
}

Watch::Watch(Poller& poller, Descriptor descriptor, std::function<void()> on_readable,
             Trigger trigger)
    : poller_(poller), descriptor_(std::move(descriptor)), on_readable_(std::move(on_readable)) {
  epoll_event event{EPOLLIN | (trigger == Trigger::on_arrival ? EPOLLET : 0U),
                    {.fd = descriptor_.get()}};
  checked(epoll_ctl(poller_.descriptor(), EPOLL_CTL_ADD, descriptor_.get(), &event),
          "watch a descriptor");
  poller_.watches_[descriptor_.get()] = this;
}

void Watch::want_output(bool wanted) {
  if (std::exchange(wants_output_, wanted) == wanted) return;
  epoll_event event{EPOLLIN | (wanted ? EPOLLOUT : 0U), {.fd = descriptor_.get()}};
  epoll_ctl(poller_.descriptor(), EPOLL_CTL_MOD, descriptor_.get(), &event);
}

Descriptor Watch::release() {
  if (!descriptor_) return {};
  epoll_ctl(poller_.descriptor(), EPOLL_CTL_DEL, descriptor_.get(), nullptr);
  poller_.watches_.erase(descriptor_.get());
  return std::move(descriptor_);
}

}  // namespace urnic::base
