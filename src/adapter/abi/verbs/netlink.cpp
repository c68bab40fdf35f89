// Answers the netlink requests with which `rdma dev` and `rdma link` list the devices.
#include <infiniband/verbs.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/abi/sysfs/redirect.hpp"
#include "adapter/core/host.hpp"
#include "adapter/core/transport_rules.hpp"
#include "base/netlink.hpp"
#include "base/product.hpp"
#include "fabric/client.hpp"

namespace urnic::verbs {
namespace {

using base::NetlinkMessage;

std::optional<uint32_t> find_number(ConstBytes attributes, uint16_t type) {
  nlattr header{};
  uint32_t value = 0;
  while (attributes.size() >= sizeof header + sizeof value) {
    std::memcpy(&header, attributes.data(), sizeof header);
    std::memcpy(&value, &attributes[sizeof header], sizeof value);
    if ((header.nla_type & NLA_TYPE_MASK) == type) return value;
    const size_t size = round_up(std::max<size_t>(header.nla_len, sizeof header), NLA_ALIGNTO);
    attributes = attributes.subspan(std::min(size, attributes.size()));
  }
  return std::nullopt;
}

void describe_node(const core::Host& host, NetlinkMessage& message) {
  message.add_text(RDMA_NLDEV_ATTR_FW_VERSION, version)
      .add(RDMA_NLDEV_ATTR_NODE_GUID, host.guid())
      .add(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, host.guid())
      .add(RDMA_NLDEV_ATTR_DEV_NODE_TYPE,
           static_cast<uint8_t>(core::rules_of(host.transport()).node_type))
      .add_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, host.transport() == Transport::roce ? "roce" : "iw");
}

void describe_port(const core::Host& host, NetlinkMessage& message) {
  const bool is_up = host.condition().is_up();
  message
      .add(RDMA_NLDEV_ATTR_PORT_STATE,
           static_cast<uint8_t>(is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN))
      .add(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, physical_state(is_up))
      .add(RDMA_NLDEV_ATTR_NDEV_INDEX, uint32_t{host.interface_index()})
      .add_text(RDMA_NLDEV_ATTR_NDEV_NAME, host.interface());
}

std::vector<NetlinkMessage> describe_devices(const nlmsghdr& header,
                                             std::optional<uint32_t> wanted) {
  const base::Settings settings = base::Settings::from_environment();
  const core::Conditions conditions = fabric::read_conditions(settings);
  std::vector<NetlinkMessage> messages;
  for (uint8_t index = 0; index < settings.devices.size(); ++index) {
    if (wanted.value_or(index) != index || conditions.devices[index].is_removed != 0) continue;
    core::Host host(settings.for_device(index));
    host.follow(conditions);
    NetlinkMessage& message = messages.emplace_back(header);
    message.add(RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t{index})
        .add_text(RDMA_NLDEV_ATTR_DEV_NAME, settings.devices.name(index))
        .add(RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t{1});
    const bool is_of_port = RDMA_NL_GET_OP(header.nlmsg_type) == RDMA_NLDEV_CMD_PORT_GET;
    is_of_port ? describe_port(host, message) : describe_node(host, message);
  }
  return messages;
}

std::vector<NetlinkMessage> answer_request(const nlmsghdr& request, ConstBytes attributes,
                                           uint32_t port) {
  const bool is_dump = (request.nlmsg_flags & NLM_F_DUMP) != 0;
  const auto header = [&](uint16_t type, bool is_part) {
    return nlmsghdr{0, type, static_cast<uint16_t>(is_part ? NLM_F_MULTI : 0), request.nlmsg_seq,
                    port};
  };
  const auto status = [&](int error) {
    return NetlinkMessage(header(NLMSG_ERROR, false), bytes_of(nlmsgerr{-error, request}));
  };
  if (request.nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET) &&
      request.nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET))
    return {status(EOPNOTSUPP)};

  std::vector<NetlinkMessage> messages = describe_devices(
      header(request.nlmsg_type, is_dump), find_number(attributes, RDMA_NLDEV_ATTR_DEV_INDEX));
  if (is_dump) {
    messages.emplace_back(header(NLMSG_DONE, true), bytes_of(0));
  } else if (messages.size() != 1 ||
             find_number(attributes, RDMA_NLDEV_ATTR_PORT_INDEX).value_or(1) != 1) {
    return {status(EINVAL)};
  } else if ((request.nlmsg_flags & NLM_F_ACK) != 0) {
    messages.push_back(status(0));
  }
  return messages;
}

}  // namespace
}  // namespace urnic::verbs

using namespace urnic;

void urnic_answer_netlink(int socket, const void* request, size_t size) noexcept {
  nlmsghdr header{};
  sockaddr_nl self{AF_NETLINK};
  auto* address = reinterpret_cast<sockaddr*>(&self);
  socklen_t address_size = sizeof self;
  if (size < sizeof header) return;
  std::memcpy(&header, request, sizeof header);
  // A socket that has not been bound gets its port here.
  static_cast<void>(bind(socket, address, sizeof self));
  getsockname(socket, address, &address_size);
  self.nl_groups = 0;
  const auto deliver = [&](ConstBytes bytes) {
    syscall(SYS_sendto, socket, bytes.data(), bytes.size(), MSG_DONTWAIT, address, sizeof self);
  };
  try {
    const ConstBytes attributes =
        ConstBytes(static_cast<const std::byte*>(request), size).subspan(sizeof header);
    for (const base::NetlinkMessage& message :
         verbs::answer_request(header, attributes, self.nl_pid))
      deliver(message.bytes());
  } catch (const std::exception&) {
    const struct {
      nlmsghdr header;
      nlmsgerr error;
    } failure{{sizeof failure, NLMSG_ERROR, 0, header.nlmsg_seq, self.nl_pid}, {-ENODEV, header}};
    deliver(bytes_of(failure));
  }
}
