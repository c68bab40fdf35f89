// Linux's device for librdmacm, /dev/infiniband/rdma_cm, as far as rsockets uses it. Each of its
// descriptors is that of one of our event channels.
#pragma once

#include <sys/types.h>

namespace urnic::rdmacm::ucma {

// These return what the system calls would.
int open_device();
bool is_device(int descriptor);
// It may wait for an event, and may be cancelled there.
ssize_t write_command(int descriptor, const void* command, size_t size);
int close_device(int descriptor);

}  // namespace urnic::rdmacm::ucma
