"""Compares tenfuse with eager, Inductor, XLA, ONNX Runtime, OpenVINO and llama.cpp, and prints the tables."""

import argparse
import contextlib
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import language
import measure
import peers
import report
import torch
import workloads
from torch._inductor.utils import fresh_cache

GENERATED = re.compile(r"(?<=<!-- compare -->\n).*(?=<!-- /compare -->)", re.DOTALL)


def measure_all(options: argparse.Namespace) -> Iterator[report.Result]:
    measure.keep_freed_memory()
    is_warm = False
    for suite in options.suites:
        if suite == "language":
            yield from language.measure(options.rounds)
            continue
        file = Path(suite) if suite.endswith(".py") else Path(__file__).with_name(f"{suite}.py")
        for work in workloads.read([file], options.only):
            names = [name for name in peers.peers_for(work) if name not in options.without]
            times_compile = options.compile_times and work.group in ("medium", "model") and "Inductor" in names
            # The first compile of a process also imports Inductor and probes its C++ compiler.
            if times_compile and not is_warm:
                measure.compile_times(work)
                is_warm = True
            with fresh_cache() if times_compile else contextlib.nullcontext():
                if times_compile:
                    yield report.Result(work.name, "compiling", measure.compile_times(work))
                yield report.Result(work.name, work.group, measure.run_times(work, names, options.rounds))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bench/compare", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        default=["fusions", "models", "language"],
        help="those three, matmuls, orders, or a FILE.py",
    )
    parser.add_argument("--only", default="", help='a regular expression on "name.size"')
    parser.add_argument(
        "--without", action="append", default=[], choices=[x for x in peers.PEERS if "tenfuse" not in x]
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile-times", action="store_true", help="also time compiles with empty caches (slow)")
    parser.add_argument(
        "--write", type=Path, metavar="PAGE.md", help="put the tables in this page, and a chart beside it"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(options.threads)

    results = []
    with torch.no_grad(), tempfile.TemporaryDirectory() as empty_cache:
        os.environ["XDG_CACHE_HOME"] = empty_cache
        for result in measure_all(options):
            times = ", ".join(f"{name} {report.duration(seconds)}" for name, seconds in result.seconds.items())
            print(f"{result.name} ({result.group}): {result.gain():.2f}x; {times}", file=sys.stderr, flush=True)
            results.append(result)
    if not results:
        parser.error("no workload matches")
    tables = report.markdown(results)
    print(tables)
    if options.write:
        options.write.write_text(GENERATED.sub(lambda _: tables, options.write.read_text()))
        report.chart(results, options.write.with_suffix(".svg"))


if __name__ == "__main__":
    main()
