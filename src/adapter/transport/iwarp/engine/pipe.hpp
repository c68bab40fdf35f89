// What the iWARP engines need from the world outside: one TCP connection.
#pragma once

#include <functional>

#include "protocol/ip.hpp"

namespace urnic::iwarp {

class Reader {
 public:
  // Takes one frame from the front of what has arrived. Returns its size, or 0 if it is not whole.
  virtual size_t on_bytes(ConstBytes arrived) = 0;
  // TCP has taken more bytes.
  virtual void on_room() = 0;
  // The stream has ended with an errno value, or 0 if the peer closed. The reader must close().
  virtual void on_end(int error, bool in_mid_frame) = 0;

 protected:
  ~Reader() = default;
};

// The reader's short path, which needs only the lock of its shard. It stops before a failure, an
// event or local work. It then returns nothing or false, and the Reader has to go on.
class ShortReader {
 public:
  virtual std::optional<size_t> on_bytes_short(ConstBytes arrived) = 0;
  virtual bool on_room_short() = 0;

 protected:
  ~ShortReader() = default;
};

class Pipe {
 public:
  // `flow` runs from this side to the peer.
  virtual const protocol::Flow& flow() const = 0;
  // The most that one TCP segment holds.
  virtual size_t segment_bytes() const = 0;
  virtual void set_reader(Reader& reader) = 0;

  // The buffer for the next frames. It holds the largest FPDU once TCP has taken all earlier bytes.
  virtual Bytes room() = 0;
  // Queues the one whole frame that was built at the front of room().
  virtual void commit(size_t bytes) = 0;
  // Writes as much as TCP takes. This calls no method of the reader.
  virtual void flush() = 0;
  // How many bytes have been committed, and how many of them TCP has taken.
  virtual uint64_t committed() const = 0;
  virtual uint64_t bytes_sent() const = 0;

  // The short path, until close(). While it is open, a poll or the tick calls the reader back.
  virtual void join_shard(uint8_t /*shard*/, ShortReader& /*reader*/) {}
  virtual bool has_short_path() const { return false; }
  // Asks for on_room_short() or on_room().
  virtual void call_back() {}
  // Calls `post`. Its bytes may then wait for those of the next posts, if it asks with hold_back().
  virtual bool run_post(const std::function<bool()>& post) { return post(); }
  virtual bool hold_back() { return false; }

  // Sends what was committed, and then ends the stream. The reader gets no more calls, and may use
  // the pipe only until it returns to the scheduler.
  virtual void close() = 0;

 protected:
  ~Pipe() = default;
};

}  // namespace urnic::iwarp
