/* generate WEIGHTS VOCABULARY THREADS TOKEN... continues a prompt with the likeliest token at each step. */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lm.h"
#include "pool.h"

enum { kTokens = LM_STEP_LOGITS_ELEMENTS, kMostNewTokens = 128 };

static _Alignas(64) char state[LM_STATE_BYTES];
static _Alignas(64) char workspace[LM_MAX_WORKSPACE_BYTES];
static int64_t prompt[LM_PROMPT_TOKENS_MAX_ELEMENTS];
static float logits[kTokens];
static const char* texts[kTokens];
static pool workers;

static void fail(const char* subject, const char* problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(const char* subject, int status) {
  if (status != LM_OK) fail(subject, lm_status_message(status));
}

static const char* map_file(const char* path, size_t* bytes) {
  struct stat status;
  const int file = open(path, O_RDONLY);
  if (file < 0 || fstat(file, &status) != 0) fail(path, "cannot open it");
  *bytes = (size_t)status.st_size;
  const void* data = mmap(NULL, *bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) fail(path, "cannot map it");
  close(file);
  return data;
}

/* The file has each token's text, and a zero after it. A token with none ends the reply. */
static void read_vocabulary(const char* path) {
  size_t bytes;
  const char* next = map_file(path, &bytes);
  const char* end = next + bytes;
  for (int token = 0; token < kTokens; ++token) {
    texts[token] = next;
    next = memchr(next, 0, (size_t)(end - next));
    if (next++ == NULL) fail(path, "it has too few tokens");
  }
}

static int64_t likeliest(void) {
  int64_t best = 0;
  for (int token = 1; token < kTokens; ++token) best = logits[token] > logits[best] ? token : best;
  return best;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  const int length = argc - 4;
  if (length < 1) fail("usage", "generate WEIGHTS VOCABULARY THREADS TOKEN...");
  if (length > LM_PROMPT_TOKENS_MAX_ELEMENTS) fail("the prompt", "it is too long");
  for (int k = 0; k < length; ++k) prompt[k] = atoll(argv[4 + k]);
  size_t bytes;
  const void* weights = map_file(argv[1], &bytes);
  check(argv[1], lm_check_weights(weights, bytes));
  read_vocabulary(argv[2]);
  pool_start(&workers, atoi(argv[3]), LM_STACK_BYTES);
  const tenfuse_threads threads = {pool_for, &workers, workers.size};

  check("the state", lm_init_state(weights, state));
  check("the prompt", lm_prompt_run(weights, state, prompt, logits, length, workspace, &threads));
  const double start = seconds();
  int count = 0;
  for (int64_t token = likeliest(); count < kMostNewTokens && texts[token][0] != 0; token = likeliest(), ++count) {
    fputs(texts[token], stdout);
    fflush(stdout);
    check("a step", lm_step_run(weights, state, &token, logits, workspace, &threads));
  }
  putchar('\n');
  fprintf(stderr, "%.1f tokens a second; %s, %d threads\n", count / (seconds() - start), lm_cpu_level(), workers.size);
  pool_stop(&workers);
  return 0;
}
