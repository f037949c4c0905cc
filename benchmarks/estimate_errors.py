"""The errors of estimates and predictions on data that was left out of their fits.

Most checks need the public timings (see public_timings.py), and two need timm (timm_passes.py).
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import fit_estimates as fitting
import fit_stacks
import numpy as np
import public_timings as public
import published_jobs
import timm_passes
from scale import write_sweep
from scipy.optimize import least_squares

import paradnn
from paradnn.estimation.datasheet import constants, estimate
from paradnn.estimation.datasheet.constants import Fitted, Software
from paradnn.estimation.records.conformal import conformal_bound
from paradnn.estimation.records.step_time import StepTimeModel
from paradnn.estimation.workloads import with_costs

DEEPBENCH = ("NVIDIA T4", "NVIDIA V100 SXM2")
IDEAL_LINKS = dict(link_share=1, link_latency=0, hop_latency=0)


def show(name, errors, reaches):
    """`errors` are in logs, and each has half the width of its interval."""
    errors, reaches = np.concatenate(errors), np.concatenate(reaches)
    sizes = np.abs(np.expm1(errors))
    print(
        f"{name}: median {np.median(sizes):.1%}, mean {sizes.mean():.1%}, "
        f"coverage {np.mean(np.abs(errors) <= reaches):.0%}, of {len(errors):,}",
        flush=True,
    )


def show_by_group(name, errors):
    """A group's interval comes from the other groups' errors."""
    reaches = [
        np.full(
            len(own),
            conformal_bound(np.abs(np.concatenate([e for k, e in errors.items() if k != key]))),
        )
        for key, own in errors.items()
    ]
    show(name, list(errors.values()), reaches)


def gpu_fits():
    return [fit for fit in constants.shipped().fits if fit.backend == "gpu"]


def with_only(fits):
    """The shipped stacks and margins, on other fits of kernels."""
    return replace(constants.shipped(), fits=fits)


def shapes(options):
    errors, reaches = [], []
    for _, rows in public.read("matmul.csv.gz").groupby(["device", "dtype"]):
        # A shape that was timed twice stays on one side.
        shape = rows.groupby(["batch", "m", "n", "k"]).ngroup().to_numpy()
        is_out = np.random.default_rng(0).random(shape.max() + 1)[shape] < 0.2
        fit = {"ragged": 1} | fitting.fit_matmuls(rows[~is_out]).constants
        misses = np.log(public.matmul_seconds(rows, fit) / rows["seconds"].to_numpy())
        errors.append(misses[is_out])
        reaches.append(np.full(is_out.sum(), conformal_bound(np.abs(misses[~is_out]))))
    show("Matmuls, a fifth of the shapes", errors, reaches)


def gpus(options):
    errors = {}
    for device, misses in fitting.left_out_errors(public.read("matmul.csv.gz"), gpu_fits()):
        errors[device] = np.append(errors.get(device, []), misses)
    show_by_group("Matmuls, the whole GPU", errors)


def _fit_weights(terms, seconds, first):
    """Positive weights of some terms, with a weak pull towards `first`."""

    def residuals(logs):
        return np.append(np.log(terms @ np.exp(logs) / seconds), 0.02 * (logs - np.log(first)))

    return np.exp(least_squares(residuals, np.log(first), loss="soft_l1", f_scale=0.05).x)


def eager(options):
    """Each kind of model has its own count of passes, and AMD its own matmul rate."""
    table, fitted = public.read("transformers-eager.csv"), Fitted(gpu_fits())
    matmuls, scores, activations = np.array(
        [public.eager_terms(r, fitted) for r in table.itertuples()]
    ).T
    is_amd = table["device"].str.startswith("AMD").to_numpy()
    kinds = table["model"].str[:3] + table["mode"]
    columns = [matmuls * ~is_amd, matmuls * is_amd]
    columns += [part * (kinds == kind) for part in (scores, activations) for kind in kinds.unique()]
    terms, seconds = np.column_stack(columns), table["seconds"].to_numpy()
    first = [1, 1, *[10] * kinds.nunique(), *[60] * kinds.nunique()]
    errors = {}
    for device in table["device"].unique():
        out = (table["device"] == device).to_numpy()
        errors[device] = np.log(
            terms[out] @ _fit_weights(terms[~out], seconds[~out], first) / seconds[out]
        )
    show_by_group("Eager transformers, the whole GPU", errors)


def requests(options):
    """The other model gives each GPU one factor, for all that its serving software does."""
    table, fitted = public.read("llm-requests.csv"), Fitted(gpu_fits())
    plain = [public.request_seconds(row, fitted) / row.seconds for row in table.itertuples()]
    table, errors = table.assign(error=np.log(plain)), {}
    for model, own in table.groupby("model"):
        factors = table.drop(own.index).groupby("device")["error"].median()
        errors[model] = (own["error"] - own["device"].map(factors)).to_numpy()
    show_by_group("Requests, one model", errors)


def published(options):
    """Without the constants that the TPU's own run gave."""
    for run in ("tpu-v2-published", "v100-published"):
        with mock.patch.object(
            estimate, "shipped", lambda: replace(with_only(gpu_fits()), stacks={})
        ):
            done = with_costs(paradnn.load(run).query("status == 'ok'"))
        errors, reaches = [], []
        for seed in range(options.seeds):
            seen = done.sample(20, random_state=seed)
            centre, reach = StepTimeModel(seen).predict(rest := done.drop(seen.index))
            errors.append(centre - np.log(rest["step_seconds"].to_numpy()))
            reaches.append(reach)
        show(f"{run}, from 20 records", errors, reaches)


