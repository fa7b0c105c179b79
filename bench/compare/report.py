"""Turns measurements into Markdown tables and a chart."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

SIZES = ("small", "medium", "large")
RIVALS = ("eager", "Inductor", "XLA", "ONNX Runtime", "OpenVINO", "llama.cpp")


@dataclass(frozen=True)
class Result:
    name: str
    group: str
    seconds: dict[str, float]

    def rival(self, is_int8: bool = False) -> str:
        """The fastest."""
        names = [name for name in self.seconds if name in RIVALS or (is_int8 and name == "ONNX Runtime int8")]
        return min(names, key=self.seconds.__getitem__)

    def gain(self) -> float:
        return self.seconds[self.rival()] / self.seconds["tenfuse"]

    def int8_gain(self) -> float:
        return self.seconds[self.rival(is_int8=True)] / self.seconds["tenfuse int8"]

    def backend_gain(self) -> float:
        return self.seconds[self.rival()] / self.seconds["tenfuse backend"]


Row = dict[str, Result]


def rows_with(results: list[Result], groups: Sequence[str]) -> dict[str, Row]:
    """For each workload that has a result in one of `groups`, all its results."""
    names = dict.fromkeys(result.name for result in results if result.group in groups)
    return {name: {result.group: result for result in results if result.name == name} for name in names}


def gains(results: list[Result]) -> dict[str, dict[str, float]]:
    """For each line of the summary, each workload's gain."""

    def of(group: str, gain: Callable[[Result], float] = Result.gain) -> dict[str, float]:
        return {result.name: gain(result) for result in results if result.group == group}

    lines = {f"Kernels, {size}": of(size) for size in SIZES}
    lines |= {f"Kernels through `torch.compile`, {size}": of(size, Result.backend_gain) for size in SIZES}
    lines |= {"Architectures, float32": of("model"), "Architectures, int8": of("model", Result.int8_gain)}
    lines |= {f"A language model, {phase}": of(phase) for phase in ("prompt", "decoding")}
    return {title: line for title, line in lines.items() if line}


def duration(seconds: float) -> str:
    unit, scale = next((unit, scale) for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= scale)
    return f"{seconds / (scale or 1e-6):.3g} {unit}"


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] + ["--:"] * (len(rows[0]) - 1), *rows[1:]]
    return "".join("| " + " | ".join(cells) + " |\n" for cells in lines)


def times(gain: float) -> str:
    return f"{gain:.0f}×" if gain >= 10 else f"{gain:.2f}×"


def gain_in(row: Row, group: str) -> str:
    return times(row[group].gain()) if group in row else ""


def compiling(row: Row) -> str:
    result = row.get("compiling")
    return f"{duration(result.seconds['tenfuse'])}, {times(result.gain())}" if result else ""


def summary(results: list[Result]) -> list[list[str]]:
    rows = [["", "Mean gain on the fastest rival", "Least"]]
    for title, line in gains(results).items():
        least = min(line, key=line.__getitem__)
        rows.append([title, times(statistics.geometric_mean(line.values())), f"{times(line[least])} ({least})"])
    return rows


def kernels(results: list[Result]) -> list[list[str]]:
    rows = [["Kernel", "Small", "Medium", "Large", "Large, on moving the bytes", "Compiling, on Inductor"]]
    for name, row in rows_with(results, SIZES).items():
        large = row["large"].seconds if "large" in row else {}
        ceiling = times(large["moving the bytes"] / large["tenfuse"]) if "moving the bytes" in large else ""
        rows.append([name, *(gain_in(row, size) for size in SIZES), ceiling, compiling(row)])
    return rows


def models(results: list[Result]) -> list[list[str]]:
    rows = [["Architecture", "Fastest rival", "tenfuse", "Gain", "In `int8`", "Compiling, on Inductor"]]
    for name, row in rows_with(results, ["model"]).items():
        x = row["model"]
        theirs, ours = f"{x.rival()}, {duration(x.seconds[x.rival()])}", duration(x.seconds["tenfuse"])
        rows.append([name, theirs, ours, times(x.gain()), times(x.int8_gain()), compiling(row)])
    return rows


def language_models(results: list[Result]) -> list[list[str]]:
    rows = [["Language model", "Prompt, tokens a second", "On llama.cpp", "Decoding", "On llama.cpp"]]
    for name, row in rows_with(results, ["prompt"]).items():
        cells = [(f"{1 / x.seconds['tenfuse']:.0f}", times(x.gain())) for x in row.values()]
        rows.append([name, *cells[0], *cells[1]])
    return rows


def markdown(results: list[Result]) -> str:
    tables = [make(results) for make in (summary, kernels, models, language_models)]
    return "\n".join(table(rows) for rows in tables if len(rows) > 1)


def chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines = gains(results)
    figure = Figure(figsize=(8, 1 + 0.35 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for row, line in enumerate(lines.values()):
        mean = statistics.geometric_mean(line.values())
        axes.barh(row, mean - 1, left=1, height=0.6, color="#9ecae1")
        axes.plot(list(line.values()), [row] * len(line), "o", color="#08519c", markersize=3)
        axes.text(1.01, row, times(mean), transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(lines)), [title.replace("`", "") for title in lines])
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed beside the fastest rival (bar: geometric mean)")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenfuse"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
