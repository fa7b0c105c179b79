"""What an export takes for granted: each call gives eager's value, or is refused."""

import collections
import copy
import dataclasses
import gc
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from doors import as_exported, module_of
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import tenfuse

ROWS = ({0: Dim.DYNAMIC},)


def ramp(*sizes):
    return torch.arange(1.0, 1 + torch.Size(sizes).numel()).reshape(sizes)


def test_examples_may_repeat_overlap_or_be_buffers():
    model = module_of(lambda self, a, b, c, d: a - 2 * b + 4 * c - 8 * d + self.mean, mean=ramp(3))
    x = ramp(4)
    fast, others = tenfuse.compile(model, (model.mean, model.mean, x[1:], x[:3])), torch.randn(4, 3).unbind()
    assert_close(fast(*others), model(*others))


def test_a_model_may_ask_whether_two_arguments_are_one():
    def f(a, b):
        return a + 1 if a is b else a - b

    a, b = ramp(3), ramp(3) * 2
    fast = tenfuse.compile(f, (a, a))
    assert_close([fast(a, b), fast(b, b)], [f(a, b), f(b, b)])
    with pytest.raises(tenfuse.Error, match="inputs 0 and 1 are one object"):
        pickle.loads(pickle.dumps(fast))(a, a)


SMALL_CASES = {
    "more_than_one": lambda x: x - x.mean(0) if x.shape[0] > 1 else x * 1,
    "none": lambda x: torch.zeros(3) if len(x.shape) and not x.shape[0] else x.mean(0),
    "numel": lambda x: x + 1 if x.numel() == 3 else x - 1,
    "shape": lambda x: x + 1 if x.shape == (1, 3) else x - 1,
    "minimum": lambda x: x * min(x.shape[0], 2),
    "maximum": lambda x: x.sum() / max(x.shape[0], 1),
    "share": lambda x: x + 1 if x.shape[0] / 2 < 0.75 else x - 1,
    "slice": lambda x: x[:2] * x[:2].shape[0],
    "unused_slice": lambda x: torch.special.entr(x) * x[:2].shape[0],
    "causal": lambda x: F.scaled_dot_product_attention(x, ramp(6, 3) / 9, ramp(6, 3), is_causal=bool(x.shape[0] > 1)),
}


@pytest.mark.parametrize("name", SMALL_CASES)
def test_a_path_that_only_sizes_0_and_1_take_is_traced_again(name):
    f = SMALL_CASES[name]
    fast = tenfuse.compile(f, (ramp(4, 3),), ROWS)
    alone = pickle.loads(pickle.dumps(fast))
    for rows in 1, 0, 5, 1:
        x = ramp(rows, 3)
        assert_close(fast(x), f(x), equal_nan=True)
        try:
            assert_close(alone(x), f(x), equal_nan=True)
        except tenfuse.Error as error:
            assert rows < 2 and "the export assumed" in str(error)


def test_a_later_trace_has_the_first_ones_weights_and_state():
    def forward(self, x):
        return self.layer(x) * self.calls.add_(1) if x.shape[0] > 1 else -self.layer(x) * self.calls.add_(1)

    model = module_of(forward, layer=nn.Linear(3, 2), calls=torch.zeros(()))
    eager, fast = copy.deepcopy(model), tenfuse.compile(model, (ramp(4, 3),), ROWS)
    model.layer.weight.data.zero_()
    for rows in 3, 1, 2, 1:
        assert_close(fast(ramp(rows, 3)), eager(ramp(rows, 3)))
    model.eval()
    with pytest.raises(tenfuse.Error, match=r"cannot be traced again.*training has changed"):
        fast(ramp(0, 3))


