// The daemon's start: drops all that it inherited from the program that launched it, and serves.
#pragma once

namespace urnic::daemon {

void detach_and_serve();

}  // namespace urnic::daemon
