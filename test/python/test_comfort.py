"""What a user sees from day to day: errors in their own words, reprs, threads, profiles, progress and NumPy's files."""

import os
import pickle
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from doors import module_of
from torch import nn
from torch.export import Dim

import tenfuse

COMMAND = Path(tenfuse.__file__).with_name("tenfuse")
LENGTH = {0: Dim("length", max=9)}


def scaled():
    model = module_of(lambda _, x, scale: {"y": x * scale, "total": x.sum()})
    return model, (torch.ones(3, 2), torch.ones(3, 1)), (LENGTH, LENGTH)


def test_errors_and_the_repr_use_the_names_of_dims(tmp_path):
    fast = tenfuse.compile(*scaled())
    fast.save(tmp_path / "saved")
    for each in fast, tenfuse.load(tmp_path / "saved"):
        assert repr(each) == (
            "<tenfuse.Compiled (x: float32[length, 2], scale: float32[length, 1])"
            " -> (y: float32[length, 2], total: float32[])>"
        )
    for each in fast, pickle.loads(pickle.dumps(fast)):
        with pytest.raises(tenfuse.Error, match=r"length must be at most 9 \(with length = 10\).* axis 0 of input 'x'"):
            each(torch.ones(10, 2), torch.ones(10, 1))
        with pytest.raises(tenfuse.Error, match=r"'scale' must be float32\[length, 1\] \(with length = 4\).* axis 0"):
            each(torch.ones(4, 2), torch.ones(5, 1))


def test_an_archives_sizes_are_named_by_input_and_axis(tmp_path):
    model, examples, shapes = scaled()
    torch.export.save(torch.export.export(model, examples, dynamic_shapes=shapes), path := tmp_path / "model.pt2")
    module = tenfuse.Module({"run": path})
    assert repr(module).startswith("<tenfuse.Module\n  run(x: float32[x.size(0), 2], scale: ")
    with pytest.raises(tenfuse.Error, match=r"^x.size\(0\) must be at most 9"):
        module.run(torch.ones(10, 2), torch.ones(10, 1))
    assert b"float32[7, 2]" in subprocess.check_output([COMMAND, "run", path, "--size", "x.size(0)=7"])


def test_no_error_names_a_flag_of_the_command():
    with pytest.raises(tenfuse.Error, match="incomplete type") as raised:
        tenfuse.Compiled(tenfuse.Graph.parse("graph(%x : Tensor):\n  return (%x)"))
    assert "--" not in str(raised.value)


@pytest.mark.parametrize("tier", ["asmjit", "llvm", "interp"])
@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: nn.functional.embedding(i, x).softmax(1), 2**40 + 1),
        (lambda x, i: x[i] + 1, -11),
        (lambda x, i: x.index_add_(0, i, torch.ones(300, 64)), 10),
    ],
    ids=["embedding", "from_the_end", "in_place"],
)
def test_a_bad_index_gives_its_value_and_its_bound(function, bad, tier):
    x, indices = torch.zeros(10, 64), torch.arange(300) % 10
    fast = tenfuse.compile(function, (x.clone(), indices), ({0: Dim.AUTO}, None), tier=tier)
    indices[277] = bad
    with pytest.raises(tenfuse.Error, match=f"an index is out of range: {bad}, for a dimension of size 10$"):
        fast(x, indices)
    assert not x.any()


def test_threads_limits_a_call(run_python):
    graph = "graph(%x : Float(1000000)):\\n %y = aten::exp(%x)\\n return (%y)"
    program = f"""
        import os, numpy, tenfuse
        open("graph.ir", "w").write("{graph}")
        fast, x = tenfuse.load("graph.ir", threads=1, tier="asmjit"), numpy.ones(1000000, "float32")
        before = len(os.listdir("/proc/self/task"))
        for call in lambda: fast(x), lambda: fast.fork()(x), lambda: fast(x, threads=2):
            call()
            print(len(os.listdir("/proc/self/task")) - before, end=" ")
    """
    assert run_python(program) == ("0 0 1" if os.cpu_count() > 1 else "0 0 0")


def test_threads_is_checked_and_yields_to_the_models_own_argument():
    with pytest.raises(ValueError, match="threads must be from 1 to 1024, or None, not 0"):
        tenfuse.compile(torch.neg, torch.ones(2), threads=0)
    fast = tenfuse.compile(lambda threads: threads + 1, torch.ones(2), threads=2)
    assert (fast.threads, fast(threads=torch.ones(2)).tolist()) == (2, [2, 2])


def test_a_profile_has_each_kernel_and_leaves_the_state():
    model = module_of(
        lambda self, x: self.total.add_(self.layer(x).relu()), layer=nn.Linear(8, 8), total=torch.zeros(8)
    )
    report = tenfuse.compile(model, torch.ones(8)).profile(x=torch.ones(8))
    assert any("aten::linear" in kernel.ops and kernel.seconds > 0 for kernel in report.kernels)
    assert "relu" in str(report)
    assert not model.total.any()


