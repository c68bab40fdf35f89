#include "fabric/shared_state.hpp"

namespace urnic::fabric {

void SharedHeader::init_liveness() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&liveness, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

void SharedHeader::mark_alive() { pthread_mutex_lock(&liveness); }

void SharedHeader::mark_exited() { pthread_mutex_unlock(&liveness); }

}  // namespace urnic::fabric
