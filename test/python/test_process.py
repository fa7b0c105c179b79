"""The package in a process of its own: installed, forked, spawned, and beside other libraries."""

import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch

import tenfuse

ROOT = Path(__file__).parents[2]


@pytest.fixture
def archive(tmp_path):
    """`model.pt2`, which gives 1,500,000 for a million halves."""
    model = type("Total", (torch.nn.Module,), {"forward": lambda self, x: (x.abs() * 3).sum()})()
    torch.export.save(torch.export.export(model, (torch.ones(1_000_000),)), tmp_path / "model.pt2")
    return tmp_path / "model.pt2"


LOAD = "tenfuse.load('model.pt2', tier='llvm')"
HALVES = "numpy.full(1_000_000, 0.5, 'float32')"


def test_load_needs_no_torch(archive, run_python):
    program = f"import sys, numpy, tenfuse; print(float({LOAD}({HALVES})), 'torch' in sys.modules)"
    assert run_python(program) == "1500000.0 False"


def test_the_command_is_in_the_package(archive):
    done = subprocess.run([sys.executable, "-m", "tenfuse", "run", archive], capture_output=True, text=True)
    assert done.stdout.startswith("output_0: float32[]"), done.stderr
    assert metadata.version("tenfuse") == tenfuse.__version__


def test_the_library_needs_no_llvm_and_no_libtorch():
    needs = subprocess.run(["ldd", tenfuse._core.__file__], capture_output=True, text=True, check=True).stdout
    assert "libtenfuse" in needs
    assert not re.search(r"libLLVM|libtorch|not found", needs)


@pytest.mark.parametrize("imports", ["numba, tenfuse", "tenfuse, numba"])
def test_beside_numbas_llvm(archive, run_python, imports):
    program = f"""
        import numpy, {imports}
        double = lambda x: numba.njit(lambda x: x * 2)(x)
        print(double(1), float({LOAD}({HALVES})), double(2.0))
    """
    assert run_python(program) == "2 1500000.0 4.0"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_worker_after_the_parent_used_its_threads(archive, run_python, method):
    program = f"""
        import multiprocessing, numpy, tenfuse
        if __name__ == "__main__":
            fast = {LOAD}
            fast({HALVES})
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(*map(float, pool.map(fast, [{HALVES}] * 2)))
    """
    assert run_python(program) == "1500000.0 1500000.0"


def test_a_child_that_imports_after_the_fork_has_threads(archive, run_python):
    program = f"""
        import os, signal, numpy, torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).sin()
        if os.fork() == 0:
            signal.alarm(60)
            import tenfuse
            print(float({LOAD}({HALVES})), len(os.listdir("/proc/self/task")) > 1, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(program) == "1500000.0 True"


def test_a_call_where_openmp_has_no_room_for_a_thread(archive, run_python):
    program = f"""
        import os, resource
        os.environ.update(OMP_NUM_THREADS="2", OMP_STACKSIZE="1G")
        import numpy, tenfuse
        fast, x = {LOAD}, {HALVES}
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20), resource.RLIM_INFINITY))
        print(float(fast(x)))
    """
    assert run_python(program) == "1500000.0"


CHAIN = """
        lines = [f"%{k + 1} = aten::{'tanh' if k % 2 else 'sin'}(%{k})" for k in range(LENGTH)]
        text = " ".join(["graph(%0 : Float(64)):", *lines, f"return (%{LENGTH})"])
"""


@pytest.mark.parametrize("tier", ["asmjit", "llvm", "interp"])
def test_on_a_small_stack(run_python, tier):
    program = f"""
        import threading, numpy, tenfuse
        {CHAIN.replace("LENGTH", "600")}
        def work():
            print(tenfuse.Compiled(tenfuse.Graph.parse(text), tier="{tier}")(numpy.zeros(64, "float32")).sum())
        threading.stack_size(64 * 1024)
        threading.Thread(target=work).start()
    """
    assert run_python(program) == "0.0"


def test_ctrl_c_ends_a_compile(run_python):
    program = f"""
        import os, signal, threading, tenfuse
        {CHAIN.replace("LENGTH", "200_000")}
        graph, fast = tenfuse.Graph.parse(text), tenfuse.Compiled.__new__(tenfuse.Compiled)
        # A shell's background job starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            tenfuse._core.Function.__init__(fast, graph, "llvm", False)
        except KeyboardInterrupt:
            try:
                fast()
            except TypeError as error:
                print(error)
    """
    assert run_python(program) == "this object was not initialised"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates x86 processors")
def test_on_a_processor_below_our_level(tmp_path):
    def command(cpu, *words):
        program = Path(tenfuse.__file__).parent / "tenfuse"
        return subprocess.run(
            ["qemu-x86_64", "-cpu", cpu, program, *words], capture_output=True, text=True, cwd=tmp_path
        )

    torch.export.save(torch.export.export(torch.nn.Linear(8, 40), (torch.ones(8, 8),)), tmp_path / "model.pt2")
    assert "lacks part of x86-64-v3" in command("Haswell,-f16c", "run", "model.pt2").stderr
    objects = []
    for cpu in "Nehalem", "Haswell":
        assert command(cpu, "compile", "model.pt2", "-o", "m.o", "--target", "aarch64-linux-gnu").returncode == 0
        objects.append((tmp_path / "m.o").read_bytes())
    assert objects[0] == objects[1]


def test_calls_follow_set_num_threads(archive, run_python):
    program = f"""
        import os, numpy, torch, tenfuse
        fast, x = {LOAD}, {HALVES}
        def started(threads):
            torch.set_num_threads(threads)
            before = set(os.listdir("/proc/self/task"))
            fast(x)
            return len(set(os.listdir("/proc/self/task")) - before)
        print(started(1), started(3))
    """
    assert run_python(program) == "0 2"


def test_the_dask_example(run_python):
    assert run_python((ROOT / "examples/dask_map.py").read_text()).endswith("rows agree with eager")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/dynamic.md", "docs/modules.md", "docs/quantization.md"]
)
def test_the_manuals_examples(page, run_python):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    run_python("\n".join(blocks))
