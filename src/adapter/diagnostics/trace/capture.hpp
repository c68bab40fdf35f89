// Records packets as Ethernet frames in a pcap file that several processes append to.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "protocol/ip.hpp"

namespace urnic::trace {

class Capture {
 public:
  explicit Capture(const std::string& path);
  // Returns null for an empty path.
  static std::unique_ptr<Capture> open_if_named(const std::string& path) {
    return path.empty() ? nullptr : std::make_unique<Capture>(path);
  }

  // Empties the file for a new run, unless a running program records to it.
  static void start_afresh(const std::string& path);

  // A sender records its packets and takes a file lock for its flow. A receiver records the rest.
  void announce_sender(const protocol::Flow& flow) const;
  bool sender_records(const protocol::Flow& flow) const;

  void record(const protocol::Flow& flow, uint16_t ip_id, ConstBytes packet);
  void record_tcp(const protocol::Flow& flow, const protocol::TcpHeader& header,
                  ConstBytes payload);

 private:
  // Returns the place of the IP packet, which carries `carried_bytes`.
  Bytes begin_record(const protocol::Flow& flow, size_t carried_bytes);
  void finish_record();

  std::string path_;
  base::Descriptor file_;
  base::Descriptor lock_probe_;  // Our own locks do not show through `file_`.
  std::vector<std::byte> record_;
  bool failed_ = false;
};

}  // namespace urnic::trace