def small(options):
    if not options.small:
        print("Skipping small.toml: give --small, a run of it on the machine of --core.")
        return
    measured = paradnn.load(options.small).query("status == 'ok'").set_index("variant_id")
    sweep = Path(__file__).with_name("small.toml")
    predicted = (
        paradnn.predict(options.core, sweep=sweep).set_index("variant_id").loc[measured.index]
    )
    predicted = predicted[predicted["basis"] == "predicted"]
    errors = np.log(predicted["step_seconds"] / measured.loc[predicted.index, "step_seconds"])
    reaches = np.log(predicted["step_seconds_high"] / predicted["step_seconds"])
    show(f"{options.small}, from {options.core}", [errors], [reaches])


def jobs(options):
    """Each model by the constants that the others give, within the interval that ships."""
    for name, source in fit_stacks.SOURCES.items():
        timings = fit_stacks.Timings(source, constants.shipped())
        margins = constants.shipped().margins[source.software] + timings.widening()
        show(f"{name}, one model", [timings.left_out_errors()], [margins])
        if source.software == Software.SERVING:
            stack = constants.shipped().stacks[source.software]["gpu"].constants
            first = timings.estimated(stack, figure="time_to_first_token")
            ratios = np.concatenate([job.first_token for job in timings.jobs]) / first
            low, median, high = np.quantile(ratios, [0.25, 0.5, 0.75])
            print(f"First token with queueing: {median:.1f} times ours ({low:.1f} to {high:.1f})")
    trained = [*published_jobs.gpu_training(), *published_jobs.tpu_training()]
    fits = [
        job.plans.memory.sum() <= job.chip.step_bytes for job in trained if not job.is_offloaded
    ]
    print(f"Training without offloading: {sum(fits)} of {len(fits)} are said to fit")


def vllm(options):
    """No fit has seen these."""
    for name, errors in published_jobs.vllm_request_errors(constants.shipped()).items():
        margin = estimate.margin_of(public.chip_of(name), "bfloat16", "none", 1, Software.SERVING)
        show(f"Requests on {name}", [errors], [np.full(len(errors), margin)])


def _vision_errors(rows, fits):
    chip = public.chip_of(rows["chip"].iloc[0])
    parts = estimate.estimate_parts(
        chip, list(rows["variant"]), list(rows["costs"]), with_only(fits)
    )
    return np.log(parts.sum(axis=1) * 1e3 / rows["step_time"].to_numpy())


def _without_cards(fits):
    return [fit for fit in fits if fit.traits["chip"] not in timm_passes.CARDS]


def vision(options):
    """Each fifth of the architectures by the constants that the others give."""
    others = _without_cards(constants.shipped().fits)
    for card, rows in timm_passes.traced_sample().groupby("chip"):
        chip, folds = public.chip_of(card), rows.groupby("architecture").ngroup() % 5
        errors = []
        for fold in range(5):
            own = constants.Fit.of(chip, "matrix", fitting.fit_vision(rows[folds != fold], others))
            errors.append(_vision_errors(rows[folds == fold], [*others, own]))
        margins = [estimate.margin_on(chip, list(rows["variant"]))]
        show(f"Compiled timm models on {card}", errors, margins)


