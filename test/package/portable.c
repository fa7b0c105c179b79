/* Prints a checksum of each entry point's output. On Windows, each task gets a new thread, whose stack has to grow. */
#include <stdio.h>

#include "model.h"

#ifdef _WIN32
#include <windows.h>

static void (*next_task)(void*, int);
static void* next_closure;

static DWORD WINAPI run_task(void* index) {
  next_task(next_closure, (int)(intptr_t)index);
  return 0;
}

static void parallel_for(void* pool, int count, void (*task)(void*, int), void* closure) {
  next_task = task;
  next_closure = closure;
  for (intptr_t i = 0; i < count; ++i)
    WaitForSingleObject(CreateThread(NULL, 0, run_task, (void*)i, 0, NULL), INFINITE);
}
#else
static void parallel_for(void* pool, int count, void (*task)(void*, int), void* closure) {
  for (int i = 0; i < count; ++i) task(closure, i);
}
#endif

static float x[MODEL_ROWS_X_ELEMENTS], y[MODEL_ROWS_X_ELEMENTS];
static _Alignas(64) char workspace[1 << 22];

static void print(int status) {
  uint32_t sum = 0;
  for (size_t k = 0; k < sizeof y; ++k) sum = sum * 31 + ((const unsigned char*)y)[k];
  printf("%s on %s: %08x\n", model_status_message(status), model_cpu_level(), (unsigned)sum);
}

int main(void) {
  const tenfuse_threads threads = {parallel_for, NULL, 3};
  for (int k = 0; k < MODEL_ROWS_X_ELEMENTS; ++k) x[k] = (float)(k % 23) / 8;
  print(model_rows_run(x, y, workspace, &threads));
  print(model_strokes_run(x, y, 100, workspace, &threads));
  return MODEL_STACK_BYTES < 16384;
}
