"""tenfuse.compile, and tenfuse.load on the archives that PyTorch writes."""

import collections
import contextlib
import copy
import itertools
import math
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from doors import as_exported, module_of, whole_backend
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import tenfuse

Pair = namedtuple("Pair", ["low", "high"])


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 3))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self.weight = nn.Parameter(torch.randn(5, 3)[1:].t())

    def forward(self, x, position):
        self.rows[1:].index_copy_(0, position, x)
        with torch.no_grad():
            self.count += 1
        return self.rows.sum(0) @ self.weight * self.count


def test_nested_arguments_and_results(door):
    def forward(self, x, more, k, *, flag):
        y = x * k + more["a"] - more["b"][1] * more["b"][0]
        return {"y": y, "rest": [y.split(2), None, 3], "max": y.max(0)[1] + torch.tensor([1.0, float("inf")]) * flag}

    model, x = module_of(forward), torch.randn(3, 2)
    more = {"a": torch.randn(2), "b": [torch.randn(3, 1), torch.randn(())]}
    fast = door(model, (x, more, 2), example_kwargs={"flag": True})
    assert_close(fast(x, dict(reversed(more.items())), flag=True, k=2), model(x, more, 2, flag=True))
    with pytest.raises(tenfuse.Error, match="'k' was 2 in the example and is now 3"):
        fast(x, more, 3, flag=True)
    with pytest.raises(TypeError, match=r"\(x, more, k, flag=\), but got 1 by position"):
        fast(x)


def test_changing_buffers_carry_over_and_pickle(door):
    model = Cache()
    eager, x = copy.deepcopy(model), torch.randn(1, 3)
    fast = door(model, (x, torch.tensor([0])))
    for position in torch.tensor([[0], [2], [1]]):
        assert_close(fast(x, position), eager(x, position))
        fast = pickle.loads(pickle.dumps(fast))
    assert_close(torch.from_dlpack(fast.state["rows"]), eager.rows)


def test_dynamic_sizes_include_zero_and_one(door):
    model = module_of(lambda self, x, y: (torch.cat([x, x]).sum(1) * x.shape[0], (y[:, None] + x) / y.shape[0] ** 0.5))
    n = Dim("n", max=50)
    fast = door(model, (torch.randn(5, 3), torch.randn(5)), ({0: n}, {0: n}))
    for rows in 0, 1, 7, 50:
        x, y = torch.randn(rows, 3), torch.randn(rows)
        assert_close(fast(x, y), model(x, y))
    for rows, length in (4, 5), (51, 51):
        with pytest.raises(tenfuse.Error):
            fast(torch.randn(rows, 3), torch.randn(length))


def test_a_derived_dim_takes_the_sizes_that_the_exported_module_takes(door):
    model, n = module_of(lambda self, x, y: y[1:, None] + x), Dim("n", max=50)
    example, shapes = (torch.randn(5, 3), torch.randn(6)), ({0: n}, {0: n + 1})
    fast, exported = door(model, example, shapes), torch.export.export(model, example, dynamic_shapes=shapes).module()
    for rows in 2, 7, 50:
        x, y = torch.randn(rows, 3), torch.randn(rows + 1)
        assert_close(fast(x, y), exported(x, y))
    for rows, length in (1, 2), (4, 4), (51, 52):
        for function, error in (fast, tenfuse.Error), (exported, (AssertionError, RuntimeError)):
            with pytest.raises(error):
                function(torch.randn(rows, 3), torch.randn(length))


