"""Tensor expressions, their schedules and their object files."""

import ctypes
import operator
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tenfuse
from tenfuse import te

N = te.Size.symbol("n")
SUM = te.Reducer.sum("float32")


def compiled(outputs, inputs):
    nest = te.LoopNest(outputs)
    nest.auto_schedule()
    return nest.compile(inputs)


def elementwise(function, *arrays):
    inputs = [te.Buffer(f"x{k}", each.dtype, [N]) for k, each in enumerate(arrays)]
    return compiled([te.compute("y", [N], lambda i: function(*(x[i] for x in inputs)))], inputs)(*arrays)


def test_the_tutorial_runs_and_prints_what_it_shows(run_python):
    page = (Path(__file__).parents[2] / "docs/scheduling.md").read_text()
    printed = run_python("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert re.search(r"```\n(for \(i .*?)\n```", page, re.DOTALL)[1] in printed


def test_it_needs_no_pytorch(run_python):
    program = """
        import sys
        sys.modules["torch"] = None
        import numpy as np
        from tenfuse import te

        @te.op("my::twice")
        def twice(x):
            return te.compute("y", x.sizes, lambda *i: x[i] * 2)

        print(twice(np.arange(3)))
    """
    assert run_python(program) == "[0 2 4]"


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne", "and_", "or_", "xor"],
)
def test_operators_mean_what_they_do_in_pytorch(name):
    apply = getattr(operator, name)
    a, b = torch.tensor([7, -7, 7, -7, 0, 6], dtype=torch.int32), torch.tensor([2, 2, -2, -2, 5, 6], dtype=torch.int32)
    cases = [(apply, a, b), (lambda x: apply(x, -3), a), (lambda x: apply(-3, x), b)]
    if name not in ("floordiv", "and_", "or_", "xor"):
        cases += [(apply, a.double(), b.double()), (lambda x: apply(x, 2.5), a), (lambda x: apply(x, 0.1), a.double())]
    for function, *operands in cases:
        torch.testing.assert_close(elementwise(function, *operands), function(*operands), rtol=1e-7, atol=0)


def test_math_functions():
    x = torch.linspace(0.1, 0.9, 37)
    for name in set(te.__all__) & set(dir(torch)) - {"Size", "compile", "min", "max", "select"}:
        operands = [x, x.flip(0)] if name in ("pow", "atan2", "hypot", "fmod", "minimum", "maximum") else [x]
        found = elementwise(getattr(te, name), *operands)
        torch.testing.assert_close(found, getattr(torch, name)(*operands), equal_nan=True, msg=name)


