"""Published ONNX files beside ONNX Runtime: a call in interleaved rounds, and a new process's first result."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tenfuse

Feed = dict[str, np.ndarray]
THREADS, ROUNDS, ROUND_SECONDS = 2, 9, 0.1


def sentences(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> Feed:
    ids = np.random.default_rng(0).integers(14, 60, (1, length))
    # With no noise, both sides make the same audio.
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


TEXTS = [sentences(1, 16), sentences(1, 128), sentences(8, 64), sentences(2, 512)]
# The repository, the file, its inputs, and the error that docs/onnx.md explains.
FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TEXTS, 1e-4),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", TEXTS, 0.2),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [phonemes(30), phonemes(200)],
        1e-3,
    ),
}


def on_onnx_runtime(path: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    # Its workers would otherwise keep spinning through our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda **feed: session.run(None, feed)[0]


def on_tenfuse(path: str) -> Any:
    return tenfuse.load(path, threads=THREADS)


def seconds_per_call(run: Callable[..., Any], feed: Feed) -> float:
    time.sleep(0.03)
    run(**feed)
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < ROUND_SECONDS:
        run(**feed)
        calls += 1
    return (time.perf_counter() - start) / calls


def first_result(load: Callable[[str], Callable[..., Any]], path: str, feed: Feed) -> float:
    start = time.perf_counter()
    load(path)(**feed)
    return time.perf_counter() - start


def report(title: str, rounds: list[list[float]]) -> None:
    theirs, ours = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{title}: ONNX Runtime {theirs * 1e3:.2f} ms, tenfuse {ours * 1e3:.2f} ms, {theirs / ours:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FILES), help=", ".join(FILES))
    loaders = (on_onnx_runtime, on_tenfuse)
    for name in parser.parse_args().names:
        repository, file, feeds, tolerance = FILES[name]
        path = hf_hub_download(repository, file)
        runs = [load(path) for load in loaders]
        runs[1].wait_for_final_tier()
        for feed in feeds:
            theirs, ours = (np.asarray(run(**feed)) for run in runs)
            assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
            rounds = [[seconds_per_call(run, feed) for run in runs] for _ in range(ROUNDS)]
            report(f"{name} at {next(iter(feed.values())).shape}", rounds)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
            rounds = [[fresh.apply(first_result, (load, path, feeds[0])) for load in loaders] for _ in range(3)]
        report(f"{name} from its file, with a warm cache", rounds)


if __name__ == "__main__":
    main()
