"""Records as one table, with every rate derived from the raw samples."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any

import pandas as pd

from paradnn import stats
from paradnn.costs.attention import AttentionForm
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.spec.columns import LEADING, TRAILING
from paradnn.store.platforms import Platform, Run
from paradnn.store.records import Header, Record
from paradnn.table.frames import tabulate
from paradnn.table.noise import across_rounds, noise_floor
from paradnn.table.roofline import Roofs
from paradnn.table.warnings import warnings_for


def to_table(platforms: Iterable[Platform], history: bool = False) -> pd.DataFrame:
    """One row per variant, or with `history` per record. See docs/reference/results.md."""
    rows = (row for platform in platforms for row in _rows(platform, history))
    return tabulate(rows, LEADING, TRAILING)


def _rows(platform: Platform, history: bool) -> Iterator[dict[str, Any]]:
    roofs = {run: Roofs(platform, run) for run in platform.runs.values()}
    names, device = _run_names(platform), platform.header.device
    shared = {
        "platform": platform.name,
        "imported": platform.header.imported_from is not None,
        "hardware": device.kind,
        "device_memory_bytes": device.memory_bytes,
        "noise_floor": noise_floor(platform),
    }
    if history:
        groups = [[each.record] for key in platform.records for each in platform.history[key]]
    else:
        groups = [platform.rounds(key) for key in platform.records]
    for rounds in groups:
        run, header, record = platform.stored(rounds[0])
        row: dict[str, Any] = shared | _stored(record)
        row |= {"run": names[run], "machine": header.machine, "jax": header.software.get("jax")}
        row["ends_climb"] = platform.ends_climb(record)
        if devices := row["devices"]:
            row["chips"] = devices / device.devices_per_chip
            row |= roofs[run].columns(record, device.units(devices))
        if record.status == "ok":
            row |= _timed(rounds, header, row["peak_flops_per_second"])
            row |= roofs[run].explain(record, row)
        yield row


def _run_names(platform: Platform) -> dict[Run, str]:
    """With its folder, if that alone tells it from another run."""
    counts = Counter(name for _, name in platform.runs)
    return {
        run: name if counts[name] == 1 else f"{folder}/{name}"
        for (folder, name), run in platform.runs.items()
    }


def _stored(record: Record) -> dict[str, Any]:
    return {
        **record.variant.row(record.variant_id),
        # An imported row may not say what it ran on.
        **{axis: record.axes.get(axis) for axis in PLATFORM_AXES},
        "measured_at": record.finished,
        "status": record.status,
        "params": record.params,
        "flops": record.flops,
        "bytes": record.bytes,
        "peak_flops_per_second": record.peak_flops_per_second,
        "compile_seconds": record.compile_seconds,
        "warnings": "",
        "detail": record.detail,
        "inferred": record.inferred,
        "arithmetic": record.arithmetic,
        "emulated": record.emulated,
        "peak_source": record.peak_source,
        "memory_bytes": record.memory_bytes,
        "masked_flops": record.masked_flops,
        "products": record.products,
        "activations": record.activations,
        "adaptive": record.adaptive,
        "formulations": ";".join(record.formulations),
    }


def _timed(every_round: list[Record], header: Header, peak: float | None) -> dict[str, Any]:
    rounds = [record for record in every_round if record.status == "ok"]
    record = rounds[0]
    estimates = [stats.estimate(measured.samples) for measured in rounds]
    estimate = estimates[0]
    if len(rounds) > 1:
        # Samples of one round share a worker's luck, so the rounds' medians are the observations.
        estimate = across_rounds(estimates)
    elif record.stated_interval:
        estimate = stats.Estimate(estimate.median, *record.stated_interval)
    sampled = len(record.samples) > 1
    has_interval = sampled or len(rounds) > 1 or record.stated_interval is not None
    # A kernel that skips masked blocks gets no credit for them.
    skipped = record.masked_flops if AttentionForm.of(record.formulations).skips_masked else 0
    rate = None if record.flops is None else (record.flops - (skipped or 0)) / estimate.median
    utilization = rate / peak if rate is not None and peak else None
    examples = int(record.axes["batch_size"] or 0) / estimate.median
    outliers = [stats.count_outliers(measured.samples) for measured in rounds]
    watts = [w for r in rounds if r.conditions and (w := r.conditions.mean_watts)]
    fed = record.resident_samples and median(record.resident_samples) / estimates[0].median
    return {
        "step_seconds": estimate.median,
        "step_seconds_low": estimate.low if has_interval else None,
        "step_seconds_high": estimate.high if has_interval else None,
        "examples_per_second": examples,
        **_in_tokens(record, estimate.median),
        "flops_per_second": rate,
        "utilization": utilization,
        "warnings": warnings_for(every_round, header, estimate, outliers, utilization),
        "mean_watts": median(watts) if watts else None,
        "joules_per_example": median(watts) / examples if watts else None,
        "feed_loss": 1 - fed if fed else None,
        "steps_per_call": record.steps_per_call if sampled else None,
        "rounds": len(rounds) if sampled or len(rounds) > 1 else None,
        "samples": sum(len(measured.samples) for measured in rounds) if sampled else None,
        "outliers": sum(outliers) if sampled else None,
    }


def _in_tokens(record: Record, seconds: float) -> dict[str, float | None]:
    if not record.tokens:
        return {}
    mode, family = record.variant["mode"], record.variant.built_in
    # Where inference keeps no cache, it is no prefill.
    may_cache = family.has_cache if family else not record.framework or record.framework.is_flax
    is_prefill = mode == "infer" and may_cache
    return {
        "tokens_per_second": record.tokens / seconds,
        "time_to_first_token": seconds if is_prefill else None,
        "time_per_output_token": seconds if mode == "decode" else None,
    }
