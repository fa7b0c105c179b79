"""Object files of exported models, from C and through a foreign-function interface."""

import collections
import ctypes
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from doors import module_of
from torch import nn
from torch.export import Dim

import tenfuse

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = Path(tenfuse.__file__).with_name("tenfuse")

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


Heads = collections.namedtuple("Heads", ["mean", "rest"])
torch.utils._pytree._register_namedtuple(Heads, serialized_type_name="test_objects.Heads")


@pytest.mark.parametrize("door", ["compile", "load"], indirect=True)
def test_the_header_has_the_models_own_names(door, tmp_path):
    model = module_of(lambda _, x: (Heads(x.mean(0), {"a*/b": x + 1, "none": None, "x": [x * 2]}), x * 3))
    door(model, (torch.ones(3, 2),), ({0: Dim("length", min=3, max=50)},)).save_object(tmp_path / "m.o", name="m")
    header = " ".join((tmp_path / "m.h").read_text().split())
    # An archive does not keep the name of a Dim.
    size = "length" if door is tenfuse.compile else "x_size_0"
    outputs = "float* output_0_mean, float* output_0_rest_a_b, float* output_0_rest_x_0, float* output_3"
    assert f"m_run(const float* x, {outputs}, int64_t {size}," in header
    assert f"#define M_{size.upper()}_MIN 3 #define M_{size.upper()}_MAX 50" in header


def aligned(size):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


def test_a_shared_library_needs_no_header(tmp_path):
    layer, x = nn.Linear(128, 128), torch.randn(3, 128)
    models = {
        "add": module_of(lambda self, x: self.total.add_(self.layer(x)).sum(), layer=layer, total=torch.ones(3, 128)),
        "peek": module_of(lambda self: self.total * 2, total=torch.ones(3, 128)),
    }
    module = tenfuse.Module({name: torch.export.export(each, (x,) * (name == "add")) for name, each in models.items()})
    module.add(x)
    module.save_object(tmp_path / "lib.so", cpu="native")

    library = ctypes.CDLL(str(tmp_path / "lib.so"))
    library.model_status_message.restype = ctypes.c_char_p
    state, workspace = aligned(library.model_state_bytes()), aligned(library.model_add_workspace_bytes(None))
    total, peeked = (
        aligned(n) for n in (library.model_add_buffer_bytes(None, 1), library.model_peek_buffer_bytes(None, 0))
    )
    assert library.model_init_state(state.ctypes) == 0
    assert library.model_add_run(state.ctypes, x.numpy().ctypes, total.ctypes, workspace.ctypes, None) == 0
    assert library.model_peek_run(state.ctypes, peeked.ctypes, None, None) == 0
    assert (total.tobytes(), peeked.tobytes()) == (module.add(x).numpy().tobytes(), module.peek().numpy().tobytes())
    assert b"state" in library.model_status_message(library.model_peek_run(None, peeked.ctypes, None, None))
    assert [library.model_status_message(code) for code in (-1, 1000)] == [b"unknown status"] * 2


def test_compiling_holds_one_copy_of_the_weights(tmp_path):
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(40)))
    for name, rows in ("one", 1), ("many", 8):
        torch.export.save(torch.export.export(model, (torch.ones(rows, 1024),)), tmp_path / f"{name}.pt2")

    def peak_bytes(*arguments):
        # A child of this process would count its parent's pages too.
        measure = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1)[2])"
        command = [sys.executable, "-c", measure, COMMAND, "compile", *arguments, "-o", "m.o"]
        return 1024 * int(subprocess.check_output(command, cwd=tmp_path))

    idle, weights = peak_bytes(EXAMPLES / "gated_gelu.ir"), sum(each.nbytes for each in model.parameters())
    assert peak_bytes("one.pt2", "many.pt2") - idle < 1.3 * weights
    assert (tmp_path / "m.o").stat().st_size < 1.01 * weights


def test_the_language_model_example_generates_what_the_module_does(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=300, num_hidden_layers=1, **sizes))
    runpy.run_path(EXAMPLES / "generate/export_llama.py")["export"](llama, tmp_path)
    entries, prompt = {name: tmp_path / f"{name}.pt2" for name in ("prompt", "step")}, torch.tensor([5, 6, 7])
    with torch.no_grad():
        torch.testing.assert_close(tenfuse.Module(entries).prompt(prompt)["logits"], llama(prompt[None]).logits[:, -1])
    module = tenfuse.Module(entries, quantize="int8")
    tokens = [module.prompt(prompt)["logits"].argmax(1)]
    for _ in range(127):
        tokens.append(module.step(tokens[-1])["logits"].argmax(1))

    (tmp_path / "vocabulary").write_text("".join(f"{token} \0" for token in range(300)))
    for command in (
        [COMMAND, "compile", *entries.values(), "-o", "lm.o", "--quantize", "int8", "--weights", "weights"],
        ["cc", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-I.", EXAMPLES / "generate/generate.c", "lm.o"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    for threads in "1", "3":
        text = subprocess.check_output(["./a.out", "weights", "vocabulary", threads, "5", "6", "7"], cwd=tmp_path)
        assert list(map(int, text.split())) == torch.cat(tokens).tolist()
