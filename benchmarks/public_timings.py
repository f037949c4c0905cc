"""Other people's timings of kernels and small jobs, and the estimator's times for the same work.

PARADNN_PUBLIC_TIMINGS names their folder. docs/method/estimates.md says where the files come from.
"""

import os
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from paradnn.costs.attention import AttentionForm
from paradnn.costs.closed_forms import closed_form, forward_pass
from paradnn.costs.operations import Kind, Role
from paradnn.costs.step import Execution, step_work
from paradnn.estimation.datasheet import kernel_time
from paradnn.estimation.datasheet.estimate import estimate_parts
from paradnn.estimation.datasheet.kernel_sums import kernel_sums
from paradnn.estimation.datasheet.kernels import gather_kernels
from paradnn.hardware.catalogue import Chip
from paradnn.hardware.chip_names import chip_called
from paradnn.spec.variant import Variant

# For each dtype of matmul.csv.gz: its units, its peak's name, and the bytes of an element of the
# activations, the weights and the result. An fp8 matmul first reads its activations in 16 bits and
# writes them in 8.
DTYPES = {
    "float32": ("vector", "float32", (4, 4, 4)),
    "bfloat16": ("matrix", "bfloat16", (2, 2, 2)),
    "int8_wo": ("int8-weights", "bfloat16", (2, 1, 2)),
    "fp8": ("8-bit", "fp8", (4, 1, 2)),
}
# The float32 TFLOP/s, GB/s, architecture, board and cores of devices that the catalogue lacks.
_UNLISTED = {
    "Tesla P4": (5.5, 192, "Pascal", "low-power", 20),
    "AMD Instinct MI100": (46.1, 1229, "CDNA", "hbm", 120),
    "AMD Instinct MI210": (45.3, 1638, "CDNA", "hbm", 104),
    "AMD Instinct MI250": (45.3, 1638, "CDNA", "hbm", 104),
}
_BOARDS = {"NVIDIA A100": "NVIDIA A100 SXM4 40GB", "NVIDIA H100": "NVIDIA H100 SXM"}
_BOARDS |= {"V100": "NVIDIA V100 SXM2"}
_LLAMA = dict(layers=32, width=4096, heads=32, head_dim=128, vocab_size=32000, dtype="bfloat16")
_LLAMA |= dict(tied=False, experts=1, active_experts=1)
_SERVED = {
    "meta-llama/Llama-2-7b-hf": _LLAMA | dict(kv_heads=32, ffn=11008),
    "mistralai/Mistral-7B-v0.1": _LLAMA | dict(kv_heads=8, ffn=14336),
}


@cache
def read(name):
    if not (folder := os.getenv("PARADNN_PUBLIC_TIMINGS")):
        sys.exit("Set PARADNN_PUBLIC_TIMINGS to the folder with matmul.csv.gz and the others.")
    return pd.read_csv(Path(folder, name))


def chip_of(device):
    if device in _UNLISTED:
        rate, bandwidth, *traits = _UNLISTED[device]
        return Chip(device, [], 1, {"float32": rate}, 0, bandwidth, [], *traits, link_gbs=32)
    return chip_called(_BOARDS.get(device, device))


def matmul_seconds(rows, fit):
    """For rows of one device and dtype."""
    chip, (_, peak, (left, right, result)) = (
        chip_of(rows["device"].iloc[0]),
        DTYPES[rows["dtype"].iloc[0]],
    )
    b, m, k, n = shape = rows[["batch", "m", "k", "n"]].to_numpy(dtype=float).T
    moved = b * (m * k * left + k * n * right + m * n * result)
    parts = kernel_time.matmul(shape, 2 * b * m * k * n, moved, chip.tflops[peak] * 1e12, chip, fit)
    return fit["latency"] + kernel_time.overlapped(*parts, fit["overlap"])


def convolution_seconds(rows, fit):
    chip = chip_of(rows["device"].iloc[0])
    side = (rows["size"] + 2 * rows["padding"] - rows["kernel"]) // rows["stride"] + 1
    m, k, n = (
        rows["batch"] * side**2,
        rows["kernel"] ** 2 * rows["channels_in"],
        rows["channels_out"],
    )
    shape = np.array([np.ones(len(rows)), m, k, n])
    moved = 4 * (rows["batch"] * rows["size"] ** 2 * rows["channels_in"] + k * n + m * n).to_numpy()
    rate = chip.tflops["float32"] * 1e12
    compute, memory = kernel_time.matmul(shape, 2 * shape.prod(axis=0), moved, rate, chip, fit)
    return fit["latency"] + kernel_time.overlapped(
        compute * fit["convolution"], memory, fit["overlap"]
    )


def attention_seconds(rows, fit):
    chip = chip_of(rows["device"].iloc[0])
    columns = ["batch", "length", "heads", "kv_heads", "head_dim"]
    batch, keys, heads, kv_heads, size = rows[columns].to_numpy(dtype=float).T
    is_prefill = (rows["phase"] == "prefill").to_numpy()
    queries, pairs = (
        np.where(is_prefill, keys, 1),
        np.where(is_prefill, keys * (keys + 1) / 2, keys),
    )
    flops, moved = (
        4 * batch * heads * size * pairs,
        4 * batch * size * (heads * queries + kv_heads * keys),
    )
    rate = chip.tflops["bfloat16"] * 1e12
    shape = np.array([batch, queries, size, keys])
    parts = kernel_time.fused_attention(shape, flops, moved, rate, chip, fit)
    return fit["attention_latency"] + kernel_time.overlapped(*parts, fit["overlap"])


