"""Tensors and arrays that are more than their memory, and files that change."""

import ctypes
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from doors import module_of
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import tenfuse

RELEASED = Path(__file__).parents[1] / "released"


def test_a_tensor_that_is_negated_or_zero_by_a_flag():
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    fast = tenfuse.compile(lambda x: x + 1, torch.ones(2))
    assert fast(negated).tolist() == [-1, -3]
    assert fast(torch._efficientzerotensor(2)).tolist() == [1, 1]
    with pytest.raises(tenfuse.Error, match="only by a flag"):
        tenfuse.compile(lambda x: x.add_(1), torch.ones(2))(negated)


@pytest.mark.parametrize(
    "array",
    [
        np.array([1, 2, 3], ">f4"),
        np.array([(0, 1), (0, 2), (0, 3)], "u1,f4")["f1"],
        np.array([3, 2, 1], "f4")[::-1],
        np.frombuffer(bytearray(b"\0" + np.array([1, 2, 3], "f4").tobytes()), "f4", offset=1),
    ],
    ids=["big_endian", "packed", "reversed", "misaligned"],
)
def test_an_array_that_dlpack_cannot_describe(array):
    assert tenfuse.compile(lambda x: x * 2, array)(array).tolist() == [2, 4, 6]
    with pytest.raises(tenfuse.Error, match="pass a copy"):
        tenfuse.compile(lambda x: x.mul_(2), array)(array)


class Producer:
    """An array whose DLPack header has one field changed."""

    def __init__(self, offset, kind, value):
        self.array, self.change = np.ones(2, "f4"), (offset, kind, value)

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        offset, kind, value = self.change
        kind.from_address(pointer_of(capsule, b"dltensor_versioned") + offset).value = value
        return capsule


def test_a_dlpack_header_is_read_whole():
    major, flags, lanes = (0, ctypes.c_uint32), (24, ctypes.c_uint64), (54, ctypes.c_uint16)
    fast, plain = tenfuse.compile(lambda x: x.add_(1), torch.ones(2)), Producer(*flags, 0)
    fast(plain)
    assert plain.array.tolist() == [2, 2]
    for change, message in ((*major, 2), "version 2"), ((*lanes, 4), "dtype"), ((*flags, 2), "only a copy"):
        with pytest.raises(tenfuse.Error, match=message):
            fast(Producer(*change))


def test_a_true_may_be_any_byte_but_zero(door):
    mask = torch.from_numpy(np.array([255, 0, 2], np.uint8).view(bool))
    fast = door(module_of(lambda self, x: (x & self.mask).sum() + x.sum(), mask=mask), (mask,))
    assert fast(mask) == 4


def test_a_loaded_model_owns_its_weights(tmp_path):
    def save(rows):
        model = nn.Embedding(rows, 64)
        torch.export.save(torch.export.export(model, (ids,)), tmp_path / "model.pt2")
        return model(ids).detach()

    ids = torch.tensor([1, 15])
    expected, loaded = save(4096), tenfuse.load(tmp_path / "model.pt2")
    assert_close(tenfuse.load(tmp_path / "model.pt2", mmap=True)(ids), expected)
    save(16)
    assert_close(loaded(ids), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_keeps_every_digit_or_is_refused():
    def forward(self, x, n):
        return self.layer(x * (2 * math.pi)).sin() / torch.tensor([1.0, 0.00004]) + torch.linspace(0, 1, 2), n * 0.1

    model, args = module_of(forward, layer=nn.Linear(2, 2)), (torch.tensor([10.0, 20.0]), torch.arange(2))
    traced = torch.jit.trace(model, args)
    assert_close(tenfuse.Compiled(tenfuse.Graph.from_torchscript(traced))(*args), model(*args), rtol=1e-4, atol=0)
    with pytest.raises(tenfuse.Error, match=r"6.28319 to six digits.*from_torchscript"):
        tenfuse.Graph.parse(str(traced.inlined_graph))
    assert "6.28319" in str(tenfuse.Graph.parse(str(traced.inlined_graph), accept_rounded=True))


@pytest.mark.parametrize("release", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_what_a_release_stored_still_opens(release):
    inputs, eager = load_file(release / "inputs.safetensors"), load_file(release / "eager.safetensors")
    expected = [eager[f"output_{k}"] for k in range(3)]
    result = pickle.loads((release / "compiled.pickle").read_bytes())(inputs["ids"], scale=inputs["scale"])
    assert_close([result["y"], *result["more"]], expected)
    text = tenfuse.load(release / "optimised.ir")
    assert_close(list(text(*(inputs[name] for name in text.graph.input_names))), expected)
