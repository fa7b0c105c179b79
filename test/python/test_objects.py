"""Object files whose memory is sized by data, from a C program."""

import subprocess

import torch
from doors import module_of

import tenfuse

PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void) {
  const float x[6] = {3, -1, 2, -5, 8, 1};
  for (int64_t capacity = 3; capacity <= 4; ++capacity) {
    float result[5] = {0, 0, 0, 0, 0};
    int64_t found = 0;
    void* workspace = aligned_alloc(64, model_workspace_bytes(&capacity) / 64 * 64 + 64);
    const int status = model_run(x, result, &found, capacity, workspace, NULL);
    if (status == MODEL_CAPACITY_TOO_SMALL) printf("too small, %g\n", result[capacity]);
    if (status == MODEL_OK)
      printf("%d: %g %g %g %g %g\n", (int)found, result[0], result[1], result[2], result[3], result[4]);
    free(workspace);
  }
}
"""


def test_a_capacity_that_is_too_small_is_a_status(tmp_path):
    def positive(_, x):
        return torch.cond(x.sum() > 0, torch.neg, torch.clone, (x[x > 0].sort().values,))

    tenfuse.compile(module_of(positive), (torch.randn(6),)).graph.save_object(tmp_path / "model.o")
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "model.o", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main", text=True) == "too small, 0\n4: -1 -2 -3 -8 0\n"