def test_an_ordinary_model_takes_a_batch_of_one_and_is_not_kept(door):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    fast, x = door(model, (torch.randn(4, 5, 8),), ROWS), torch.randn(1, 5, 8)
    expected, weight = model(x).detach(), weakref.ref(model.linear1.weight)
    del model
    gc.collect()
    assert weight() is None
    assert_close(fast(x), expected)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "condition",
    [
        lambda n: n & (n - 1) == 0,
        lambda n: round(n / 3) > 2,
        lambda n: n * 1e-5 > 1e-4,
        lambda n: n >> 2 == 4,
        lambda n: 2**n > 600,
        lambda n: -(n // -5) == 4,
    ],
)
def test_an_archives_condition_is_checked_exactly(condition, strict, tmp_path):
    model = module_of(lambda self, x: x + 1 if condition(x.shape[0]) else x - 1)
    program = torch.export.export(model, (torch.ones(16),), dynamic_shapes=ROWS, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    fast = tenfuse.load(tmp_path / "model.pt2")
    for n in range(2, 34):
        if condition(n):
            assert fast(torch.ones(n))[0] == 2
        else:
            with pytest.raises(tenfuse.Error):
                fast(torch.ones(n))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.contiguous().add_(1),
        lambda x: x.reshape(-1).mul_(2),
        lambda x: x * x.stride(0),
        lambda x: x + 1 if x.is_contiguous() else x - 1,
        lambda x: (x * 2).as_strided((3,), (1,)),
    ],
)
def test_strides_that_show_are_traced_again(f):
    fast = tenfuse.compile(f, (ramp(2, 2),))
    ours, theirs = ramp(2, 2).t(), ramp(2, 2).t()
    assert_close((fast(ours), ours), (f(theirs), theirs))
    with pytest.raises(tenfuse.Error, match="must have the strides"):
        fast(ramp(2, 4)[:, :2])


def test_an_archive_writes_only_to_an_input_with_the_examples_strides(door):
    fast, x = door(module_of(lambda self, x: x.contiguous().add_(1)), (ramp(2, 2),)), ramp(2, 2).t()
    try:
        fast(x)
    except tenfuse.Error as error:
        assert "must have the strides" in str(error)
    assert_close(x, ramp(2, 2).t())


def test_an_example_with_gaps_cannot_lend_its_strides():
    with pytest.raises(tenfuse.Error, match="has gaps or overlaps; pass a contiguous one"):
        tenfuse.compile(lambda x: x * x.stride(0), (ramp(2, 4)[:, :2],))


@dataclasses.dataclass
class Inputs:
    text: torch.Tensor | None = None
    image: torch.Tensor | None = None


torch.export.register_dataclass(Inputs, serialized_type_name="test.Inputs")


@as_exported
def test_a_class_is_held_to_the_examples_structure(door):
    fast = door(module_of(lambda self, x: x.image if x.text is None else -x.text), (Inputs(text=ramp(2)),))
    assert fast(Inputs(text=ramp(2))).tolist() == [-1, -2]
    with pytest.raises(tenfuse.Error, match="had the structure"):
        fast(Inputs(image=ramp(2)))


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, lambda **items: collections.defaultdict(list, items)])
def test_a_model_may_go_by_a_dicts_order(kind):
    def f(parts, **more):
        return torch.cat([*parts.values(), *more.values()])

    a, b = ramp(2), -ramp(2)
    fast = tenfuse.compile(f, (kind(a=a, b=b),), example_kwargs={"c": a, "d": b})
    assert_close(fast(kind(b=b, a=a), c=a, d=b), torch.cat([b, a, a, b]))
    assert_close(fast(kind(a=a, b=b), d=b, c=a), torch.cat([a, b, b, a]))


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_the_default_dtype(door, default):
    def forward(self, n):
        return (
            n / 3,
            torch.full((2,), 0.1),
            n.sqrt(),
            n > 16777216.5,
            torch.where(n > 2, 0.1, 0.2),
            torch.arange(0, 1, 0.5),
        )

    torch.set_default_dtype(default)
    model, n = module_of(forward), torch.tensor([1, 16777217])
    fast, expected = door(model, (n,)), model(n)
    torch.set_default_dtype(torch.float32)
    assert_close(pickle.loads(pickle.dumps(fast))(n), expected, rtol=1e-15, atol=0)