@as_exported
@pytest.mark.parametrize(
    "condition",
    [
        lambda n, m: n % 3 == 1,
        lambda n, m: n > m,
        lambda n, m: n != 5,
        lambda n, m: (n > 9) | (m < 6),
        lambda n, m: n * m < (n - 1) ** 2,
        lambda n, m: n / m > 1.3,
        lambda n, m: math.ceil(n / 2) == m,
        lambda n, m: max(n // 2, -m) + int(n * 0.75) >= 2 * m,
    ],
)
def test_sizes_for_which_python_would_branch_otherwise_are_refused(door, condition):
    model = module_of(lambda self, x: x + 1 if condition(*x.shape) else x - 1)
    fast = door(model, (torch.ones(7, 4),), ({0: Dim.AUTO, 1: Dim.AUTO},))
    refused = 0
    for shape in itertools.product(range(2, 12), range(2, 8)):
        x = torch.ones(shape)
        try:
            assert_close(fast(x), model(x))
        except tenfuse.Error:
            assert not condition(*shape) or "max" in condition.__code__.co_names, shape
            refused += 1
    assert refused > 0


Sides = namedtuple("Sides", ["Left", "right"])
torch.utils._pytree._register_namedtuple(Sides, serialized_type_name="test.Sides")


@as_exported
@pytest.mark.parametrize("changed", range(6))
def test_an_assumption_names_any_argument(door, changed):
    def forward(self, X, x, pair, table, *rest, **others):
        parts = X, x, pair.right, table["a b"], rest[0], others["key"]
        return X + 1 if parts[changed].shape[0] % 2 == 0 else X - 1

    def arguments(odd):
        a, b, c, d, e, f = (torch.ones(5 if k == odd else 4) for k in range(6))
        return (a, b, Sides(torch.ones(2), c), {"a b": d}, e), {"key": f}

    auto = {0: Dim.AUTO}
    shapes = {"X": auto, "x": auto, "pair": Sides(None, auto), "table": {"a b": auto}, "rest": (auto,)}
    args, kwargs = arguments(None)
    fast = door(module_of(forward), args, shapes | {"others": {"key": auto}}, example_kwargs=kwargs)
    for odd in range(6):
        args, kwargs = arguments(odd)
        with pytest.raises(tenfuse.Error, match="assumed") if odd == changed else contextlib.nullcontext():
            assert fast(*args, **kwargs)[0] == 2


def test_a_view_of_an_in_place_result_sees_the_write(door):
    def forward(self, x, rows):
        y = x.tanh()
        first, others = y.split([1, x.shape[0] - 1])
        return y.index_fill_(0, rows, 2).view(-1), first * 1, others * 1

    model, rows = module_of(forward), torch.tensor([0, 2])
    fast = door(model, (torch.randn(5, 3), rows), ({0: Dim("n", min=3)}, None))
    x = torch.randn(4, 3)
    assert_close(fast(x, rows), model(x, rows))


@as_exported
@pytest.mark.parametrize(
    "view", [lambda x: torch.einsum("ij->ji", x), lambda x: torch.broadcast_tensors(x, x[0])[0]], ids=["einsum", "list"]
)
def test_a_write_that_may_show_through_an_untracked_view_is_refused(door, view):
    model = module_of(lambda self, x: (view(x), x.add_(1)))
    with pytest.raises(tenfuse.Error, match="may share; clone it first"):
        door(model, (torch.ones(2, 3),))


def test_cond(door):
    model = module_of(lambda self, x: torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,)))
    fast = door(model, (torch.ones(3),))
    assert (fast(torch.ones(3))[0], fast(-torch.ones(3))[0]) == (2, -2)


def test_a_zero_dim_weight_is_no_python_number(door):
    model = module_of(lambda self, x: x * self.scale)
    model.scale = nn.Parameter(torch.tensor(0.1, dtype=torch.float64))
    x = torch.arange(5)
    assert_close(door(model, (x,))(x), model(x))


def test_missing_ops_are_listed_with_their_lines(door):
    def forward(self, x):
        return torch.linalg.inv(x) + torch.poisson(x)

    model = module_of(forward)
    with pytest.raises(tenfuse.Error, match=r"(?s)test_compile.py:\d+: aten::linalg_inv.*aten::poisson"):
        door(model, (torch.randn(3, 3),))


def test_ops_that_pytorch_can_decompose_and_autocast():
    def f(x):
        with torch.autocast("cpu"):
            y = x @ x
        return Pair(torch.kron(x, x) + torch.rot90(x).sum(), y)

    x = torch.randn(3, 3)
    result = tenfuse.compile(f, x)(x)
    assert_close((result.low, result.high), tuple(f(x)))


def test_weights_are_frozen():
    model, x = nn.Embedding(100, 4), torch.arange(3)
    fast, before = tenfuse.compile(model, x), model(x)
    model.weight.data.zero_()
    assert_close(fast(x), before)


def test_a_changed_input_is_seen_by_autograd():
    fast = tenfuse.compile(lambda x: x.add_(1) * 2, torch.ones(3))
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    assert fast(x).tolist() == [4, 4, 4]
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    frozen = np.ones(3, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(tenfuse.Error, match="read-only"):
        fast(frozen)


def test_numpy_arrays_and_any_strides():
    fast = tenfuse.compile(lambda x, keep: x * keep + 1, (torch.ones(3, 4), torch.ones(4, dtype=torch.bool)))
    keep = np.array([True, False, True, True])
    grid = np.arange(48, dtype=np.float32).reshape(6, 8)
    for x in grid[:3, :4], grid[::2, ::2], grid.T[:3, :4], grid[::-2, ::-2], np.broadcast_to(grid[0, :4], (3, 4)):
        result = fast(x, keep)
        assert isinstance(result, np.ndarray)
        np.testing.assert_array_equal(result, x * keep + 1)


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        (torch.ones(4), tenfuse.Error, r"'x' must be float32\[3\], found float32\[4\]"),
        (np.ones(3), tenfuse.Error, r"found float64\[3\]"),
        (torch.ones(3, dtype=torch.complex64), tenfuse.Error, "a dtype that tenfuse lacks"),
        (torch.ones(3, device="meta"), (TypeError, tenfuse.Error), "CPU"),
        (torch.ones(3).to_sparse(), TypeError, "strided"),
        ([1.0, 2.0, 3.0], TypeError, "not list"),
        (None, TypeError, "not NoneType"),
    ],
)
def test_wrong_arguments(argument, error, message):
    with pytest.raises(error, match=message):
        tenfuse.compile(lambda x: x + 1, torch.ones(3))(argument)


