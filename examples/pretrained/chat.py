"""A chat with SmolLM2. Type a line; Ctrl-D ends it."""

import sys

import transformers

import tenfuse.transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
fast = tenfuse.transformers.compile(model, max_length=8192, quantize="int8")
del model
streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

messages = []
print("> ", end="", flush=True)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    tokens = fast.generate(**prompt, streamer=streamer, max_new_tokens=256)[0, prompt.input_ids.shape[1] :]
    messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    print("> ", end="", flush=True)
