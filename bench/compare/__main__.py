"""Compares tenfuse with PyTorch eager, Inductor and ONNX Runtime, and prints the tables."""

import argparse
import dataclasses
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import measure
import peers
import report
import torch
import workloads

GENERATED = re.compile(r"(?<=<!-- compare -->\n).*(?=<!-- /compare -->)", re.DOTALL)


def measure_all(options: argparse.Namespace) -> Iterator[report.Result]:
    def run_times(work: workloads.Workload) -> dict[str, float]:
        names = [name for name in peers.peers_for(work) if name not in options.without]
        return measure.run_times(work, names, options.rounds)

    is_warm = False
    for work in workloads.read(options.files, options.only):
        if options.compile_times and work.group in ("medium", "model"):
            # The first compile of a process also imports Inductor and probes its C++ compiler.
            if not is_warm:
                measure.compile_times(work)
                is_warm = True
            yield report.Result(work.name, report.COMPILE_GROUPS[work.is_model], measure.compile_times(work))
        yield report.Result(work.name, work.group, run_times(work))
    # The allocator cannot be set back, so these come last.
    measure.keep_freed_memory()
    for work in workloads.read(options.files, rf"(?=.*\.large$).*(?:{options.only})"):
        yield report.Result(work.name, report.REUSED, run_times(dataclasses.replace(work, group=report.REUSED)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bench/compare", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[Path(__file__).with_name("builtin.py")])
    parser.add_argument("--only", default="", help='a regular expression on "name.size"')
    parser.add_argument("--without", action="append", default=[], choices=sorted(set(peers.PEERS) - {"tenfuse"}))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--compile-times", action="store_true", help="also time compiles with empty caches (slow)")
    parser.add_argument(
        "--write", type=Path, metavar="PAGE.md", help="put the tables in this page, and a chart beside it"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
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
