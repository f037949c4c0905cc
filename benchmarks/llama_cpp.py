"""Timing llama.cpp on a dense `llm` variant's shape, in float32 and with random weights."""

import json
import subprocess

import numpy as np


def write_model(variant, path):
    import gguf

    width, ffn, vocabulary = variant["width"], variant["ffn"], variant["vocab_size"]
    queries, keys = (variant[heads] * variant["head_dim"] for heads in ("heads", "kv_heads"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(variant["layers"])
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(variant["heads"])
    writer.add_head_count_kv(variant["kv_heads"])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {} if variant["tied"] else {"output": (vocabulary, width)}
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "attn_output": (width, queries)}
    layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"ffn_gate": (ffn, width), "ffn_up": (ffn, width), "ffn_down": (width, ffn)}
    for number in range(variant["layers"]):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        writer.add_tensor(f"{name}.weight", values if len(shape) > 1 else 1 + values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def step_seconds(llama_bench, path, variant, threads):
    """Of one sequence. Its cache is in float16, which is llama.cpp's default."""
    tokens, sizes = 1, ["-p", variant["length"], "-n", 0]
    if variant["mode"] == "decode":
        tokens, sizes = 8, ["-p", 0, "-n", 8, "-d", variant["length"] - 4]
    command = [llama_bench, "-m", path, "-t", threads, "-r", 3, "-o", "json", *sizes]
    printed = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    return np.median(json.loads(printed)[0]["samples_ns"]) / 1e9 / tokens
