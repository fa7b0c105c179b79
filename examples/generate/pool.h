/* A parallel-for on threads that stay, in the form that a compiled model takes. It needs C11 and POSIX.
 *
 * A language model has hundreds of short steps for each token, so the workers spin between steps. They sleep once the
 * model has been idle for a while. One thread at a time may use a pool. */
#ifndef POOL_H
#define POOL_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>

enum { kPoolMostThreads = 64, kPoolSpins = 1 << 12, kPoolYields = 1 << 12 };

typedef struct pool_worker {
  struct pool* pool;
  int index;
  pthread_t thread;
} pool_worker;

typedef struct pool {
  /* The threads, the caller's included. */
  int size;
  pool_worker workers[kPoolMostThreads];
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  /* The present loop, which a new `round` announces. A null task tells the workers to end. */
  _Alignas(64) atomic_uint round;
  void (*task)(void* closure, int i);
  void* closure;
  int count;
  _Alignas(64) atomic_int busy;
  atomic_int sleepers;
} pool;

static void pool_wait_for(pool* self, unsigned round) {
  for (int spin = 0; spin < kPoolSpins + kPoolYields; ++spin) {
    if (atomic_load(&self->round) == round) return;
    /* With more threads than cores, the one that we wait for needs this core. */
    if (spin >= kPoolSpins) sched_yield();
  }
  pthread_mutex_lock(&self->mutex);
  atomic_fetch_add(&self->sleepers, 1);
  while (atomic_load(&self->round) != round) pthread_cond_wait(&self->wake, &self->mutex);
  atomic_fetch_sub(&self->sleepers, 1);
  pthread_mutex_unlock(&self->mutex);
}

static void* pool_work(void* argument) {
  const pool_worker* worker = (const pool_worker*)argument;
  pool* self = worker->pool;
  for (unsigned round = 1;; ++round) {
    pool_wait_for(self, round);
    if (self->task == NULL) return NULL;
    if (worker->index < self->count) self->task(self->closure, worker->index);
    atomic_fetch_sub(&self->busy, 1);
  }
}

static void pool_announce(pool* self, int count, void (*task)(void* closure, int i), void* closure) {
  self->task = task;
  self->closure = closure;
  self->count = count;
  atomic_store(&self->busy, self->size - 1);
  atomic_fetch_add(&self->round, 1);
  if (atomic_load(&self->sleepers) == 0) return;
  pthread_mutex_lock(&self->mutex);
  pthread_cond_broadcast(&self->wake);
  pthread_mutex_unlock(&self->mutex);
}

/* `count` is from 1 to the pool's size. */
static void pool_for(void* argument, int count, void (*task)(void* closure, int i), void* closure) {
  pool* self = (pool*)argument;
  pool_announce(self, count, task, closure);
  task(closure, 0);
  for (unsigned spin = 0; atomic_load(&self->busy) != 0; ++spin) {
    if (spin >= kPoolSpins) sched_yield();
  }
}

/* Starts as many of the threads as the system allows. `stack_bytes` is the model's NAME_STACK_BYTES. */
static void pool_start(pool* self, int threads, size_t stack_bytes) {
  const size_t spare_stack = (size_t)256 << 10;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes + spare_stack);
  pthread_mutex_init(&self->mutex, NULL);
  pthread_cond_init(&self->wake, NULL);
  atomic_init(&self->round, 0);
  atomic_init(&self->busy, 0);
  atomic_init(&self->sleepers, 0);
  for (self->size = 1; self->size < threads && self->size < kPoolMostThreads; ++self->size) {
    pool_worker* worker = &self->workers[self->size];
    worker->pool = self;
    worker->index = self->size;
    if (pthread_create(&worker->thread, &attributes, pool_work, worker) != 0) break;
  }
  pthread_attr_destroy(&attributes);
}

static void pool_stop(pool* self) {
  pool_announce(self, 0, NULL, NULL);
  for (int k = 1; k < self->size; ++k) pthread_join(self->workers[k].thread, NULL);
  pthread_cond_destroy(&self->wake);
  pthread_mutex_destroy(&self->mutex);
}

#endif
