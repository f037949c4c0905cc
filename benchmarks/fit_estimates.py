"""Fit the estimator's constants, and write them to paradnn/estimation/datasheet/fitted.json.

It needs the public timings (see public_timings.py) and timm (see timm_passes.py), and takes about
a few minutes, once the timm models have been traced.
"""

import json

import numpy as np
import public_timings as public
import timm_passes
from fit_stacks import fit_stacks
from solving import NOT_SHIPPED, RANGES, add, shippable, solve

import paradnn
from paradnn.estimation.datasheet import constants
from paradnn.estimation.datasheet.constants import Fit, Fitted, Software
from paradnn.estimation.datasheet.estimate import chip_of_platform, estimate_parts, kernels_on
from paradnn.estimation.datasheet.kernel_sums import kernel_sums
from paradnn.estimation.datasheet.step_parts import step_parts
from paradnn.estimation.recorded import recorded_costs, variants_of
from paradnn.estimation.records.conformal import conformal_bound
from paradnn.table.warnings import WarningName, warned

CREDIT = (
    "Fitted by benchmarks/fit_estimates.py to timings from NeuSight (Georgia Institute of "
    "Technology and Microsoft, MIT licence), LLMServingSim (KAIST and swjeong9, MIT), "
    "LLM-Inference-Bench (Argonne National Laboratory, BSD-3-Clause) and paradnn's own reference "
    "runs, and, under Apache-2.0, from aiconfigurator (NVIDIA), MaxText and tpu-recipes (Google), "
    "llm-foundry (MosaicML), pytorch-image-models, DeepBench (Baidu) and ParaDnn (Wang, Wei and "
    "Brooks)."
)
MATMUL = list(RANGES)[:9]
ATTENTION = [name for name in RANGES if name.startswith("attention")]
LINKS = ["link_share", "link_latency", "hop_latency"]
VISION = ["rate_share", "convolution", "convolution_traffic", "depthwise_share"]
# One systolic array has no waves, and its tiles are padded already. It takes a convolution as it
# does a matmul.
TPU = dict(tile_overhead=1e-3, split_power=1, last_wave=1e-3, ragged=1, prologue=1)
TPU |= dict(convolution=1, convolution_traffic=1, convolution_latency=1e-7)
# The sweep whose prediction is judged, and so no part of any fit of times.
HELD_OUT_SWEEP = "small"


def fit_matmuls(rows):
    fit = solve(MATMUL, lambda c: public.matmul_seconds(rows, c), rows["seconds"].to_numpy())
    if not ((rows["k"] % 8 > 0) | (rows["n"] % 8 > 0)).any():
        fit["ragged"] = None
    chip, units = public.chip_of(rows["device"].iloc[0]), public.DTYPES[rows["dtype"].iloc[0]][0]
    return Fit.of(chip, units, {name: value for name, value in fit.items() if value})


def fit_gpus(matmuls):
    """One fit for each device and dtype of `matmuls`, with that device's other kernels."""
    fits = [fit_matmuls(rows) for _, rows in matmuls.groupby(["device", "dtype"])]
    by_key = {(fit.traits["chip"], fit.traits["units"]): fit.constants for fit in fits}

    def each_device(name, units):
        for device, rows in public.read(name).groupby("device"):
            yield rows, by_key[public.chip_of(device).name, units]

    for rows, known in each_device("elementwise.csv.gz", "vector"):
        # The smaller ones time the host.
        size = rows["rows"] * rows["columns"]
        rows = rows[size >= size.quantile(0.8)]
        is_sum = rows["operation"] == "add"
        moved = 4 * rows["rows"] * rows["columns"] * np.where(is_sum, 3, 2)
        shares = moved / rows["seconds"] / public.chip_of(rows["device"].iloc[0]).bytes_per_second
        known |= {
            "stream_share": shares[is_sum].median(),
            "reduction_share": shares[~is_sum].median(),
        }
    for name, units, names, seconds_of in (
        ("convolution.csv.gz", "vector", ["convolution"], public.convolution_seconds),
        ("attention.csv.gz", "matrix", ATTENTION, public.attention_seconds),
    ):
        for rows, known in each_device(name, units):
            base = {"ragged": 1} | known
            known |= solve(
                names, lambda c, r=rows, b=base, f=seconds_of: f(r, b | c), rows["seconds"]
            )
    for fit in fits:
        if "convolution" in fit.constants:
            fit.constants["convolution_traffic"] = 1
    return [fit._replace(constants=shippable(fit.constants)) for fit in fits]


