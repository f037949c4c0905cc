"""The report's tables: variants, failures, warnings and platforms."""

from typing import Any

import pandas as pd

from paradnn.comparison.study import Study
from paradnn.number_formats import matmul_format
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.table.axes import axes_of, failed, finished
from paradnn.table.encoding import plain_values
from paradnn.table.noise import ASSUMED_NOISE_FLOOR, noise_floor
from paradnn.table.scaling import recomputation
from paradnn.table.warnings import warning_names
from paradnn.text.tuning import describe_choice
from paradnn.text.warnings import ADVICE
from paradnn.text.wording import peak_name, percent
from paradnn.units import counted, duration, si

LISTED_FAILURES = 10
LISTED_TRADEOFFS = 40
LISTED_VARIANTS = 100
_SOURCES = {"measured": "the measured ceiling, since no peak is published", "user": "as given"}


def listed_variants(table: pd.DataFrame) -> list[tuple[str, ...]]:
    """For a reader without JavaScript: each series' share of the rows, its highest rates first."""
    done = finished(table).sort_values("flops_per_second", ascending=False, kind="stable")
    listed = done.groupby("series").head(
        max(LISTED_VARIANTS // max(done["series"].nunique(), 1), 1)
    )
    axes = axes_of(listed)
    return [
        (
            row["series"],
            str(_variant(row, axes)),
            duration(row["step_seconds"]),
            f"{percent(row['utilization'])} of the {peak_name(row['peak_source'])}"
            if row["utilization"] > 0
            else "",
        )
        for _, row in listed.sort_index().iterrows()
    ]


def failure_groups(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Failures by platform and status, each with its smallest few variants."""
    groups = []
    for (name, status), rows in failed(table).groupby(["series", "status"]):
        listed = rows.sort_values(["inferred", "flops"]).head(LISTED_FAILURES)
        examples = [
            (str(_variant(row, axes_of(listed))), row["detail"])
            for _, row in listed.fillna({"detail": "no cause recorded"}).iterrows()
        ]
        groups.append({"series": name, "status": status, "count": len(rows), "examples": examples})
    return groups


def tradeoffs(table: pd.DataFrame) -> list[dict[str, Any]]:
    """What recomputation saves and costs, and what feeding from the host costs, as small tables."""

    def listed(rows: pd.DataFrame, *columns: str) -> list[list[str]]:
        return [
            [
                row["series"],
                str(_variant(row, axes_of(rows))),
                *("" if pd.isna(row[c]) else f"{row[c]:.1%}" for c in columns),
            ]
            for _, row in rows.head(LISTED_TRADEOFFS).iterrows()
        ]

    remat, fed = recomputation(table), table[table["feed_loss"].notna()]
    found = [
        ("Recomputation", ["memory saved", "time added"], remat, ("memory_saved", "time_added")),
        ("Feeding from the host", ["share of the step lost"], fed, ("feed_loss",)),
    ]
    return [
        {"title": title, "headings": headings, "rows": listed(rows, *columns), "count": len(rows)}
        for title, headings, rows, columns in found
        if len(rows)
    ]


def _variant(row: pd.Series, axes: list[str]) -> Variant:
    return Variant.of(row["family"], **row[axes].dropna().to_dict())


def warning_counts(table: pd.DataFrame) -> list[dict[str, Any]]:
    counts: dict[tuple[str, str], int] = {}
    for (name, joined), count in table.groupby(["series", "warnings"], sort=False).size().items():
        for warning in warning_names(joined):
            counts[name, warning] = counts.get((name, warning), 0) + count
    return [
        {"series": name, "name": warning, "count": count, "advice": ADVICE.get(warning, "")}
        for (name, warning), count in counts.items()
    ]


def platform_facts(study: Study, platform: Platform) -> dict[str, str]:
    """What is known of a platform, as text."""
    rows, prices, full_name = (
        study.platform_rows(platform),
        study.prices,
        study.full_names[platform.name],
    )
    header, device, ceilings = platform.header, platform.header.device, platform.header.ceilings
    facts = {
        "Full name": full_name if full_name != platform.name else "",
        "Source": f"imported from {header.imported_from}"
        if header.imported_from
        else f"measured by paradnn {header.paradnn_version} on {header.created[:10]}, "
        f"timing method {header.timing_method}",
        "Credit": header.credit or "",
        "Runs": ", ".join(sorted({run.folder for run in platform.runs.values()})),
        "Device": device.kind or "unknown",
        "Chips used": ", ".join(f"{n:g}" for n in sorted(rows["chips"].dropna().unique())),
        "Memory per device": si(device.memory_bytes, "B") if device.memory_bytes else "",
        "Arithmetic and peak": "; ".join(_peaks(rows)),
    }
    if bandwidth := platform.bandwidth_peak(platform.newest_run):
        facts["Bandwidth per device"] = f"{si(bandwidth.value, 'B/s')} ({bandwidth.source})"
    if ceilings:
        rates = sorted(platform.newest_run.matmul_ceilings().items())
        facts["Measured ceilings"] = (
            ", ".join(f"{dtype} {si(rate, 'FLOP/s')}" for dtype, rate in rates)
            + f"; memory {si(platform.newest_run.bandwidth_ceiling() or 0, 'B/s')}"
            + f"; an empty step {duration(ceilings.empty_step_seconds)}"
            + (f"; a launch {duration(ceilings.launch_seconds)}" if ceilings.launch_seconds else "")
        )
    facts["Tuning"] = "; ".join(filter(None, map(describe_choice, header.tuning)))
    floor, repeats = noise_floor(platform), len(platform.references)
    if floor in (None, ASSUMED_NOISE_FLOOR):
        facts["Noise floor"] = f"±{ASSUMED_NOISE_FLOOR:.1%} (assumed)"
    else:
        basis = (
            "from the imported rows"
            if header.imported_from
            else f"from {counted(repeats, 'timing')}"
        )
        facts["Noise floor"] = f"±{floor:.1%} ({basis})"
    if header.host:
        cores = counted(int(header.host.get("cores", 0)), "core")
        facts["Host"] = f"{header.host.get('cpu')}, {cores}, {header.host.get('system')}"
    facts["Software"] = ", ".join(f"{name} {v}" for name, v in header.software.items()) or "unknown"
    facts["Settings"] = " ".join(f"{name}={value}" for name, value in header.settings.items())
    if price := next((prices[name] for name in rows["series"].unique() if name in prices), None):
        facts["Price"] = f"${price:g} per hour, as given"
    return {name: text for name, text in facts.items() if text}


def _peaks(rows: pd.DataFrame) -> list[str]:
    # Quantized matmuls do not run in the dtype.
    rows = rows.assign(dtype=rows["quantization"].map(matmul_format).fillna(rows["dtype"]))
    columns = ["dtype", "arithmetic", "emulated", "peak_flops_per_second", "peak_source"]
    lines = []
    for dtype, arithmetic, emulated, peak, source in zip(
        *(plain_values(column) for _, column in rows[columns].drop_duplicates().items()),
        strict=True,
    ):
        line = dtype or "unknown dtype"
        if arithmetic and arithmetic != dtype:
            line += f" {'emulated in' if emulated else 'run as'} {arithmetic}"
        lines.append(
            f"{line}: {si(peak, 'FLOP/s')} ({_SOURCES.get(source, source)})"
            if peak
            else f"{line}: peak unknown"
        )
    return lines