def test_progress_shows_on_a_terminal_alone_and_is_erased(capfd):
    tenfuse.compile(torch.neg, torch.ones(2))
    assert "tenfuse:" not in capfd.readouterr().err
    screen, terminal = pty.openpty()
    own = os.dup(2)
    os.dup2(terminal, 2)
    try:
        tenfuse.compile(torch.neg, torch.ones(2))
    finally:
        os.dup2(own, 2)
    shown = os.read(screen, 10000)
    for each in screen, terminal, own:
        os.close(each)
    assert shown.startswith(b"\33[Ktenfuse: exporting the model\r")
    assert shown.endswith(b"\33[K")


def test_another_pytorch_that_lacks_a_name_is_blamed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert tenfuse.compile(torch.neg, torch.ones(1))(torch.ones(1)) == -1
    # As when it cannot import what it needs.
    for name in "_export", "_backend":
        monkeypatch.setitem(sys.modules, f"tenfuse.{name}", None)
        monkeypatch.delattr(tenfuse, name, raising=False)
    with pytest.raises(tenfuse.Error, match=r"PyTorch 2\.99\.0 is newer than 2\.14"):
        tenfuse.compile(torch.neg, torch.ones(1))
    with pytest.raises(Exception, match=r"PyTorch 2\.99\.0 is newer than 2\.14"):
        torch.compile(lambda x: x + 1, backend="tenfuse")(torch.ones(1))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`tenfuse run` on a graph that returns copies of its inputs."""
    monkeypatch.chdir(tmp_path)

    def command(names, *arguments):
        inputs = ", ".join(f"%{name} : Tensor" for name in names)
        Path("g.ir").write_text(f"graph({inputs}):\n  return ({inputs.replace(' : Tensor', '')})\n")
        return subprocess.run([COMMAND, "run", "g.ir", *arguments], capture_output=True, text=True).stderr

    return command


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_and_out(run, save):
    arrays = [
        np.arange(6).reshape(2, 3).astype(code) for code in ("?", "u1", "i1", "i2", ">i4", "i8", "f2", ">f4", "f8")
    ]
    arrays += [np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)), np.array(2.5), np.zeros((0, 2)), np.arange(3)]
    named = {f"x{k}": each for k, each in enumerate(arrays)}
    save("in.npz", **named, unused=np.array(["text"]))
    assert run(named, "-i", "in.npz", "-o", "out.npz") == ""
    with np.load("out.npz") as outputs:
        for k, each in enumerate(arrays):
            np.testing.assert_array_equal(
                outputs[f"output_{k}"], each.astype(each.dtype.newbyteorder("=")), strict=True
            )


def test_npy_goes_by_its_files_name_or_the_one_given(run):
    np.save("x.npy", [1.0, 2.0])
    np.save("other.npy", [3])
    assert run("x", "-i", "other.npy", "-o", "y.npy") == ""
    assert np.load("y.npy").tolist() == [3]
    assert run("xy", "-i", "x.npy", "-i", "y=other.npy", "-o", "y.npz") == ""
    assert [each.tolist() for each in np.load("y.npz").values()] == [[1, 2], [3]]
    assert "a .npy holds one array, and there are 2" in run("xy", "-i", "x.npy", "-i", "y.npy", "-o", "z.npy")
    assert "has a tensor named 'x' too" in run("xy", "-i", "x.npy", "-i", "x=y.npy")


def test_other_files_are_refused_by_name(run):
    np.save("whole.npy", np.ones(100))
    np.save("objects.npy", np.array([{}]))
    whole = Path("whole.npy").read_bytes()
    for content, fault in [
        (b"version https://git-lfs.example/spec/v1\noid sha256:0\nsize 1\n", "this is a Git LFS pointer"),
        (pickle.dumps({}), "this is a pickle"),
        (Path("objects.npy").read_bytes(), "has the dtype '|O'"),
        (whole[:-1], "cut short"),
        (whole[:40], "cut short"),
        (whole.replace(b"(100,)", b"(-10,)"), "damaged"),
        (whole.replace(b"(100,)", b"(1x0,)"), "damaged"),
    ]:
        Path("x.npy").write_bytes(content)
        assert fault in run("x", "-i", "x.npy")
    Path("model.pt2").write_text("version https://git-lfs.example/spec/v1\n")
    for path, fault in ("model.pt2", "this is a Git LFS pointer"), ("whole.npy", "a NumPy array; expected a graph"):
        with pytest.raises(tenfuse.Error, match=fault):
            tenfuse.load(path)
