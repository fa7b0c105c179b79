import pytest
from torch import nn

# Making a program functional removes its writes, adds assumptions of its own, and fails on one about `**kwargs`.
as_exported = pytest.mark.parametrize("door", ["compile", "load"], indirect=True)


def module_of(function, **parts):
    module = type("Function", (nn.Module,), {"forward": function})()
    for name, part in parts.items():
        module.register_buffer(name, part) if hasattr(part, "shape") else setattr(module, name, part)
    return module
