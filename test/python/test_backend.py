"""torch.compile(backend="tenfuse")."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from doors import module_of
from torch import nn
from torch.testing import assert_close

import tenfuse


def strict(model, dynamic=None, **options):
    return torch.compile(model, backend="tenfuse", fullgraph=True, dynamic=dynamic, options={"strict": True, **options})


@torch.library.custom_op("test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x * 3


opaque.register_fake(torch.empty_like)


def mixed(x):
    y = x.sin() + 1
    return (opaque(y.t()) * 2).tanh() + y.t(), x[1:]


def test_outputs_have_eagers_dtypes_strides_and_structure():
    def f(x, i):
        return {"a": (x * 2, None), "b": [i // 3, x.mT.half()], "c": x.shape[0]}

    x, i = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.arange(9, dtype=torch.int16)
    assert_close(strict(f)(x, i), f(x, i), check_stride=True)


def test_views_of_inputs_and_of_outputs_stay_views():
    x = torch.zeros(3, 4)
    row, y, column = strict(lambda x: (x[1], (y := x + 1), y[:, 2]))(x)
    row.fill_(5)
    column.fill_(7)
    assert x[1, 0] == 5
    assert y[0].tolist() == [1, 1, 7, 1]


@pytest.mark.filterwarnings("ignore:tenfuse leaves")
def test_inputs_are_changed_even_when_they_overlap():
    def f(a, b):
        a.mul_(2)
        return b + 1

    base, expected = torch.arange(6.0), torch.arange(6.0)
    assert_close(torch.compile(f, backend="tenfuse")(base[:4], base[2:]), f(expected[:4], expected[2:]))
    assert_close(base, expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.softmax(-1).flatten() * x.shape[0],
        lambda x: torch.cat([x, x[1:]])[::2] / x.shape[1] ** 0.5,
        lambda x: (x.t().reshape(-1)[: x.numel() // 2] + 1, x.shape[0] + 1),
        lambda x: F.pad(x, (0, -x.shape[1] % 4)).view(x.shape[0], -1, 4).sum(-1),
    ],
)
def test_dynamic_shapes(f):
    fast = strict(f, dynamic=True)
    for shape in (5, 7), (9, 33), (2, 18), (1, 3):
        x = torch.randn(shape)
        assert_close(fast(x), f(x))


def test_numbers_that_change_between_calls():
    def f(x, n, scale):
        return x * scale + n

    fast, x = strict(f), torch.randn(9)
    for n, scale in (2, 0.5), (3, 1.5), (-4, 2.25), (7, -1.0):
        assert_close(fast(x, n, scale), f(x, n, scale))


def test_an_updated_weight_is_seen_unless_frozen():
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    live, frozen = strict(model), strict(model, freeze=True)
    with torch.no_grad():
        before = model(x)
        assert_close((live(x), frozen(x)), (before, before))
        model.weight.data.add_(1)
        model.bias.data.add_(1)
        assert_close((live(x), frozen(x)), (model(x), before))


def test_frozen_modules_of_one_class_keep_their_own_weights():
    models, x = [nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(3)], torch.randn(2, 8)
    with torch.no_grad():
        for model in models * 2:
            assert_close(strict(model, freeze=True)(x), model(x))


def test_a_changing_buffer_is_not_frozen():
    class Counter(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.count.add_(1)

    model, x = Counter(4, 4), torch.randn(4)
    model.register_buffer("count", torch.zeros(()))
    eager, fast = copy.deepcopy(model), strict(model, freeze=True)
    with torch.no_grad():
        assert_close([fast(x), fast(x), model.count], [eager(x), eager(x), eager.count])


def test_what_cannot_be_compiled_runs_in_pytorch_with_one_warning():
    fast, x = torch.compile(mixed, backend="tenfuse"), torch.randn(3, 5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close([fast(x), fast(x)], [mixed(x)] * 2)
    (message,) = [str(each.message) for each in caught if "tenfuse" in str(each.message)]
    assert "test::opaque" in message


@pytest.mark.filterwarnings("ignore:tenfuse leaves")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.fft.rfft(x * 2).abs() + 1,
        lambda x: F.dropout(x + 1) + torch.rand_like(x) * 2,
        lambda x: x.add_(opaque(x * 2)) - 1,
        lambda x: (x + 1)[x > 0] * 2,
        lambda x: (x * 2).sort(-1).values.cumsum(0) * x.shape[1],
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_fallbacks_give_eagers_results(f, dynamic):
    def run(function):
        torch.manual_seed(1)
        x = torch.randn(4, 6)
        return function(x), x

    assert_close(run(torch.compile(f, backend="tenfuse", dynamic=dynamic)), run(f))


def test_strict_refuses_a_fallback_at_its_line():
    with pytest.raises(Exception, match=r"test_backend.py:\d+: test::opaque"):
        strict(mixed)(torch.randn(3, 5))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'frozen'; it has freeze"):
        strict(torch.sin, frozen=True)(torch.randn(3))


def test_autocast():
    model, x = nn.Linear(16, 8), torch.randn(4, 16)
    with torch.no_grad(), torch.autocast("cpu"):
        assert_close(strict(model)(x), model(x))


def test_a_bad_index_is_an_exception():
    with pytest.raises(tenfuse.Error, match="embedding"):
        strict(F.embedding)(torch.tensor([5]), torch.randn(5, 2))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_network_trains_to_eagers_loss(dynamic):
    def train(model, loss_of):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
        losses = []
        for _ in range(30):
            optimiser.zero_grad()
            losses.append(loss_of(model, x, labels))
            losses[-1].backward()
            optimiser.step()
        return torch.stack(losses).detach()

    def loss_of(model, x, labels):
        return F.cross_entropy(model(x), labels)

    model = nn.Sequential(nn.Linear(6, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 9), nn.ReLU(), nn.Linear(9, 3))
    x, labels = torch.randn(40, 6), torch.randint(3, (40,))
    expected = train(copy.deepcopy(model), loss_of)
    assert expected[-1] < 0.8 * expected[0]
    assert_close(train(model, strict(loss_of, dynamic)), expected, rtol=1e-3, atol=0)


@pytest.mark.filterwarnings("ignore:tenfuse leaves")
def test_gradients_through_convolution_and_training_batch_norm():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    eager, x = copy.deepcopy(model), torch.randn(2, 3, 10, 10)
    torch.compile(model, backend="tenfuse")(x).square().mean().backward()
    eager(x).square().mean().backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()])
    assert_close(model.state_dict(), eager.state_dict())


def test_explain_tells_kernels_and_fallbacks():
    for _ in range(10):
        report = tenfuse.explain(mixed, [torch.randn(3, 5)])
    assert report.graphs == 1
    assert [each.op for each in report.fallbacks] == ["test::opaque"]
    assert {"aten::sin", "aten::add"} <= set(report.kernels[0].ops)
    assert "aten::tanh" in report.kernels[-1].ops
    assert all(each.seconds > 0 for each in report.kernels)
    assert "test::opaque: tenfuse lacks this op" in str(report)


@pytest.mark.parametrize(
    "view", [lambda y: y, lambda y: y[:, :3], lambda y: y[1], lambda y: y[:1].expand(5, 6), torch.t]
)
def test_a_result_is_the_tensor_that_eager_gives(view):
    x = torch.randn(4, 6)
    ours, theirs = strict(lambda x: view(x * 2))(x), view(x * 2)
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    assert_close(ours, theirs)
    assert ours.resize_(1000).fill_(1).sum() == 1000


@pytest.mark.parametrize("write", ["graph", "eager", "data"])
def test_freeze_sees_what_the_program_writes_elsewhere(write):
    @torch.compiler.disable
    def outside(tensor, x):
        (tensor.data if write == "data" else tensor).add_(x)

    def forward(self, x):
        for tensor in (self.total, self.table) if write == "data" else (self.total, self.table, self.weight):
            tensor.add_(x) if write == "graph" else outside(tensor, x)
        torch._dynamo.graph_break()
        return self.total * self.weight + self.table.sum(0)

    model = module_of(forward, total=torch.zeros(3), table=torch.zeros(10_000, 3))
    model.weight = nn.Parameter(torch.ones(3))
    eager, fast = copy.deepcopy(model), torch.compile(model, backend="tenfuse", options={"freeze": True})
    with torch.no_grad():
        for _ in range(3):
            assert_close(fast(torch.ones(3)), eager(torch.ones(3)))


def test_a_check_on_data_comes_before_a_later_write():
    def f(x, total):
        torch._check(x.sum().long().item() == 6)
        return total.add_(x) + 1

    fast, total = strict(f), torch.zeros(3)
    fast(torch.tensor([1.0, 2, 3]), total)
    with pytest.raises(RuntimeError):
        fast(torch.ones(3), total)
    assert total.tolist() == [1, 2, 3]


def test_lazy_and_batched_gradients():
    def gradients(f):
        x = torch.tensor([1.0, 2, 3], requires_grad=True)
        negated = torch.tensor([1j, 2j, 3j]).conj().imag
        plain = [torch.autograd.grad(f(x), x, each) for each in (negated, torch._efficientzerotensor(3))]
        return plain, torch.autograd.grad(f(x), x, torch.eye(3), is_grads_batched=True)

    assert_close(gradients(strict(lambda x: x.sin() * 2)), gradients(lambda x: x.sin() * 2))


def test_a_source_path_that_is_not_utf8(monkeypatch):
    # pytest gives this logger a handler, and PyTorch then fails to log the path.
    monkeypatch.setattr(torch._logging._internal.trace_log, "handlers", [])
    scope = {}
    exec(compile("def f(x): return x.sin() + 1", "caf\udce9.py", "exec"), scope)
    assert_close(strict(scope["f"])(torch.ones(2)), torch.ones(2).sin() + 1)


def test_sizes_that_cannot_be_proved_compile_for_each_set():
    def rotate(x):
        low, high = x.chunk(2, -1)
        return torch.cat([-high, low], -1)

    fast = strict(rotate, dynamic=True)
    for x in torch.randn(3, 8), torch.randn(3, 12):
        assert_close(fast(x), rotate(x))
