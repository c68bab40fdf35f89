#include "fabric/shared_state.hpp"

namespace urnic::control {

void Noticeboard::prepare_life() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&life, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

void Noticeboard::begin_life() { pthread_mutex_lock(&life); }

void Noticeboard::end_life() { pthread_mutex_unlock(&life); }

}  // namespace urnic::control
