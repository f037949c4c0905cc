"""Other people's training runs and servers, as plans, with the times that they measured.

public_timings.py finds their files.
"""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import public_timings as public
from scipy.interpolate import RegularGridInterpolator

from paradnn.estimation.datasheet.constants import Software
from paradnn.estimation.datasheet.step_parts import step_parts
from paradnn.estimation.plans.figures import Plans
from paradnn.estimation.plans.goals import Serving, Training, host_seconds
from paradnn.estimation.plans.steps import TunedSteps, passes_by
from paradnn.hardware.catalogue import Chip
from paradnn.hardware.chip_names import chip_called
from paradnn.spec.sweep import read_sweep
from paradnn.spec.validity import why_invalid

_MINIMAX = dict(family="llm", layers=62, width=3072, heads=48, kv_heads=8, head_dim=128, ffn=1536)
_MINIMAX |= dict(vocab_size=200064, experts=256, active_experts=8)
_KIMI = dict(config="deepseek-v3", heads=64, experts=384, dense_layers=1, vocab_size=163840)
# By a part of the model's name. `llm` cannot hold the others, such as Qwen3.5 and GLM-5.
SERVED = {
    "Llama-3.1-8B": dict(config="llama-3.1-8b"),
    "Llama-3.1-70B": dict(config="llama-3.1-70b"),
    "gpt-oss-120b": dict(config="gpt-oss-120b"),
    "Qwen3-235B": dict(config="qwen3-235b-a22b"),
    "DeepSeek": dict(config="deepseek-v3"),
    "Kimi-K2.5": _KIMI,
    "MiniMax-M2.5": _MINIMAX,
}
_QUANTIZATIONS = {"fp8": "fp8", "fp4": "int4-weights", "int4": "int4-weights"}
# What the file's columns cannot say of a model.
_TRAINED = {
    "deepseek3": dict(config="deepseek-v3"),
    "gemma3": dict(config="gemma-3-12b"),
    "gpt-oss": dict(config="gpt-oss-120b"),
    "gpt3": dict(norm="layer", biases=True, tied=True, positions=2048),
    "llama4-17b-128e": dict(shared_ffn=8192, dense_layers=24, dense_ffn=16384, window=8192),
}


@dataclass
class Job:
    """Plans of one model on one chip, with what was measured of each."""

    model: str
    chip: Chip
    plans: Plans
    figure: str
    measured: np.ndarray
    devices: int
    is_offloaded: bool = False
    first_token: np.ndarray | None = None

    def estimated(self, sums, stack, figure=None):
        return self.plans.figures(self.chip, sums, stack)[0][figure or self.figure]


def _plans(goal, grid):
    variants = [goal.plan(each) for each in read_sweep(grid | {"dtype": "bfloat16"})]
    assert not [reason for each in variants if (reason := why_invalid(each, each["devices"]))], grid
    return Plans(goal, variants, passes_by(None), "bfloat16")


def _training(model, chip, grid, tokens_per_second, is_offloaded=False):
    plans = _plans(Training(1), grid | dict(parallelism="fsdp", optimizer="adam"))
    seconds = np.array([grid["batch_size"] * grid["length"] / tokens_per_second])
    return Job(model, chip, plans, "step_seconds", seconds, grid["devices"], is_offloaded)


@cache
def gpu_training():
    """MPT has GPT-2's form. The three runs in fp8 are left out, since `llm` cannot train so."""
    jobs = []
    for row in public.read("training-gpu.csv").query("precision != 'amp_fp8'").itertuples():
        grid = {name: getattr(row, name) for name in ("layers", "width", "heads", "ffn", "length")}
        grid |= dict(family="llm", vocab_size=row.vocab_size, tied=True, positions=row.length)
        grid |= dict(activation="gelu", norm="layer", biases=True, remat=row.checkpointing)
        grid |= dict(devices=row.devices, accumulation=row.grad_accum)
        grid["batch_size"] = row.micro_batch * row.grad_accum * row.devices
        jobs.append(_training(row.model, chip_called(row.chip), grid, row.tokens_per_s))
    return jobs