def add_links(fits):
    for device, rows in public.read("collectives.csv.gz").groupby("device"):
        found = solve(
            LINKS, lambda c, r=rows: public.collective_seconds(r, c), rows["time_ms"] / 1e3
        )
        add(fits, public.chip_of(device), "matrix", found)


def add_matrix_convolutions(fits):
    """Forwards and for both gradients. These two chips' matmuls in 16 bits were never timed."""
    for device, rows in public.deepbench_rows().query("precision == 'float16'").groupby("device"):
        chip = public.chip_of(device)
        known = Fitted(fits).constants(chip, "matrix") | dict.fromkeys(VISION[1:], 1)
        found = solve(
            ["convolution", "bandwidth_share", "cudnn_latency"],
            lambda c, r=rows, k=known: public.deepbench_seconds(r, k | c),
            rows["seconds"].to_numpy(),
        )
        add(fits, chip, "matrix", found | {"convolution_traffic": 1})


def fit_vision(rows, fits):
    """The constants that give one card's whole vision models their times."""
    chip = public.chip_of(rows["chip"].iloc[0])
    seconds = step_timer(chip, list(rows["variant"]), list(rows["costs"]), fits, "matrix")
    # At these batch sizes a launch takes no time to speak of.
    return solve(
        VISION,
        lambda c: seconds(c | {"convolution_latency": 1e-7}),
        rows["step_time"].to_numpy() / 1e3,
    )


def add_vision(fits):
    # One card's constants are no part of what the other borrows while it is fitted.
    cards = timm_passes.traced_sample().groupby("chip")
    for card, found in [(card, fit_vision(rows, fits)) for card, rows in cards]:
        add(fits, public.chip_of(card), "matrix", found)


def add_tpu_kernels(fits):
    """Their prefill is no fused kernel, so that of a TPU has only the training runs behind it."""
    for device, rows in public.tpu_matmuls().groupby("device"):
        found = solve(
            MATMUL[:4],
            lambda c, r=rows: public.matmul_seconds(r, TPU | c),
            rows["seconds"].to_numpy(),
        )
        shares = (each.median() for each in public.tpu_passes(device))
        found |= dict(zip(("stream_share", "reduction_share"), shares, strict=True))
        found["attention_bandwidth_share"] = public.tpu_decoding(device).median()
        add(fits, public.chip_of(device), "matrix", TPU | found)


def finished_with_closed_form(*runs):
    table = paradnn.load(*runs)
    table = table[(table["status"] == "ok") & (table["family"] != "real")]
    return table[~warned(table["warnings"], WarningName.FLOAT32_WEIGHTS)]


def step_timer(chip, variants, costs, fits, units):
    """A function from some of a chip's constants to the times of steps on one host."""
    kernels, traits = kernels_on(chip, variants, costs), Fit.of(chip, units, {}).traits
    others = [fit for fit in fits if fit.traits != traits]
    known = next((fit.constants for fit in fits if fit.traits == traits), {})

    def seconds(own):
        fitted = Fitted([*others, Fit.of(chip, units, known | own)])
        sums, stack = kernel_sums(kernels, len(variants), chip, fitted), fitted.stack(chip, "ours")
        return step_parts(sums, np.ones(len(variants)), stack).sum(axis=1)

    return seconds


def timer_of_records(rows, fits, units):
    variants = variants_of(rows)
    return step_timer(chip_of_platform(rows), variants, recorded_costs(rows, variants), fits, units)


def add_convolution_latency(fits):
    """XLA surrounds each call of cuDNN with small kernels, whose cost only our own runs show."""
    runs = [run for run in paradnn.reference_runs() if run not in cpu_runs()]
    table = finished_with_closed_form(runs)
    rows = table[(table["family"] == "cnn") & table["hardware"].str.startswith("NVIDIA")]
    for _, own in rows.groupby("platform"):
        seconds = timer_of_records(own, fits, "matrix")
        found = solve(["convolution_latency"], seconds, own["step_seconds"].to_numpy())
        add(fits, chip_of_platform(own), "matrix", found)


def add_tpu_v2(fits):
    """The published run was fed by a host, whose time is fitted too and then dropped."""
    rows = finished_with_closed_form("tpu-v2-published")
    on_device = timer_of_records(rows, fits, "matrix")
    batch, inputs = (rows[axis].to_numpy(dtype=float) for axis in ("batch_size", "input_size"))

    def whole(c):
        streams = dict.fromkeys(("stream_share", "reduction_share"), c["bandwidth_share"])
        return TPU | {"overlap": 3} | streams | c

    def seconds(c):
        per_example = c["host_seconds_per_example"] + inputs * c["host_seconds_per_input"]
        return (on_device(whole(c)) ** 4 + (c["host_seconds"] + batch * per_example) ** 4) ** 0.25

    names = ["rate_share", "bandwidth_share", "latency", "link_share", *NOT_SHIPPED[-3:]]
    found = solve(names, seconds, rows["step_seconds"].to_numpy())
    add(fits, chip_of_platform(rows), "matrix", whole(found))


