"""Exports a small Llama for generate.c, and prints the tokens of a question.

python export_llama.py "What is gravity?" writes prompt.pt2, step.pt2 and vocabulary.bin into the current folder.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST_PROMPT, LONGEST_TEXT = 256, 512


class CachedAttention(torch.nn.Module):
    """Its keys and values are buffers, which tenfuse makes the state."""

    keys: Tensor
    values: Tensor

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.own = own
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(1, own.config.num_key_value_heads, LONGEST_TEXT, own.head_dim))

    def forward(self, x: Tensor, places: Tensor, rotation: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
        own = self.own
        q, k, v = (f(x).unflatten(2, (-1, own.head_dim)).transpose(1, 2) for f in (own.q_proj, own.k_proj, own.v_proj))
        q, k = apply_rotary_pos_emb(q, k, *rotation)
        keys, values = self.keys.index_copy_(2, places, k), self.values.index_copy_(2, places, v)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)
        return own.o_proj(mixed.transpose(1, 2).flatten(2))


class Reader(torch.nn.Module):
    """Reads further tokens, and gives the logits of the next."""

    length: Tensor

    def __init__(self, llama: Any) -> None:
        super().__init__()
        self.llama = llama
        self.attention = torch.nn.ModuleList(CachedAttention(layer.self_attn) for layer in llama.model.layers)
        self.register_buffer("length", torch.tensor(0))

    def forward(self, tokens: Tensor) -> dict[str, Tensor]:
        body = self.llama.model
        places = torch.arange(tokens.shape[0]) + self.length
        self.length.add_(tokens.shape[0])
        x = body.embed_tokens(tokens[None])
        rotation, mask = body.rotary_emb(x, places[None]), torch.arange(LONGEST_TEXT) <= places[:, None]
        for layer, attention in zip(body.layers, self.attention, strict=True):
            x = x + attention(layer.input_layernorm(x), places, rotation, mask)
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return {"logits": self.llama.lm_head(body.norm(x[0, -1:]))}


def export(llama: Any, folder: Path) -> None:
    reader, length = Reader(llama).eval(), torch.export.Dim("length", min=1, max=LONGEST_PROMPT)
    with torch.no_grad():
        prompt = torch.export.export(reader, (torch.arange(5),), dynamic_shapes=({0: length},))
        torch.export.save(prompt, folder / "prompt.pt2")
        torch.export.save(torch.export.export(reader, (torch.arange(1),)), folder / "step.pt2")


def vocabulary_of(tokenizer: Any) -> bytes:
    """A token may be part of a character, so its text is bytes."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special = set(tokenizer.all_special_tokens)
    texts = [b"" if piece in special else bytes(byte_of[each] for each in piece) for piece in pieces]
    return b"".join(text.replace(b"\0", b"") + b"\0" for text in texts)


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    export(transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32"), Path())
    Path("vocabulary.bin").write_bytes(vocabulary_of(tokenizer))
    question = [{"role": "user", "content": " ".join(sys.argv[1:]) or "What is gravity?"}]
    print(*tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"])


if __name__ == "__main__":
    main()
