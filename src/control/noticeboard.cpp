#include "control/noticeboard.hpp"

#include <linux/futex.h>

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

bool Noticeboard::owner_lives() const {
  // The futex word holds the owning thread's id, which the kernel clears.
  return (__atomic_load_n(&life.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0;
}

}  // namespace urnic::control
