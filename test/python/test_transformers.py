"""`tenfuse.transformers`, on small models with random weights."""

import functools

import pytest
import torch
import transformers
from torch.testing import assert_close

import tenfuse
import tenfuse.transformers

TOKENS = {"vocab_size": 300, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, **TOKENS}
MODELS = {
    "llama": lambda t: t.LlamaForCausalLM(t.LlamaConfig(**SIZES, num_key_value_heads=2, initializer_range=0.2)),
    "mistral": lambda t: t.MistralForCausalLM(
        t.MistralConfig(**SIZES, num_key_value_heads=1, sliding_window=5, initializer_range=0.2)
    ),
    "t5": lambda t: t.T5ForConditionalGeneration(
        t.T5Config(d_model=64, d_kv=16, d_ff=96, num_layers=1, num_heads=2, decoder_start_token_id=0, **TOKENS)
    ),
    "bert": lambda t: t.BertModel(t.BertConfig(**SIZES)),
}
GENERATORS = ["llama", "mistral", "t5"]


@functools.cache
def pair(name):
    torch.manual_seed(0)
    model = MODELS[name](transformers).eval()
    return model, tenfuse.transformers.compile(model, max_length=160)


def batch(rows, length):
    mask = torch.arange(length) >= torch.arange(rows)[:, None]
    return {"input_ids": torch.randint(3, 300, (rows, length)) * mask, "attention_mask": mask.long()}


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 20}, {"num_beams": 3}, {"use_cache": False}])
def test_generate_is_the_models_own(name, options):
    for inputs in (batch(1, 1), batch(3, 7), batch(1, 140)):
        results = []
        for each in pair(name):
            torch.manual_seed(1)
            results.append(
                each.generate(**inputs, **options, max_new_tokens=8, return_dict_in_generate=True, output_logits=True)
            )
        assert torch.equal(results[0].sequences, results[1].sequences)
        assert_close(results[0].logits, results[1].logits, atol=1e-4, rtol=1e-4)


def test_a_conversation_goes_on_from_its_cache():
    results = []
    first, more = batch(1, 6)["input_ids"], batch(1, 3)["input_ids"]
    for each in pair("llama"):
        reply = each.generate(first, max_new_tokens=4, return_dict_in_generate=True)
        tokens = torch.cat([reply.sequences, more], 1)
        results.append(
            each.generate(tokens, attention_mask=torch.ones_like(tokens), cache=reply.cache, max_new_tokens=4)
        )
    assert torch.equal(*results)


@torch.no_grad()
def test_an_encoder_takes_any_batch_and_length():
    model, fast = pair("bert")
    for inputs in (batch(1, 1), batch(4, 9), {"input_ids": batch(1, 200)["input_ids"]}):
        assert type(fast(**inputs)) is type(model(**inputs))
        assert_close(fast(**inputs), model(**inputs))


@pytest.mark.parametrize("name", ["llama", "t5", "bert"])
def test_a_saved_folder_gives_the_same_bits(name, tmp_path):
    fast, inputs = pair(name)[1], {"input_ids": batch(1, 5)["input_ids"]}
    inputs |= {"decoder_input_ids": inputs["input_ids"]} if name == "t5" else {}
    fast.save(tmp_path / "saved")
    assert torch.equal(tenfuse.transformers.load(tmp_path / "saved")(**inputs)[0], fast(**inputs)[0])
    with pytest.raises(tenfuse.Error, match="holds no model"):
        tenfuse.transformers.load(tmp_path)


def test_what_it_cannot_do_is_an_error(tmp_path):
    model, fast = pair("llama")
    with pytest.raises(tenfuse.Error, match="max_length above 160"):
        fast.generate(**batch(1, 158), min_new_tokens=8, max_new_tokens=8)
    with pytest.raises(tenfuse.Error, match="does not take 'output_attentions'"):
        fast(**batch(1, 4), output_attentions=True)
    with pytest.raises(tenfuse.Error, match="does not take 'inputs_embeds'"):
        fast.generate(inputs_embeds=torch.randn(1, 3, 64), max_new_tokens=2)
    with pytest.raises(tenfuse.Error, match="no PyTorch weights"):
        fast.save_pretrained(tmp_path)
    assert model.config._attn_implementation == "sdpa" and model.lm_head.weight.any()


def test_a_quantized_model_generates_and_is_saved_small(tmp_path):
    sizes = SIZES | {"hidden_size": 192, "intermediate_size": 256}
    model, inputs = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval(), batch(1, 7)
    fast = tenfuse.transformers.compile(model, 32, "int8")
    with torch.no_grad():
        found, expected = (each(**inputs).logits[:, -1] for each in (fast, model))
    assert 0.001 < (found - expected).norm() / expected.norm() < 0.05
    fast.save(tmp_path)
    assert (tmp_path / "model.tenfuse").stat().st_size < 2 * model.num_parameters()
    first, second = (each.generate(**inputs, max_new_tokens=9) for each in (fast, tenfuse.transformers.load(tmp_path)))
    assert torch.equal(first, second)
