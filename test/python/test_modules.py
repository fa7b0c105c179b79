"""Entry points, shared weights, and saved files."""

import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import tenfuse


class Memory(nn.Module):
    def __init__(self, writes):
        super().__init__()
        torch.manual_seed(1)
        self.writes, self.layer = writes, nn.Linear(128, 200)
        self.inner = nn.Module()
        self.inner.register_buffer("total", torch.ones(200))

    def forward(self, x):
        y = self.layer(x).sum(0)
        return {"y": self.inner.total.add_(y) * 1 if self.writes else self.inner.total - y}


@pytest.fixture
def module(tmp_path):
    torch.export.save(export(Memory(False), (torch.randn(1, 128),)), tmp_path / "read.pt2")
    write = export(Memory(True), (torch.randn(4, 128),), dynamic_shapes=({0: Dim("n")},))
    return tenfuse.Module({"write": write, "read": tmp_path / "read.pt2"})


@torch.no_grad()
def test_entry_points_share_one_state(module):
    x, eager = torch.randn(3, 128), Memory(True)
    assert_close(module.write(x), eager(x))
    eager.writes = False
    assert_close(module["read"](x[:1]), eager(x[:1]))
    assert_close(torch.from_dlpack(module.state["inner.total"]), eager.inner.total)
    module.reset()
    assert_close(module.read(x[:1]), Memory(False)(x[:1]))
    with pytest.raises(AttributeError, match="it has write, read"):
        module.step(x)


