"""Times users' own kernels on two threads, in interleaved rounds. It needs `pip install halide`.

python bench/schedules.py [halide] [matmul] [op]
"""

import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

THREADS = 2
os.environ.update(HL_NUM_THREADS=str(THREADS), XDG_CACHE_HOME=tempfile.mkdtemp())

import halide as hl  # noqa: E402
import numpy  # noqa: E402
import torch  # noqa: E402

import tenfuse  # noqa: E402
from tenfuse import te  # noqa: E402

ROUNDS = 10
HEIGHT, WIDTH = 1536, 2560
AUTOSCHEDULERS = ["Adams2019", "Mullapudi2016", "Li2018"]


def quickest(runs: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    times = dict.fromkeys(runs, float("inf"))
    for _ in range(ROUNDS):
        for name, run in runs.items():
            # The last peer's workers stop spinning.
            time.sleep(0.03)
            for _ in range(4):
                start = time.perf_counter()
                run()
                times[name] = min(times[name], time.perf_counter() - start)
    return times


class Ours:
    """The words in which each pipeline is written once, for both compilers."""

    exp, compute = staticmethod(te.exp), staticmethod(te.compute)

    def __init__(self) -> None:
        self.inputs: list[te.Buffer] = []

    def input(self, rows: int, columns: int) -> Any:
        self.inputs.append(te.Buffer(f"input{len(self.inputs)}", "float32", [rows, columns]))
        return self.inputs[-1]

    def along_rows(self, how: str, rows: int, count: int, term: Callable[..., Any]) -> Any:
        return te.reduce_in_lanes(how, [rows], count, getattr(te.Reducer, how)("float32"), term)

    def product(self, size: int, a: Any, b: Any) -> Any:
        return te.contract("product", [size, size], [size], lambda i, j, k: (a[i, k], b[k, j]))


class RowMajor:
    """Halide's first index is the innermost."""

    def __init__(self, function: Any, sizes: list[int]) -> None:
        self.function, self.sizes = function, sizes

    def __getitem__(self, indices: Any) -> Any:
        return self.function[list(reversed(indices)) if isinstance(indices, tuple) else [indices]]


class Theirs:
    exp = staticmethod(hl.exp)

    def __init__(self) -> None:
        self.inputs: list[Any] = []

    def input(self, rows: int, columns: int) -> RowMajor:
        image = hl.ImageParam(hl.Float(32), 2)
        image.dim(0).set_bounds(0, columns).set_estimate(0, columns)
        image.dim(1).set_bounds(0, rows).set_stride(columns).set_estimate(0, rows)
        self.inputs.append(image)
        return RowMajor(image, [rows, columns])

    def compute(self, name: str, sizes: list[int], element: Callable[..., Any]) -> RowMajor:
        function, y, x = hl.Func(name), hl.Var("y"), hl.Var("x")
        function[x, y] = element(y, x)
        return RowMajor(function, sizes)

    def along_rows(self, how: str, rows: int, count: int, term: Callable[..., Any]) -> RowMajor:
        function, y, r = hl.Func(how), hl.Var("y"), hl.RDom([(0, count)])
        function[y] = hl.f32(0 if how == "sum" else -3e38)
        function[y] = function[y] + term(y, r.x) if how == "sum" else hl.max(function[y], term(y, r.x))
        return RowMajor(function, [rows])

    def product(self, size: int, a: Any, b: Any) -> RowMajor:
        total, y, x, k = hl.Func("total"), hl.Var("y"), hl.Var("x"), hl.RDom([(0, size)])
        total[x, y] = hl.f32(0)
        total[x, y] += a[y, k.x] * b[k.x, x]
        return self.compute("product", [size, size], lambda i, j: total[j, i])


def separable(t: Any, image: Any, weights: list[float], name: str) -> Any:
    rows, columns = (size - len(weights) + 1 for size in image.sizes)

    def weighted(element: Callable[[int], Any]) -> Any:
        return functools.reduce(lambda a, b: a + b, [element(k) * weight for k, weight in enumerate(weights)])

    across = t.compute(name + "_x", [image.sizes[0], columns], lambda y, x: weighted(lambda k: image[y, x + k]))
    return t.compute(name, [rows, columns], lambda y, x: weighted(lambda k: across[y + k, x]))


def blur(t: Any) -> Any:
    return separable(t, t.input(HEIGHT + 2, WIDTH + 2), [0.25, 0.5, 0.25], "blur")


def unsharp_mask(t: Any) -> Any:
    image = t.input(HEIGHT + 6, WIDTH + 6)
    soft = separable(t, image, [weight / 64 for weight in (1, 6, 15, 20, 15, 6, 1)], "soft")
    return t.compute("sharp", soft.sizes, lambda y, x: 2 * image[y + 3, x + 3] - soft[y, x])


def harris(t: Any) -> Any:
    image, inner, sizes = t.input(HEIGHT + 4, WIDTH + 4), [HEIGHT + 2, WIDTH + 2], [HEIGHT, WIDTH]

    def sobel(at: Callable[[int, int], Any]) -> Any:
        return (at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)) * 0.125

    def window(name: str, a: Any, b: Any) -> Any:
        term = t.compute(name + "_term", inner, lambda y, x: a[y, x] * b[y, x])
        return t.compute(name, sizes, lambda y, x: sum((term[y + k // 3, x + k % 3] for k in range(1, 9)), term[y, x]))

    dy = t.compute("dy", inner, lambda y, x: sobel(lambda p, q: image[y + p, x + q]))
    dx = t.compute("dx", inner, lambda y, x: sobel(lambda p, q: image[y + q, x + p]))
    xx, yy, xy = window("xx", dx, dx), window("yy", dy, dy), window("xy", dx, dy)
    trace = t.compute("trace", sizes, lambda y, x: xx[y, x] + yy[y, x])
    return t.compute("corners", sizes, lambda *i: xx[i] * yy[i] - xy[i] * xy[i] - trace[i] * trace[i] * 0.0625)


def matmul(t: Any) -> Any:
    return t.product(1024, t.input(1024, 1024), t.input(1024, 1024))


def softmax(t: Any) -> Any:
    x = t.input(4096, 1024)
    top = t.along_rows("maximum", 4096, 1024, lambda i, r: x[i, r])
    e = t.compute("e", x.sizes, lambda i, j: t.exp(x[i, j] - top[i]))
    total = t.along_rows("sum", 4096, 1024, lambda i, r: e[i, r])
    return t.compute("softmax", x.sizes, lambda i, j: e[i, j] / total[i])


def compile_ours(pipeline: Callable[[Any], Any]) -> tuple[Any, list[te.Buffer]]:
    nest = te.LoopNest([pipeline(words := Ours())])
    nest.auto_schedule()
    return nest.compile(words.inputs, tier="llvm", threads=THREADS), words.inputs


def compile_theirs(pipeline: Callable[[Any], Any], autoscheduler: str) -> Any:
    result = pipeline(words := Theirs())
    result.function.set_estimates([(0, size) for size in reversed(result.sizes)])
    for axis, size in enumerate(reversed(result.sizes)):
        result.function.output_buffer().dim(axis).set_bounds(0, size)
    scheduled, target = hl.Pipeline(result.function), hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
    scheduled.apply_autoscheduler(target, hl.AutoschedulerParams(autoscheduler, {"parallelism": str(THREADS)}))
    return scheduled.compile_to_callable(words.inputs, target)


def with_margins(sizes: list[Any]) -> Any:
    """Halide's autoschedulers may round a tile up, and then read rows that lie outside the input."""
    rows, columns = map(int, sizes)
    return torch.rand(3 * rows, columns)[rows : 2 * rows].numpy()


def beside_halide() -> None:
    for name in AUTOSCHEDULERS:
        hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(f"libautoschedule_{name.lower()}.so"))))
    # Each sets up its LLVM once.
    compile_ours(lambda t: separable(t, t.input(9, 9), [1, 1], "warm"))
    compile_theirs(blur, AUTOSCHEDULERS[1])
    gains, leads = [], []
    for pipeline in (blur, unsharp_mask, harris, matmul, softmax):
        start = time.perf_counter()
        ours, inputs = compile_ours(pipeline)
        compiles = {"ours": time.perf_counter() - start}
        arrays = [with_margins(each.sizes) for each in inputs]
        expected = ours(*arrays)
        runs = {"ours": functools.partial(ours, *arrays)}
        for name in AUTOSCHEDULERS:
            start = time.perf_counter()
            theirs = compile_theirs(pipeline, name)
            compiles[name] = time.perf_counter() - start
            runs[name] = functools.partial(
                theirs, *map(hl.Buffer, [*arrays, result := torch.empty(expected.shape).numpy()])
            )
            runs[name]()
            numpy.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
        times = quickest(runs)
        best = min(AUTOSCHEDULERS, key=times.__getitem__)
        gains.append(times[best] / times["ours"])
        leads.append(compiles[best] / compiles["ours"])
        print(
            f"{pipeline.__name__}: {times['ours'] * 1e3:.2f} ms, {gains[-1]:.2f}x {best}; "
            f"compiled in {compiles['ours'] * 1e3:.0f} ms, {leads[-1]:.0f}x sooner"
        )
    print(f"mean: {statistics.geometric_mean(gains):.2f}x; compiled {statistics.geometric_mean(leads):.0f}x sooner")


def tutorial_matmul(a: te.Buffer, b: te.Buffer, remainder: Any = "tail") -> te.LoopNest:
    (height, depth), width = a.sizes, b.sizes[1]
    c = te.fold("c", [height, width], [depth], 0.0, lambda i, j, k, total: te.fma(a[i, k], b[k, j], total))
    nest = te.LoopNest([c])
    i, j, k = nest.loops_of(c)
    rows, columns = nest.tile(i, j, 6, te.vector_lanes() * te.vector_registers() // 8, remainder)
    nest.reorder([k, rows.inner, columns.inner])
    nest.vectorize(columns.inner)
    nest.vectorize(nest.loops_of_stores(c)[0][-1])
    nest.keep_in_registers(c, k)
    nest.reorder([columns.outer, rows.outer])
    nest.vectorize(nest.loops_of(nest.cache_reads(b, columns.outer))[-1])
    nest.parallelize(columns.outer)
    return nest


def report(title: str, inputs: tuple[torch.Tensor, ...], functions: Mapping[str, Callable[..., Any]]) -> None:
    """Prints each function's speed beside the first one's."""
    for function in functions.values():
        torch.testing.assert_close(function(*inputs), inputs[0] @ inputs[1], rtol=1e-4, atol=1e-3)
    times = quickest({name: functools.partial(function, *inputs) for name, function in functions.items()})
    first = next(iter(times.values()))
    print(f"{title}: " + ", ".join(f"{name} {each * 1e3:.2f} ms ({first / each:.2f}x)" for name, each in times.items()))


def beside_the_built_in() -> None:
    for size in (1000, 1024):
        inputs = torch.randn(size, size), torch.randn(size, size)
        buffers = [te.Buffer(name, "float32", [size, size]) for name in "ab"]
        by_hand = {
            each: tutorial_matmul(buffers[0], buffers[1], each).compile(buffers, tier="llvm")
            for each in ("tail", "mask")
        }
        report(
            f"matmul of {size}",
            inputs,
            {"built in": tenfuse.compile(lambda a, b: a @ b, inputs, tier="llvm"), **by_hand},
        )


def in_a_graph() -> None:
    op = te.op("bench::matmul")(lambda a, b: tutorial_matmul(a, b))
    inputs = torch.randn(1000, 1000), torch.randn(1000, 1000)
    a, b = (te.Buffer(name, "float32", [1000, 1000]) for name in "ab")
    alone = tutorial_matmul(a, b).compile([a, b], tier="llvm")
    report(
        "the op", inputs, {"alone": alone, "in a graph": tenfuse.compile(lambda a, b: op(a, b), inputs, tier="llvm")}
    )


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    parts = {"halide": beside_halide, "matmul": beside_the_built_in, "op": in_a_graph}
    for part in sys.argv[1:] or parts:
        parts[part]()
