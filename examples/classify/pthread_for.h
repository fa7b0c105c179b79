/* A parallel-for on POSIX threads, in the form that a compiled model takes.
 *
 * It starts threads for each loop, which is short to read. ../generate/pool.h keeps them, and is quicker. */
#ifndef PTHREAD_FOR_H
#define PTHREAD_FOR_H

#include <pthread.h>

#define PTHREAD_FOR_THREADS 4

typedef struct pthread_for_job {
  void (*task)(void* closure, int i);
  void* closure;
  int i;
  int has_thread;
  pthread_t thread;
} pthread_for_job;

static void* pthread_for_run(void* argument) {
  const pthread_for_job* job = (const pthread_for_job*)argument;
  job->task(job->closure, job->i);
  return NULL;
}

/* `count` is at most PTHREAD_FOR_THREADS. */
static void pthread_for(void* pool, int count, void (*task)(void* closure, int i), void* closure) {
  pthread_for_job jobs[PTHREAD_FOR_THREADS];
  (void)pool;
  for (int i = 0; i < count; ++i) {
    jobs[i].task = task;
    jobs[i].closure = closure;
    jobs[i].i = i;
    jobs[i].has_thread = i > 0 && pthread_create(&jobs[i].thread, NULL, pthread_for_run, &jobs[i]) == 0;
  }
  for (int i = 0; i < count; ++i) {
    if (jobs[i].has_thread) {
      pthread_join(jobs[i].thread, NULL);
    } else {
      task(closure, i);
    }
  }
}

#endif