def tpu_matmuls():
    """In the columns of matmul.csv.gz."""
    rows = read("tpu-kernels.csv.gz").dropna(subset="k").rename(columns={"chip": "device"})
    return rows.assign(batch=1, seconds=rows["time_us"] / 1e6)


def tpu_passes(device):
    """The share of the bandwidth that each large rotation, and each large norm, has reached."""
    rows = read("tpu-kernels.csv.gz").query("chip == @device and m >= 2048")
    # Llama 3.2 1B rotates 2,560 queries and keys, and has a width of 2,048.
    moved = 2 * rows["m"] * rows["op"].map({"rotary_emb": 2 * 2560, "layernorm": 2 * 2048})
    shares = moved / (rows["time_us"] / 1e6) / chip_of(device).bytes_per_second
    return shares[rows["op"] == "rotary_emb"], shares[rows["op"] == "layernorm"]


def tpu_decoding(device):
    """The share of the bandwidth on caches that are too large to stay in a TPU's vector memory."""
    rows = read("tpu-attention.csv.gz").query("chip == @device and mode == 'decode'")
    moved = 4 * rows["batch"] * rows["length"] * rows["kv_heads"] * rows["head_dim"]
    return (moved / (rows["p50_us"] / 1e6) / chip_of(device).bytes_per_second)[moved > 2e8]


def collective_seconds(rows, fit):
    """For rows of one device."""
    names = rows["op"].replace("alltoall", "all_to_all").str.replace("_", "-").to_numpy(str)
    size = rows["elements"] * rows["dtype"].map({"half": 2, "int8": 1})
    shape = np.array([rows["devices"], np.ones(len(rows)), size, np.zeros(len(rows))])
    return sum(kernel_time.collective(names, shape, chip_of(rows["device"].iloc[0]), fit))


def deepbench_rows():
    """One row for each of a convolution's three kernels, as the matmul of its patches."""
    rows = read("convolution-deepbench.csv")
    sides = [
        (rows[side] + 2 * rows[f"pad_{side}"] - rows[f"filter_{side}"]) // rows[f"stride_{side}"]
        + 1
        for side in "wh"
    ]
    pixels, filters = rows["batch"] * sides[0] * sides[1], rows["filters"]
    patch = rows["filter_w"] * rows["filter_h"] * rows["c"]
    elements = rows["batch"] * rows["w"] * rows["h"] * rows["c"] + (patch + pixels) * filters
    shapes = {
        "forward_ms": (pixels, patch, filters),
        "backward_inputs_ms": (pixels, filters, patch),
        "backward_weights_ms": (patch, pixels, filters),
    }
    kernels = (
        rows.assign(m=m, k=k, n=n, elements=elements, seconds=rows[column] / 1000)
        for column, (m, k, n) in shapes.items()
    )
    return pd.concat(kernels).rename(columns={"chip": "device"}).dropna(subset="seconds")


def deepbench_seconds(rows, fit):
    """For float16 rows of one device."""
    chip, shape = chip_of(rows["device"].iloc[0]), rows.assign(b=1)[list("bmkn")].to_numpy(float).T
    amounts = 2 * shape.prod(axis=0), 2 * rows["elements"].to_numpy()
    parts = kernel_time.convolution(shape, *amounts, chip.tflops["float16"] * 1e12, chip, fit)
    return fit["cudnn_latency"] + kernel_time.overlapped(*parts, fit["overlap"])


def eager_terms(row, fitted):
    """With nothing fused: the seconds of the matmuls, of a pass over the scores, and of one over
    the activations. How many passes eager PyTorch makes is left to a fit."""
    chip = chip_of(row.device)
    sizes = dict(layers=row.layers, width=row.width, heads=row.heads, length=row.length)
    variant = Variant.of(
        "transformer",
        **sizes | dict(vocab_size=max(row.vocab_size, 1), causal=False),
        **dict(batch_size=row.batch_size, mode=row.mode, dtype="float32"),
    )
    execution = Execution(AttentionForm.PLAIN)
    work = step_work(variant, forward_pass(variant), execution)
    work = [
        w._replace(precision="float32") for w in work if w.kind in (Kind.MATMUL, Kind.ATTENTION)
    ]
    matmuls = kernel_sums(gather_kernels([variant], [execution], [work]), 1, chip, fitted).sum()
    bandwidth = chip.bytes_per_second * fitted.constants(chip, "vector")["stream_share"]
    tokens = 4 * row.layers * row.batch_size * row.length
    return matmuls, tokens * row.heads * row.length / bandwidth, tokens * row.width / bandwidth


def request_seconds(row, fitted):
    """Those of the prefill and of all decoding steps.

    A batch whose caches do not fit at once is served in turns.
    """
    chip, model = (
        chip_of(row.device),
        Variant.of("llm", **_SERVED[row.model], length=1, batch_size=1),
    )
    longest = forward_pass(model.having(mode="decode", length=2 * row.length))
    room = (chip.step_bytes - 2 * longest.params) // longest.having_role(Role.CACHE)[0].bytes
    turns = int(np.ceil(row.batch_size / room))
    model = model.having(batch_size=int(np.ceil(row.batch_size / turns)))
    steps = [model.having(mode="infer", length=row.length)]
    steps += [model.having(mode="decode", length=3 * row.length // 2)]
    prefill, decode = estimate_parts(chip, steps, list(map(closed_form, steps)), fitted).sum(axis=1)
    return turns * (prefill + row.length * decode)
