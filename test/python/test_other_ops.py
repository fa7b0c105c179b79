"""Ops and arguments that PyTorch has no OpInfo samples for, against eager."""

import pytest
import torch
from ir_text import difference, run_text, tensors_in
from test_opinfo import Comparison
from torch import nn

aten = torch.ops.aten
INF = float("inf")

# Whole vectors only: eager's scalar tail breaks ties in a sum another way.
QUANTIZED = """
graph(%x : Float(4096), %y : Float(4096)):
  %dtype : int = prim::Constant[value={code}]()
  %zero : int = prim::Constant[value={zero}]()
  %axis : int = prim::Constant[value=0]()
  %sx : float = prim::Constant[value={scales[0]}]()
  %sy : float = prim::Constant[value={scales[1]}]()
  %so : float = prim::Constant[value={scales[2]}]()
  %a : Tensor = aten::quantize_per_tensor(%x, %sx, %zero, %dtype)
  %b : Tensor = aten::quantize_per_tensor(%y, %sy, %zero, %dtype)
  %both : Tensor[] = prim::ListConstruct(%a, %b)
  %q : Tensor = {node}
  %integers : Tensor = aten::int_repr(%q)
  %real : Tensor = aten::dequantize(%q)
  %result : (Tensor, Tensor) = prim::TupleConstruct(%integers, %real)
  return (%result)
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scales", [(0.1, 0.05, 0.125), (0.1, 0.05, 0.1), (0.0371, 0.0613, 0.0977)])
@pytest.mark.parametrize(("code", "zero"), [(13, 120), (12, -7)])
@pytest.mark.parametrize(
    "node",
    [
        "aten::relu(%a)",
        "aten::sigmoid(%a)",
        "quantized::add(%a, %b, %so, %zero)",
        "quantized::mul(%a, %b, %so, %zero)",
        "quantized::cat(%both, %axis, %so, %zero)",
    ],
)
def test_quantized_ops_round_as_eager_does(node, code, zero, scales):
    text = QUANTIZED.format(node=node, code=code, zero=zero, scales=scales)
    inputs = [torch.randint(-600, 600, (4096,)) / 40 for _ in range(2)]
    eager = torch._C._create_function_from_graph("f", torch.parse_ir(text))(*inputs)
    for ours, theirs in zip(run_text(text, inputs), tensors_in(eager), strict=True):
        assert difference(ours, theirs, 0) is None


def padding_mask(x):
    return torch.arange(x.size(1)) > torch.tensor([[9], [2]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layer", "call"),
    [
        (nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True), lambda m, x: m(x)),
        (nn.GRU(8, 6, 2, bias=False), lambda m, x: m(x)),
        (nn.RNN(8, 6, nonlinearity="relu"), lambda m, x: m(x)),
        (nn.LSTMCell(8, 6), lambda m, x: m(x[0])),
        (nn.GRUCell(8, 6), lambda m, x: m(x[0], x[1, :, :6])),
        (nn.MultiheadAttention(8, 2, batch_first=True), lambda m, x: m(x, x, x, key_padding_mask=padding_mask(x))),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), lambda m, x: m(x, None, padding_mask(x))),
        (nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True), lambda m, x: m(x)),
        (nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 4, 3)), lambda m, x: m(x)),
    ],
)
def test_layers_agree_with_eager(layer, call):
    x = torch.randn(2, 5, 8)
    with torch.inference_mode(), Comparison() as comparison:
        call(layer.eval(), x)
    assert any(comparison.outcomes)
    assert not comparison.faults, comparison.faults[0]


def channels_last_line(*sizes):
    return torch.randn(*sizes).transpose(1, 2)


ROWS = torch.tensor([[INF, 1.0, 0.0], [-INF, -INF, -INF], [1.0, -INF, 2.0]])
INDEX = torch.tensor([2, 0])


@pytest.mark.parametrize(
    "call",
    [
        lambda: aten._safe_softmax(ROWS, -1),
        lambda: torch.addmm(torch.ones(3, 3), ROWS, ROWS, alpha=0),
        lambda: aten.binary_cross_entropy_with_logits(torch.randn(3, 4), torch.rand(3, 4).double(), reduction=0),
        lambda: aten._softmax_backward_data(torch.randn(3, 4), torch.rand(3, 4), 1, torch.float32),
        lambda: torch.randn(4, 3).t().index_add(0, INDEX, torch.randn(2, 4)),
        lambda: torch.randn(4, 3).t().index_copy(0, INDEX, torch.randn(2, 4)),
        lambda: torch.randn(4, 3).t().scatter(0, INDEX[:, None], 1.5),
        lambda: torch.slice_scatter(torch.randn(4, 1).expand(4, 3).t(), torch.randn(1, 4), 0, 1, 2),
        lambda: torch.conv1d(channels_last_line(2, 9, 3), torch.randn(4, 3, 2)),
        lambda: torch.avg_pool1d(channels_last_line(2, 9, 3), 2),
        lambda: aten.max_pool2d_with_indices(torch.randn(2, 3, 1, 4), [2, 3], [1, 1], [1, 1], [2, 1]),
        lambda: torch.rms_norm(torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2), [5]),
        lambda: aten.mse_loss_backward(torch.randn(()).double(), torch.randn(3), torch.randn(3).double(), 1),
        lambda: aten.log_sigmoid_forward(torch.randn(4, 3).t())[0],
        lambda: aten.mse_loss_backward(torch.randn(4, 3).t(), torch.randn(4, 3).t(), torch.randn(4, 3).t(), 0),
    ],
)
def test_unusual_values_dtypes_and_strides_agree_with_eager(call):
    with torch.inference_mode(), Comparison() as comparison:
        call()
    assert any(comparison.outcomes)
    assert not comparison.faults, comparison.faults[0]