@cache
def tpu_training():
    """Those in bfloat16 that state their length, of models that `llm` can hold."""
    rows = public.read("training-tpu.csv").dropna(subset=["length", "layers"])
    rows = rows[(rows["precision"] != "fp8_full") & ~rows["model"].str.startswith("gemma4")]
    jobs = []
    for row in rows.itertuples():
        chip = chip_called(row.chip.replace("v7", "7x"))
        devices, length = row.chips * chip.devices_per_chip, int(row.length)
        sizes = ("layers", "width", "heads", "kv_heads", "head_dim", "vocab_size", "experts")
        grid = {name: int(getattr(row, name)) for name in (*sizes, "active_experts")}
        grid |= dict(family="llm", ffn=int(row.expert_ffn if row.experts > 1 else row.ffn))
        grid |= {} if row.gated else {"activation": "gelu"}
        known = next((axes for name, axes in _TRAINED.items() if row.model.startswith(name)), {})
        grid = known if "config" in known else grid | known
        tensor = re.search(r"ici_tensor=(\d+)", row.layout)
        tokens = row.tokens_per_step if row.step_s > 0 else row.batch_per_device * devices * length
        grid = grid | dict(length=length, batch_size=int(tokens // length), devices=devices)
        grid |= dict(remat=row.remat != "minimal", tensor_devices=int(tensor[1]) if tensor else 1)
        rate = tokens / row.step_s if row.step_s > 0 else _tokens_per_second(row)
        is_offloaded = isinstance(row.offloaded, str) or "offloaded" in row.remat
        jobs.append(_training(row.model, chip, grid, rate, is_offloaded))
    return jobs


def _tokens_per_second(row):
    """From MaxText's own count of FLOPs at the time, which has attention's in full."""
    attention = row.heads * row.head_dim
    per_layer = 4 * row.width * attention + 3 * row.width * row.ffn + 2 * attention * row.length
    flops = 6 * (row.layers * per_layer + row.width * row.vocab_size)
    return row.chips * row.tflops_per_chip * 1e12 / flops


@cache
def servers():
    """Those that split attention by heads. A row that stands under two names is taken once."""
    rows = public.read("serving.csv.gz").drop_duplicates(["chip", "ttft_ms", "tpot_ms"])
    rows = rows[~(rows["attention_dp_size"] > 1)].fillna({"precision": "bf16"})
    rows = rows.assign(model=rows["model"].str.extract(f"({'|'.join(SERVED)})")[0])
    setup = ["model", "chip", "precision", "tp_size", "prompt", "answer"]
    jobs = []
    for (model, chip, precision, devices, prompt, answer), own in rows.groupby(setup):
        quantization = _QUANTIZATIONS.get("fp4" if "oss" in model else precision, "none")
        grid = SERVED[model] | dict(devices=int(devices), parallelism="tensor", length=1)
        grid |= dict(quantization=quantization, batch_size=1)
        # The file does not say so, but these servers' recipes narrow the cache with the weights.
        grid["cache_dtype"] = "auto" if quantization == "none" else "fp8"
        (variant,), goal = read_sweep(grid | {"dtype": "bfloat16"}), Serving(prompt, answer)
        variants = [goal.plan(variant.having(batch_size=int(n))) for n in own["concurrency"]]
        plans = Plans(goal, variants, passes_by(None), "bfloat16")
        measured = own["tpot_ms"].to_numpy() / 1000
        job = Job(model, chip_called(chip), plans, "time_per_output_token", measured, int(devices))
        job.first_token = own["ttft_ms"].to_numpy() / 1000
        jobs.append(job)
    return jobs


def vllm_request_errors(fitted):
    """By chip, the log errors on batches of requests whose lengths differ.

    Each prompt is read on its own, and the batch then shrinks as its answers end.
    """
    batches, lengths = 2 ** np.arange(6), 2 ** np.arange(1, 15)
    grid = dict(config="llama-3.2-1b", length=lengths.tolist(), dtype="bfloat16")
    steps = {
        mode: list(read_sweep(grid | dict(mode=mode, batch_size=sizes)))
        for mode, sizes in (("decode", batches.tolist()), ("infer", 1))
    }
    errors = {}
    for name, rows in public.read("requests-vllm.csv.gz").groupby("chip"):
        chip = chip_called(name)
        stack = fitted.stack(chip, Software.SERVING)
        decode, prefill = (tuned_seconds(steps[mode], chip, fitted, stack) for mode in steps)
        table = RegularGridInterpolator((lengths, batches), decode.reshape(len(lengths), -1))
        found = []
        for row in rows.itertuples():
            prompts, answers = (np.array(x.split(), int) for x in (row.input_lens, row.output_lens))
            tokens = np.arange(1, answers.max())
            is_active = answers > tokens[:, None]
            count = is_active.sum(axis=1)
            context = tokens + is_active @ prompts / count
            decoding = table(np.column_stack([context.clip(2), count])) + host_seconds(stack, count)
            reading = np.interp(prompts, lengths, prefill).sum() + host_seconds(stack, len(prompts))
            found.append((reading + decoding.sum()) * 1000 / row.e2e_ms)
        errors[name] = np.log(found)
    return errors


def tuned_seconds(variants, chip, fitted, stack):
    sums = TunedSteps(variants, passes_by(None), "bfloat16").sums(chip, fitted)
    return step_parts(sums, np.ones(len(sums)), stack).sum(axis=1)