def sources(options):
    """The error on each source's own timings, without the constants that it gave and with them."""
    shipped = constants.shipped()

    def without(is_dropped, stacks=shipped.stacks):
        kept = (
            fit._replace(
                constants={n: v for n, v in fit.constants.items() if not is_dropped(fit, n)}
            )
            for fit in shipped.fits
        )
        return replace(shipped, fits=list(kept), stacks=stacks)

    def on_kernels(table, seconds_of, measured):
        def errors(fitted):
            for device, rows in table.groupby("device"):
                fit = fitted.constants(public.chip_of(device), "matrix") | {"cudnn_latency": 1e-5}
                yield np.log(seconds_of(rows, fit) / measured(rows))

        return errors

    def on_jobs(source):
        def errors(fitted):
            timings = fit_stacks.Timings(source, fitted)
            stack = dict(step_overhead=0, request_overhead=0)
            stack |= fitted.stack(timings.jobs[0].chip, source.software)
            yield np.log(timings.estimated(stack) / timings.measured())

        return errors

    def on_vision(fitted):
        return (_vision_errors(rows, fitted.fits) for _, rows in cards)

    def seconds(rows):
        return rows["seconds"]

    cards = timm_passes.traced_sample().groupby("chip")
    links = public.read("collectives.csv.gz")
    half = public.deepbench_rows().query("precision == 'float16'")
    checks = {
        "TPU kernels": (
            on_kernels(public.tpu_matmuls(), public.matmul_seconds, seconds),
            without(lambda fit, _: fit.traits["chip"] in ("TPU v5e", "TPU v6e")),
        ),
        "NCCL's collectives": (
            on_kernels(links, public.collective_seconds, lambda rows: rows["time_ms"] / 1e3),
            replace(
                shipped,
                fits=[fit._replace(constants=fit.constants | IDEAL_LINKS) for fit in shipped.fits],
            ),
        ),
        "DeepBench's convolutions": (
            on_kernels(half, public.deepbench_seconds, seconds),
            without(
                lambda fit, _: fit.traits["units"] == "matrix" and fit.traits["chip"] in DEEPBENCH
            ),
        ),
        "timm's models": (
            on_vision,
            without(
                lambda fit, name: (
                    fit.traits["chip"] in timm_passes.CARDS and name != "depthwise_share"
                )
            ),
        ),
        **{
            name: (on_jobs(each), replace(shipped, stacks={}))
            for name, each in fit_stacks.SOURCES.items()
        },
    }
    for name, (errors, lacking) in checks.items():
        before, after = (
            np.median(np.abs(np.expm1(np.concatenate(list(errors(each))))))
            for each in (lacking, shipped)
        )
        print(f"{name}: median {before:.0%} without its constants, and {after:.0%} with them")


def speed(options):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.toml")
        model.write_text(
            '[[grid]]\nconfig = "llama-3-8b"\nmode = "decode"\nlength = 2048\nbatch_size = 8'
        )
        grids = write_sweep(Path(folder, "grids.toml"), 1)
        serving = ["--prompt", "1024", "--answer", "1024"]
        training = ["--tokens", "15T", "--axis", "length=8192"]
        for name, words in {
            "One model on all chips": ["recommend", "--sweep", model, "--on", "all"],
            "14,040 variants on one chip": ["predict", "--sweep", grids, "--on", "h100"],
            "Serving Llama 3 8B on all chips": ["recommend", "--model", "llama-3-8b", *serving],
            "Serving DeepSeek-V3": ["recommend", "--model", "deepseek-v3", *serving],
            "Training DeepSeek-V3": ["recommend", "--model", "deepseek-v3", *training],
        }.items():
            command = [sys.executable, "-m", "paradnn", *words]
            start = time.perf_counter()
            subprocess.run([*command, "--format", "csv"], check=True, capture_output=True)
            print(f"{name}: {time.perf_counter() - start:.1f} s")


_CHECKS = shapes, gpus, eager, requests, published, small, jobs, vllm, vision, sources, speed
CHECKS = {check.__name__: check for check in _CHECKS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", default=list(CHECKS), choices=list(CHECKS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--core", default="cpu-core", help="a run of core")
    parser.add_argument("--small", help="one of small.toml, on the same machine")
    arguments = parser.parse_args()
    for check in arguments.checks:
        CHECKS[check](arguments)