@as_exported
def test_autocast_around_the_capture(door):
    model, x = (
        nn.Sequential(nn.Conv1d(2, 4, 3), nn.GELU(), nn.Linear(6, 3), nn.ReflectionPad1d(1)),
        torch.randn(1, 2, 8),
    )
    with torch.no_grad(), torch.autocast("cpu"):
        assert_close(door(model, (x,))(x), model(x), rtol=2e-2, atol=2e-2)


def test_a_call_under_another_autocast_is_refused_where_it_matters():
    x = torch.randn(2, 2)
    product, plain = tenfuse.compile(lambda x: x @ x, x), tenfuse.compile(lambda x: x + 1, x)
    with torch.autocast("cpu"):
        assert_close(plain(x), x + 1)
        with pytest.raises(tenfuse.Error, match="under the same autocast"):
            product(x)


def test_a_gradient_is_never_cut_in_silence(door):
    x = ramp(3).requires_grad_()
    fast = door(module_of(lambda self, x: x * 2), (x,))
    with pytest.raises(tenfuse.Error, match="'x' needs a gradient"):
        fast(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tenfuse.Error, match="needs a gradient"):
        fast(torch.autograd.forward_ad.make_dual(ramp(3), ramp(3)))
    with torch.no_grad():
        assert fast(x).tolist() == [2, 4, 6]
    assert door(module_of(lambda self, x: x.argmax()), (x,))(x) == 2


@as_exported
def test_a_buffer_that_the_model_rebinds(door):
    def forward(self, x):
        self.a, self.b = self.b + x, self.a * 2
        return self.a - self.b

    model = module_of(forward, a=ramp(2), b=-ramp(2))
    eager, fast = copy.deepcopy(model), door(model, (ramp(2),))
    for _ in range(3):
        assert_close(fast(ramp(2)), eager(ramp(2)))


def test_a_buffer_that_the_user_rebinds():
    model = module_of(lambda self, x: self.total.add_(x) * 1, total=torch.zeros(2))
    fast = tenfuse.compile(model, ramp(2))
    fast(ramp(2))
    model.total = torch.full((2,), 10.0)
    assert fast(ramp(2)).tolist() == model.total.tolist() == [11, 12]


def counts(self, x):
    self.n += 1
    return x * self.n


def remembers(self, x):
    y = x if self.last is None else (x + self.last) / 2
    self.last = x
    return y


def appends(self, x):
    self.seen.append(1)
    return x * len(self.seen)


def warms_up(self, x):
    y, self.n = x * (self.n == 0), 1
    return y


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("forward", [counts, remembers, appends, warms_up])
def test_state_in_python_is_refused_and_left_as_it_was(forward):
    model = module_of(forward, n=0, last=None, seen=[])
    with pytest.raises(tenfuse.Error, match="from one call to the next"):
        tenfuse.compile(model, ramp(2))
    assert (model.n, model.last, model.seen) == (0, None, [])


def test_state_in_a_closure_is_refused():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x * calls

    with pytest.raises(tenfuse.Error, match="carries 'calls'"):
        tenfuse.compile(f, ramp(2))
    assert calls == 0


@pytest.mark.filterwarnings("ignore")
def test_a_cache_in_python_is_taken():
    def forward(self, x):
        if x.shape not in self.tables:
            self.tables[x.shape] = torch.arange(x.shape[0]).cos()
        return self.total.add_(x * self.tables[x.shape]) * 1

    model = module_of(forward, tables={}, total=torch.zeros(3))
    assert_close(tenfuse.compile(model, ramp(3))(ramp(3)), ramp(3) * torch.arange(3).cos())


def test_a_scalar_past_int64(door):
    assert door(module_of(lambda self, x: x * 2**63), (ramp(1),))(ramp(1)) == 2.0**63


def test_a_result_that_contradicts_its_record_is_refused(tmp_path):
    program = torch.export.export(module_of(lambda self, x: x.sum(0)), (ramp(2, 3),))
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.sum.dim_IntList)
    for other in node.meta["val"].double(), node.meta["val"][:2]:
        node.meta["val"] = other
        torch.export.save(program, tmp_path / "model.pt2")
        with pytest.raises(tenfuse.Error, match=r"aten::sum: .* but the op gives float32\[3\]"):
            tenfuse.load(tmp_path / "model.pt2")
