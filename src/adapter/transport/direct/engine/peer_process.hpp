// What a channel needs from the operating system: the process at its other end.
#pragma once

#include "adapter/transport/direct/engine/channel.hpp"
#include "fabric/peer_state.hpp"

namespace urnic::direct {

inline constexpr uint32_t max_copy_bytes = core::limits::copy_bytes;

// A peer's files are mapped in aligned extents of this size.
inline constexpr uint64_t extent_bytes = 256 << 20;

enum class Direction : bool { read, write };
// `mapped` is a copy by loads and stores, and `forbidden` means that no later one will work.
enum class CopyResult : uint8_t { copied, mapped, failed, forbidden };

class PeerProcess {
 public:
  PeerProcess(const base::Descriptor& channel, fabric::PeerStatePtr state, bool is_self)
      : channel_memory(channel, sizeof(ChannelMemory), base::Mapping::Access::read_write),
        state(std::move(state)),
        is_self(is_self) {}
  virtual ~PeerProcess() = default;

  // Wakes the peer's progress thread.
  virtual void send_doorbell() = 0;
  // Cross-memory attach.
  virtual CopyResult copy(Direction direction, std::span<const iovec> local,
                          std::span<const iovec> remote) = 0;
  // Where this process sees the peer's `address`, or null. The mapping covers the whole extent, and
  // max_copy_bytes more.
  virtual std::byte* map(const fabric::Backing& backing, uint64_t address) = 0;
  // Makes the eventfd of one of the peer's completion channels the one that post_event() writes
  // to. Returns false if it cannot be had.
  virtual bool open_event(uint32_t /*channel*/, int /*descriptor*/) { return false; }
  virtual void post_event() {}
  // Spins until `is_done`, until the peer has exited, or for `limit` if there is one.
  virtual void wait(const std::function<bool()>& is_done, std::optional<Duration> limit) = 0;

  const base::Mapping channel_memory;
  const fabric::PeerStatePtr state;
  const bool is_self;
  bool has_closed = false;  // The peer has exited, or has closed its adapter.
  bool forbids_copies = false;
  uint64_t unmappings = 0;  // Counts the times that all mappings were dropped.
};

}  // namespace urnic::direct