def cpu_runs():
    runs = [run for run in paradnn.reference_runs() if run.startswith("cpu-")]
    return [run for run in runs if HELD_OUT_SWEEP not in run and "real" not in run]


def add_cpu(fits):
    """As shares of each processor's own measured ceilings."""
    table = finished_with_closed_form(cpu_runs())
    platforms = [rows for _, rows in table.groupby("platform")]
    timers = [timer_of_records(rows, fits, "vector") for rows in platforms]
    fixed = dict(tile_overhead=1e-3, split_power=1, last_wave=1e-3, ragged=1, link_share=1)
    others = ["convolution", "convolution_latency", "stream_share", "reduction_share"]
    names = [name for name in MATMUL + others if name not in fixed]
    measured = np.concatenate([rows["step_seconds"] for rows in platforms])
    found = solve(names, lambda c: np.concatenate([t(fixed | c) for t in timers]), measured)
    add(fits, chip_of_platform(platforms[0]), "vector", fixed | found)


def left_out_errors(matmuls, fits):
    """The log errors on each device's matmuls, with only its datasheet and the others' fits."""
    for (device, dtype), rows in matmuls.groupby(["device", "dtype"]):
        chip = public.chip_of(device)
        others = Fitted([fit for fit in fits if fit.traits["chip"] != chip.name])
        seconds = public.matmul_seconds(rows, others.constants(chip, public.DTYPES[dtype][0]))
        yield device, np.log(seconds / rows["seconds"].to_numpy())


def whole_step_errors(fitted):
    """Of plain estimates on whole models, run by software that no kernel's fit has seen."""
    requests = public.read("llm-requests.csv")
    served = [public.request_seconds(row, fitted) / row.seconds for row in requests.itertuples()]
    rows = finished_with_closed_form("v100-published")
    # The rest waited for the host to feed them, or to launch TensorFlow's many small kernels.
    rows = rows[rows["examples_per_second"] < 0.5 * rows["examples_per_second"].max()]
    rows = rows[rows["nodes"] >= 2048]
    variants = variants_of(rows)
    parts = estimate_parts(chip_of_platform(rows), variants, recorded_costs(rows, variants), fitted)
    return {
        "requests": np.log(served),
        "V100": np.log(parts.sum(axis=1) / rows["step_seconds"].to_numpy()),
    }


def fit_margins(matmuls, fitted):
    """Of our own steps, and what it adds to borrow a chip's constants from the others."""
    errors = {
        Software.OURS: whole_step_errors(fitted).values(),
        "borrowing": [each for _, each in left_out_errors(matmuls, fitted.fits)],
    }
    return {
        name: round(conformal_bound(np.abs(np.concatenate(list(each)))), 3)
        for name, each in errors.items()
    }


def main():
    matmuls = public.read("matmul.csv.gz")
    fits = fit_gpus(matmuls)
    for extend in (add_links, add_matrix_convolutions, add_vision, add_convolution_latency):
        extend(fits)
    for extend in (add_tpu_kernels, add_tpu_v2, add_cpu):
        extend(fits)
    stacks, margins = fit_stacks(fits)
    # Nothing is fitted to these requests, but they show that the estimates hold on their chips.
    stacks[Software.SERVING]["gpu"].chips.extend(
        public.read("requests-vllm.csv.gz")["chip"].unique()
    )
    write(Fitted(fits, stacks, margins | fit_margins(matmuls, Fitted(fits, stacks))))


def write(fitted):
    stacks = {
        software: {backend: stack._asdict() for backend, stack in own.items()}
        for software, own in fitted.stacks.items()
    }
    stored = {"credit": CREDIT, "margins": fitted.margins, "stacks": stacks}
    lines = [f" {json.dumps(name)}: {json.dumps(value)}," for name, value in stored.items()]
    listed = ",\n".join(f"  {json.dumps(fit._asdict())}" for fit in fitted.fits)
    constants.FILE.write_text("\n".join(["{", *lines, ' "fits": [', listed, " ]", "}", ""]))


if __name__ == "__main__":
    main()
