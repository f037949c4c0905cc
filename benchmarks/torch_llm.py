"""Transformers' side of llm_speed.py: one JSON request to a line, and one answer."""

import json
import sys
import time
from statistics import median

import torch
import transformers


def build(axes, device, dtype):
    config = transformers.LlamaConfig(
        num_hidden_layers=axes["layers"],
        hidden_size=axes["width"],
        num_attention_heads=axes["heads"],
        num_key_value_heads=axes["kv_heads"],
        intermediate_size=axes["ffn"],
        vocab_size=axes["vocab_size"],
        tie_word_embeddings=axes["tied"],
    )
    model = transformers.LlamaForCausalLM(config).to(device, getattr(torch, dtype)).eval()
    tokens = torch.randint(axes["vocab_size"], (axes["batch_size"], axes["length"]), device=device)
    if axes["mode"] == "infer":
        return lambda: model(tokens, use_cache=True, logits_to_keep=1), lambda: None
    cache = model(tokens[:, :-1], use_cache=True, logits_to_keep=1).cache
    # Between steps, and outside the time, the cache loses the new token again.
    return lambda: model(tokens[:, -1:], cache=cache), lambda: cache.crop(-1)


def seconds_per_step(step, reset, seconds):
    samples, end = [], time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step().logits[0, 0, 0].item()
        samples.append(time.perf_counter() - start)
        reset()
    return median(samples[1:])


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    for request in map(json.loads, sys.stdin):
        answer = {"torch": torch.__version__, "transformers": transformers.__version__}
        if request["task"] == "build":
            built = build(request["axes"], request["device"], request["dtype"])
        elif request["task"] == "time":
            answer = seconds_per_step(*built, request["seconds"])
        print(json.dumps(answer), flush=True)
