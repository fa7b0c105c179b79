"""A Llama of SmolLM2-135M's shape with random weights, through each side's own `generate`, beside llama.cpp."""

import ctypes
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from report import Result

PROMPT_TOKENS, NEW_TOKENS, CONTEXT = 128, 24, 2048
# Ours, and llama.cpp's nearest.
FORMATS = {"float32": "ALL_F32", "bfloat16": "MOSTLY_BF16", "int8": "MOSTLY_Q8_0", "int4": "MOSTLY_Q4_0"}
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}

# Makes so many tokens after the prompt.
Generator = Callable[[int], object]


def random_llama() -> Any:
    import transformers

    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    config = transformers.LlamaConfig(num_attention_heads=9, num_key_value_heads=3, eos_token_id=None, **sizes)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval()


def save_as_gguf(model: Any, path: Path) -> None:
    import gguf

    config, file = model.config, gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(CONTEXT)
    file.add_block_count(config.num_hidden_layers)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    for name, weight in model.state_dict().items():
        for ours, theirs in GGUF_NAMES.items():
            name = name.replace(ours, theirs)
        file.add_tensor(name, weight.numpy())
    for write in file.write_header_to_file, file.write_kv_data_to_file, file.write_tensors_to_file, file.close:
        write()


def llama_cpp_generators(source: Path, kind: str, prompt: list[int]) -> list[Generator]:
    """One for each of its ways to attend."""
    import llama_cpp

    if not any(unit in llama_cpp.llama_print_system_info() for unit in (b"AVX2 = 1", b"NEON = 1")):
        raise RuntimeError("this llama.cpp is scalar; pip builds llama-cpp-python for the processor")
    llama_cpp._logger.set_verbose(False)
    request, target = llama_cpp.llama_model_quantize_default_params(), source.with_stem(kind)
    request.pure, request.ftype = True, getattr(llama_cpp, f"LLAMA_FTYPE_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(request)):
        raise RuntimeError(f"llama.cpp could not make {kind}")

    def generator(flash: bool) -> Generator:
        threads = dict.fromkeys(("n_threads", "n_threads_batch"), torch.get_num_threads())
        model = llama_cpp.Llama(str(target), n_ctx=CONTEXT, flash_attn=flash, verbose=False, **threads)

        def generate(count: int) -> object:
            # It would otherwise keep the last call's prompt.
            model.reset()
            return list(itertools.islice(model.generate(prompt, temp=0), count))

        return generate

    return [generator(False), generator(True)]


def tenfuse_generator(name: str, prompt: list[int]) -> Generator:
    import tenfuse.transformers

    model = random_llama().to(torch.bfloat16 if name == "bfloat16" else torch.float32)
    fast = tenfuse.transformers.compile(model, max_length=CONTEXT, quantize=name if name.startswith("int") else None)
    fast.native.wait_for_final_tier()
    tokens = torch.tensor([prompt])
    agreement = torch.cosine_similarity(fast(tokens).logits[0, -1].float(), model(tokens).logits[0, -1].float(), 0)
    if agreement < (0.8 if name == "int4" else 0.99):
        raise RuntimeError(f"tenfuse gives wrong logits in {name}")
    return lambda count: fast.generate(tokens, max_new_tokens=count, do_sample=False)


def seconds_per_token(generators: list[Generator], rounds: int) -> torch.Tensor:
    """For each: in the prompt, and after it. The quickest round counts."""
    times = torch.empty(rounds, len(generators), 2, dtype=torch.float64)
    for turn, (k, generate), j in itertools.product(range(rounds), enumerate(generators), range(2)):
        start = time.perf_counter()
        generate(1 + j * NEW_TOKENS)
        times[turn, k, j] = time.perf_counter() - start
    first, last = times.amin(0).T
    return torch.stack([first / PROMPT_TOKENS, (last - first) / NEW_TOKENS], 1)


def measure(rounds: int) -> Iterator[Result]:
    prompt = list(range(100, 100 + PROMPT_TOKENS))
    with tempfile.TemporaryDirectory() as folder:
        save_as_gguf(random_llama(), source := Path(folder, "source.gguf"))
        for name, kind in FORMATS.items():
            generators = [tenfuse_generator(name, prompt), *llama_cpp_generators(source, kind, prompt)]
            times = seconds_per_token(generators, rounds)
            for column, group in enumerate(("prompt", "decoding")):
                ours, *theirs = times[:, column].tolist()
                yield Result(name, group, {"llama.cpp": min(theirs), "tenfuse": ours})
