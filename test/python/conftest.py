import copy
import subprocess
import sys
import textwrap

import pytest
import torch

import tenfuse


@pytest.fixture(autouse=True)
def fresh_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.manual_seed(0)
    torch.compiler.reset()
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(params=["compile", "load", "load_functional"])
def door(request, tmp_path):
    """Each way from a module to a `Compiled`."""

    def through_file(model, args, shapes=None, example_kwargs=None):
        program = torch.export.export(copy.deepcopy(model), args, example_kwargs, dynamic_shapes=shapes)
        if request.param == "load_functional":
            program = program.run_decompositions({})
        torch.export.save(program, tmp_path / "model.pt2")
        return tenfuse.load(tmp_path / "model.pt2")

    return tenfuse.compile if request.param == "compile" else through_file


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a new interpreter, outside the checkout, and returns what it printed."""

    def run(program, python=sys.executable):
        (tmp_path / "program.py").write_text(textwrap.dedent(program))
        done = subprocess.run([python, "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