@torch.no_grad()
def test_forks_run_at_once_and_leave_each_other_alone(module):
    inputs = [torch.randn(n, 128) for n in (1, 2, 5, 9)]

    def talk(own, x):
        return [own.write(x)["y"] for _ in range(30)][-1]

    alone = [talk(module.fork(), x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(talk, [module.fork() for _ in inputs], inputs))
    assert all(map(torch.equal, alone, together))
    assert torch.from_dlpack(module.state["inner.total"]).eq(1).all()


@torch.no_grad()
@pytest.mark.parametrize("how", ["copy", "mmap", "pickle"])
def test_a_saved_module_gives_the_same_bits(module, tmp_path, how):
    x = torch.randn(3, 128)
    module.write(x)
    module.save(tmp_path / "m.tenfuse")
    loaded = (
        pickle.loads(pickle.dumps(module))
        if how == "pickle"
        else tenfuse.load(tmp_path / "m.tenfuse", mmap=how == "mmap")
    )
    assert torch.equal(loaded.write(x)["y"], module.write(x)["y"])
    assert (tmp_path / "m.tenfuse").stat().st_size < 1.15 * 128 * 200 * 4


def test_loading_needs_no_pytorch(module, tmp_path, run_python):
    module.save(tmp_path / "m.tenfuse")
    program = """
        import sys, numpy, tenfuse
        print(float(tenfuse.load("m.tenfuse").write(numpy.ones((2, 128), "float32"))["y"][7]), "torch" in sys.modules)
    """
    assert run_python(program) == f"{module.write(torch.ones(2, 128))['y'][7].item()} False"


@torch.no_grad()
def test_a_compiled_forks_resets_and_saves(tmp_path):
    model, x = Memory(True), torch.randn(2, 128)
    fast = tenfuse.compile(model, (x,))
    first, other = fast(x)["y"], fast.fork()
    fast.save(tmp_path / "m.tenfuse")
    fast.reset()
    assert model.inner.total.eq(1).all()
    assert torch.equal(fast(x)["y"], first)
    loaded = tenfuse.load(tmp_path / "m.tenfuse")
    assert isinstance(loaded, tenfuse.Compiled)
    assert torch.equal(loaded(x)["y"], other(x)["y"])
    assert torch.equal(model.inner.total, first)


@torch.no_grad()
def test_a_fork_that_traces_again_keeps_its_own_state_and_the_first_weights():
    class Branching(Memory):
        def forward(self, x):
            return super().forward(x if x.shape[0] > 1 else -x)

    model, x = Branching(True), torch.randn(1, 128)
    fork = tenfuse.compile(model, (torch.randn(3, 128),), ({0: Dim.DYNAMIC},)).fork()
    model.layer.weight.zero_()
    assert_close(fork(x), Branching(True)(x))
    assert model.inner.total.eq(1).all()


@torch.no_grad()
def test_a_file_keeps_the_form_of_a_call_and_exact(tmp_path):
    layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval()
    layers[1].running_var.uniform_(0.5, 2)

    def function(pair, *, scale, name):
        return [layers(pair["a"]) * scale + pair[3], None], pair["a"].shape[0]

    pair, kwargs = {"a": torch.randn(5, 8), 3: torch.randn(8)}, {"scale": 2.5, "name": "x"}
    shapes = {"pair": {"a": {0: Dim("n")}, 3: None}, "scale": None, "name": None}
    fast = tenfuse.compile(function, (pair,), shapes, example_kwargs=kwargs, exact=True)
    fast.save(tmp_path / "m.tenfuse")
    loaded = tenfuse.load(tmp_path / "m.tenfuse")
    (y, nothing), rows = loaded(pair, **kwargs)
    assert torch.equal(y, fast(pair, **kwargs)[0][0]) and nothing is None and type(rows) is int
    with pytest.raises(tenfuse.Error, match="'scale' was 2"):
        loaded(pair, scale=1.0, name="x")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_exported_program_keeps_its_conditions(is_loaded, tmp_path):
    class Halves(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] % 2 == 0 else x

    program = export(Halves(), (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    if is_loaded:
        torch.export.save(program, tmp_path / "p.pt2")
        program = torch.export.load(tmp_path / "p.pt2")
    fast = tenfuse.compile(program)
    assert fast(torch.ones(6)).eq(2).all()
    with pytest.raises(tenfuse.Error):
        fast(torch.ones(5))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(1001, 96), nn.Linear(96, 1001, bias=False)
        self.out.weight = self.table.weight

    def forward(self, ids):
        return self.out(self.table(ids))


LAYERS = {
    "tied": lambda: (Tied(), torch.randint(1001, (7,))),
    "convolution": lambda: (nn.Sequential(nn.Conv2d(48, 70, 3, 2), nn.BatchNorm2d(70)), torch.randn(1, 48, 6, 6)),
    "channels last": lambda: (nn.Conv2d(48, 64, 3, 2).to(memory_format=torch.channels_last), torch.randn(2, 48, 5, 5)),
    "lstm": lambda: (nn.LSTM(80, 80), torch.randn(3, 2, 80)),
    "transformer": lambda: (nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), torch.randn(2, 5, 128)),
}


@torch.no_grad()
@pytest.mark.parametrize("name", LAYERS)
def test_large_weights_are_packed_once_and_for_all(name, tmp_path):
    model, x = LAYERS[name]()
    fast = tenfuse.compile(model.eval(), (x,))
    assert_close(fast(x), model(x), atol=1e-4, rtol=1e-5)
    assert "from_panels" not in str(fast.graph)
    fast.save(tmp_path / "m.tenfuse")
    packed = tenfuse._core.load_models(tmp_path / "m.tenfuse", False, False)[""].graph
    assert "from_panels" in str(packed)
    # Lowering packs nothing itself.
    assert ".operand" not in packed.show("nests") and ".operand" in fast.graph.show("nests")
    assert_close(tenfuse.Compiled(packed)(x), tenfuse.Compiled(fast.graph)(x), atol=0, rtol=0)


def resident_bytes():
    gc.collect()
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


@torch.no_grad()
@pytest.mark.parametrize("door", ["compile", "freeze"])
def test_all_shapes_share_one_copy_that_goes_with_the_model(door):
    def run(model, width):
        inputs = [torch.randn(rows, width) for rows in (1, 7, 40)]
        if door == "compile":
            return [tenfuse.compile(model, (x,)) for x in inputs]
        fast = torch.compile(model, backend="tenfuse", dynamic=False, options={"freeze": True})
        for x in inputs:
            assert_close(fast(x), model(x))
        return fast

    run(nn.Linear(256, 256), 256)
    start, weight_bytes = resident_bytes(), 2 * 4096 * 4096 * 4
    model = nn.Sequential(nn.Linear(4096, 4096), nn.Linear(4096, 4096))
    kept = run(model, 4096)
    assert 1.9 < (resident_bytes() - start) / weight_bytes < 2.15
    del model, kept
    resident_bytes()
    assert (resident_bytes() - start) / weight_bytes < 0.15
