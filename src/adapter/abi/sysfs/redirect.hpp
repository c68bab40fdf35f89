// What the small library that redirects libc's calls needs from the main one.
#pragma once

#include <cstddef>

#define URNIC_VISIBLE extern "C" __attribute__((visibility("default")))

// Returns a new descriptor of the daemon's directory, in which `wanted` is to be looked up, or -1.
URNIC_VISIBLE int urnic_locate_device_files(const char* wanted) noexcept;

// Sends the netlink socket the answers to a request that was meant for the kernel's RDMA core.
URNIC_VISIBLE void urnic_answer_netlink(int socket, const void* request, size_t size) noexcept;