def test_sizes_are_like_ints():
    x = te.Buffer("x", "float64", [N])
    y = te.compute("y", [N], lambda i: x[i] * (i / N) + x[-1] + (i - 3) // 2 + (i - 3) % (1 - N))
    values = np.arange(5.0)
    i = np.arange(5)
    assert np.array_equal(compiled([y], [x])(values), values * (i / 5) + 4 + (i - 3) // 2 + (i - 3) % -4)
    assert x.sizes == [N] and N + 1 > N and {N: 1}[te.Size.symbol("n")] == 1


def test_a_size_that_no_input_tells_is_an_argument():
    count = compiled([te.compute("y", [N - 1], lambda i: i * i)], [])
    assert count(4).tolist() == count(n=4).tolist() == [0, 1, 4]
    with pytest.raises(tenfuse.Error, match="y would have the sizes"):
        count(0)


@pytest.mark.parametrize(
    ("element", "error", "message"),
    [
        (lambda x, i: x[i] if x[i] > 0 else 0, tenfuse.Error, "cannot branch"),
        (lambda x, i: max(i, 1), tenfuse.Error, "cannot branch"),
        (lambda x, i: np.exp(x[i]), TypeError, "ufunc"),
        (lambda x, i: x[i] + te.cast("float64", x[i]), tenfuse.Error, "cast one"),
        (lambda x, i: te.cast("uint8", x[i]) + 300, OverflowError, "does not fit uint8"),
        (lambda x, i: x[i, i], tenfuse.Error, "has 1 axes"),
        (lambda x, i: x[x[i]], tenfuse.Error, "must be an integer"),
        (lambda x, i: None, TypeError, "expected an Expr"),
        (lambda x, i: x[i + 1], tenfuse.Error, r"y reads x\[i0 \+ 1\] from 1 to 8"),
        (lambda x, i: te.compute("t", [8], lambda j: x[i])[0], tenfuse.Error, "defined inside"),
        (lambda x, i: sum(x[i] for _ in range(2000)), tenfuse.Error, "nested more than 1000"),
    ],
)
def test_mistakes_are_named(element, error, message):
    x = te.Buffer("x", "float32", [8])
    with pytest.raises(error, match=message):
        te.LoopNest([te.compute("y", [8], lambda i: element(x, i))])


@pytest.mark.parametrize("is_automatic", [False, True])
def test_no_access_leaves_its_buffer(is_automatic):
    x, places = te.Buffer("x", "float32", [N]), te.Buffer("places", "int64", [te.Size.symbol("m")])
    for y in [
        te.compute("y", places.sizes, lambda i: x[places[i]]),
        te.compute("y", places.sizes, lambda i: x[te.to_index(places[i], 0, N)]),
        te.update("y", x, places.sizes, lambda r: places[r], lambda r: 1),
        te.compute("y", places.sizes, lambda i: x[2 * i]),
    ]:
        nest = te.LoopNest([y])
        if is_automatic:
            nest.auto_schedule()
        run = nest.compile([x, places])
        run(torch.ones(3), torch.tensor([2, 0]))
        for size, bad in [(3, [0, 1, 10**12]), (3, [0, 1, -1]), (0, [0])]:
            with pytest.raises(tenfuse.Error, match=r"reads|writes|outside"):
                run(torch.ones(size), torch.tensor(bad))


def test_index_arithmetic_is_guarded():
    x = te.Buffer("x", "float32", [N])
    with pytest.raises(tenfuse.Error, match="divided by 0"):
        compiled([te.compute("y", [5], lambda i: x[i % N])], [x])(torch.ones(0))
    with pytest.raises(tenfuse.Error, match=r"overflow|too large"):
        te.LoopNest([te.compute("y", [N], lambda i: x[i * 2**61 // 3 % N])]).compile([x])(torch.ones(9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_contract_has_the_bits_and_the_tile_of_matmul(dtype):
    a, b = te.Buffer("a", dtype, [37, 200]), te.Buffer("b", dtype, [200, 45])
    total = te.contract("total", [37, 45], [200], lambda i, j, k: (a[i, k], b[k, j]))
    nest = te.LoopNest([te.compute("c", total.sizes, lambda *i: te.cast(dtype, total[i]))])
    inputs = torch.randn(37, 200).to(dtype), torch.randn(200, 45).to(dtype)
    expected = tenfuse.compile(lambda x, y: x @ y, inputs)(*inputs)
    assert torch.equal(nest.compile([a, b])(*inputs), expected)
    nest.auto_schedule()
    assert torch.equal(nest.compile([a, b])(*inputs), expected)
    assert "GEMM" in nest.show([a, b], "nests")


def test_a_sum_of_products_in_order_gets_the_tile_and_keeps_its_bits():
    a, b = te.Buffer("a", "float32", [37, 200]), te.Buffer.constant("b", torch.randn(200, 45))
    x = torch.randn(37, 200)
    for c in [
        te.reduce("c", [37, 45], [200], SUM, lambda i, j, k: a[i, k] * b[k, j]),
        te.fold("c", [37, 45], [200], 0.0, lambda i, j, k, total: te.fma(a[i, k], b[k, j], total)),
    ]:
        nest = te.LoopNest([c])
        plain = nest.compile([a], tier="interp")(x)
        nest.auto_schedule()
        assert "GEMM" in nest.show([a], "nests")
        assert torch.equal(nest.compile([a])(x), plain)


def test_the_primitives_return_what_they_make():
    x = te.Buffer("x", "int32", [10, 21])
    square = te.compute("square", x.sizes, lambda *i: x[i] ** 2)
    total = te.reduce("total", [10], [21], te.Reducer(0, operator.add), lambda i, r: square[i, r])
    nest = te.LoopNest([total])
    rows, terms = nest.loops_of(total)
    nest.fuse(nest.loops_of(square)[0], rows)
    assert nest.shrink(square).sizes == [1, 21]
    lanes = nest.split(terms, 8, "mask")
    assert lanes.tail is None and nest.rfactor(total, lanes.inner).sizes == [8]
    nest.vectorize(lanes.inner)
    head, rest = nest.slice_head(nest.loops()[0], 3)
    nest.normalize(rest)
    nest.unroll(head)
    assert (nest.extent(head), nest.extent(rest), nest.outputs) == (3, 7, [total])
    with pytest.raises(tenfuse.Error, match="cannot parallelize r0"):
        nest.parallelize(lanes.outer)
    values = np.arange(210, dtype="int32").reshape(10, 21)
    run = nest.compile([x])
    assert np.array_equal(run(values), (values**2).sum(axis=1))
    assert [kernel.ops for kernel in run.profile(values).kernels] == [("total",)] * 2


ROUTINE = r"""
#include <stdint.h>
void reverse(void* const* buffers, const int64_t* sizes) {
  for (int64_t k = 0; k < sizes[0]; ++k) ((float*)buffers[0])[k] = ((const float*)buffers[1])[sizes[0] - 1 - k];
}
"""
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "mirror.h"

int main(void) {
  const float x[3] = {1, 2, 3};
  const int64_t n = 3;
  float y[3];
  void* workspace = aligned_alloc(64, mirror_workspace_bytes(&n) / 64 * 64 + 64);
  if (mirror_run(x, y, n, workspace, NULL) == MIRROR_OK) printf("%g %g %g", y[0], y[1], y[2]);
}
"""


@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_routine_is_called_by_address_and_by_symbol(tmp_path, is_automatic):
    (tmp_path / "reverse.c").write_text(ROUTINE)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-shared", "-fPIC", "reverse.c", "-o", "reverse.so"], cwd=tmp_path, check=True)
    x = te.Buffer("x", "float32", [N])

    def mirror(routine):
        twice = te.compute("twice", [N], lambda i: 2 * x[i])
        back = te.external_call(te.Buffer("back", "float32", [N]), routine, [twice], [N])
        nest = te.LoopNest([te.compute("y", [N], lambda i: back[i] + x[i])])
        nest.auto_schedule() if is_automatic else nest.parallelize(nest.loops()[0])
        return nest

    nest = mirror(ctypes.CDLL(str(tmp_path / "reverse.so")).reverse)
    assert nest.compile([x])(np.float32([1, 2, 3])).tolist() == [7, 6, 5]
    nest.save_object(tmp_path / "mirror.o", [x], name="mirror")
    subprocess.run(
        ["cc", "-Wall", "-Werror", "main.c", "reverse.c", "mirror.o", "-o", "main"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output(tmp_path / "main", text=True) == "7 6 5"
    with pytest.raises(tenfuse.Error, match="known by its symbol alone"):
        mirror("reverse").compile([x])
    with pytest.raises(tenfuse.Error, match="is a symbol of the object itself"):
        mirror("mirror_call").save_object(tmp_path / "mirror.o", [x], name="mirror")