def test_the_wrong_way_in_names_the_right_one():
    for way_in in tenfuse.load, tenfuse.Compiled:
        with pytest.raises(TypeError, match=r"tenfuse\.compile takes a module"):
            way_in(nn.ReLU())
    with pytest.raises(tenfuse.Error, match=r"branches on a tensor's values.*torch\.cond"):
        tenfuse.compile(lambda x: x if x.sum() > 0 else -x, torch.ones(3))


def test_an_example_may_be_a_numpy_array():
    x = np.arange(6.0).reshape(2, 3)
    assert tenfuse.compile(lambda x: x.sum(1), x)(x).tolist() == [3, 12]


def test_outputs_outlive_their_graph_and_threads_share_one():
    fast = tenfuse.compile(lambda x: x * 2, torch.ones(100_000))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, (torch.full((100_000,), float(i)) for i in range(40))))
    del fast
    assert [each.unique().tolist() for each in results] == [[2.0 * i] for i in range(40)]


def test_a_newer_pickle_is_refused():
    restore, (version, *parts) = tenfuse.compile(torch.neg, torch.ones(3)).__reduce__()
    with pytest.raises(tenfuse.Error, match="upgrade"):
        restore(version + 1, *parts)


def test_passes_stages_and_objects(tmp_path):
    text = "graph(%x : Tensor):\n  %t = aten::t(%x)\n  %u = aten::t(%t)\n  %y = aten::neg(%u)\n  return (%y)"
    x = np.ones((2, 40), np.float32)
    graph = tenfuse.Graph.parse(text).with_examples({"x": x})
    assert "aten::t(" in str(graph)
    assert "aten::t(" not in str(graph.run_passes())
    assert "fneg" in graph.show("asm", target="aarch64-linux-gnu")
    np.testing.assert_array_equal(tenfuse.Compiled(graph)(x=x), -x)
    graph.save_object(tmp_path / "net.o", name="net")
    assert "net_call" in (tmp_path / "net.h").read_text()
    with pytest.raises(tenfuse.Error, match="<text>:1:"):
        tenfuse.Graph.parse("graph(")


def test_a_registry_that_makes_its_entries_is_left_as_it_was():
    class Makers(collections.OrderedDict):
        def __getitem__(self, key):
            return super().__getitem__(key)()

    makers = Makers(relu=torch.nn.ReLU)
    tenfuse.compile(lambda x: makers["relu"](x), (torch.ones(2),))
    assert list(dict.values(makers)) == [torch.nn.ReLU]


def sharing_buffers(skip=0):
    cache = torch.zeros(skip + 12)[skip:].view(3, 4)
    return module_of(lambda m, x: (m.column * 2 + m.cache.add_(x).sum(), m.column), cache=cache, column=cache[1:, 2])


def expect_shared_writes(fast, eager):
    for x in torch.randn(3, 3, 4):
        torch.testing.assert_close(fast(x), eager(x))


@as_exported
def test_a_buffer_that_views_a_written_one_shows_its_writes(door):
    model, eager = sharing_buffers(), sharing_buffers()
    fast = door(model, (torch.ones(3, 4),))
    expect_shared_writes(fast, eager)
    assert_close(torch.from_dlpack(fast.state.get("column", model.column)), eager.column)


@pytest.mark.parametrize("skip", [0, 5])
def test_buffers_that_share_memory_under_torch_compile(skip):
    expect_shared_writes(whole_backend(sharing_buffers(skip), ()), sharing_buffers(skip))


def test_a_storage_offset_counts_from_the_storage_at_each_call():
    def window(x):
        return x.as_strided((2,), (1,), 3) * 2

    fast = whole_backend(window, ())
    for x in torch.arange(6.0), torch.arange(8.0)[2:]:
        torch.testing.assert_close(fast(x), window(x))


@as_exported
@pytest.mark.parametrize("sizes", [(3, 2), (2, 2)])
def test_resizing_keeps_the_order_of_memory(door, sizes):
    x = torch.randn(2, 3)
    model = module_of(lambda _, x: (x * 2).t().resize_(sizes) + 1)
    assert_close(door(model, (x,))(x), model(x))
