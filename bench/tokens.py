"""Times `tenfuse.transformers` beside eager: to the first token, and tokens a second in interleaved rounds."""

import argparse
import gc
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import tenfuse.transformers


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def resident_bytes() -> int:
    gc.collect()
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()
    torch.set_num_threads(2)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.name, dtype="float32")
    prompt = transformers.AutoTokenizer.from_pretrained(options.name)("The theory of gravity says", return_tensors="pt")

    def generate(each: Any, count: int) -> torch.Tensor:
        return each.generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False)

    def started(fast: Any) -> Any:
        generate(fast, 1)
        return fast

    # This also pays for the imports, and for PyTorch's caches.
    batch = {"input_ids": prompt.input_ids.repeat(2, 1), "use_cache": False}
    shapes = {"input_ids": dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC), "use_cache": None}
    seconds = timed(lambda: torch.export.export(model, (), batch, dynamic_shapes=shapes))[1]
    print(f"torch.export, with no cache of keys: {seconds:.2f} s")
    before = resident_bytes()
    fast, seconds = timed(lambda: started(tenfuse.transformers.compile(model)))
    kept = (resident_bytes() - before) / sum(each.nbytes for each in model.parameters())
    print(f"compile to the first token: {seconds:.2f} s; {kept:.2f} times the weights kept")
    with tempfile.TemporaryDirectory() as folder:
        fast.save(folder)
        print(f"load to the first token: {timed(lambda: started(tenfuse.transformers.load(folder)))[1]:.2f} s")

    fast.native.wait_for_final_tier()
    rounds = [[timed(partial(generate, each, options.tokens)) for each in (model, fast)] for _ in range(3)]
    assert all(torch.equal(eager[0], ours[0]) for eager, ours in rounds)
    eager, ours = (options.tokens / min(each[k][1] for each in rounds) for k in (0, 1))
    print(f"tokens a second: eager {eager:.1f}, tenfuse {ours:.1f}, {ours / eager:.2f}x")


if __name__ == "__main__":
    main()
