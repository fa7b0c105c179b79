import copy

import pytest
import torch
from torch import nn

# Making a program functional removes its writes, adds assumptions of its own, and fails on one about `**kwargs`.
as_exported = pytest.mark.parametrize("door", ["compile", "load"], indirect=True)


def module_of(function, **parts):
    module = type("Function", (nn.Module,), {"forward": function})()
    for name, part in parts.items():
        module.register_buffer(name, part) if hasattr(part, "shape") else setattr(module, name, part)
    return module


def agrees(door, function, *calls, shapes=None, **tolerance):
    """Compiles for the first call's arguments, and compares every call's results and arguments with eager's."""
    model = function if isinstance(function, nn.Module) else module_of(lambda _, *args: function(*args))
    fast = door(model, copy.deepcopy(calls[0]), shapes if shapes is None or model is function else (shapes,))
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            torch.testing.assert_close((fast(*ours), ours), (model(*theirs), theirs), equal_nan=True, **tolerance)
    return fast


def whole_backend(model, args, shapes=None):
    """`torch.compile` as a door, with nothing left to PyTorch."""
    return torch.compile(model, backend="tenfuse", fullgraph=True, dynamic=bool(shapes), options={"strict": True})
