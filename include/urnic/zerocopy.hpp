// Zero-copy messaging between the ranks of a job. See docs/zerocopy.md.
#pragma once

#include "urnic/zerocopy/call.hpp"
#include "urnic/zerocopy/combine.hpp"
#include "urnic/zerocopy/memory.hpp"
#include "urnic/zerocopy/node.hpp"
#include "urnic/zerocopy/options.hpp"
#include "urnic/zerocopy/pending.hpp"
#include "urnic/zerocopy/reduction.hpp"
#include "urnic/zerocopy/result.hpp"
#include "urnic/zerocopy/strided.hpp"
#include "urnic/zerocopy/task.hpp"
