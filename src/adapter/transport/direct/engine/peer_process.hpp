// What a channel needs from the operating system: the process at its other end.
#pragma once

#include "adapter/transport/direct/engine/channel.hpp"
#include "fabric/shared_state.hpp"

namespace urnic::direct {

// One copy holds the adapter's lock, so it is kept to a fraction of a millisecond.
inline constexpr uint32_t max_copy_bytes = 2 * 1024 * 1024;

enum class Direction : bool { read, write };
// `mapped` is a copy by loads and stores, and `forbidden` means that no later one will work.
enum class CopyResult : uint8_t { copied, mapped, failed, forbidden };

class PeerProcess {
 public:
  PeerProcess(const base::Descriptor& channel, fabric::SharedStatePtr state, bool is_self)
      : channel_memory(channel, sizeof(ChannelMemory), base::Mapping::Access::read_write),
        state(std::move(state)),
        is_self(is_self) {}
  virtual ~PeerProcess() = default;

  // Wakes the peer's progress thread.
  virtual void send_doorbell() = 0;
  // Cross-memory attach.
  virtual CopyResult copy(Direction direction, std::span<const iovec> local,
                          std::span<const iovec> remote) = 0;
  // Where this process sees the peer's `address` and max_copy_bytes after it, or null.
  virtual std::byte* map(const fabric::Backing& backing, uint64_t address) = 0;
  // Spins until `is_done`, until the peer has exited, or for `limit` if there is one.
  virtual void wait(const std::function<bool()>& is_done, std::optional<Duration> limit) = 0;

  const base::Mapping channel_memory;
  const fabric::SharedStatePtr state;
  const bool is_self;
  bool has_closed = false;  // The peer has exited, or has closed its adapter.
  bool forbids_copies = false;
};

}  // namespace urnic::direct
