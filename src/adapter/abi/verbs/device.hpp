// The one device.
#pragma once

#include <infiniband/verbs.h>

namespace urnic::verbs {

ibv_device* the_device();

// Needs the adapter's lock.
ibv_context* open_device();

}  // namespace urnic::verbs
