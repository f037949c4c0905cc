"""The report's tables: variants, failures, warnings and platforms."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from paradnn.analysis.axes import axes_of
from paradnn.analysis.compare import SECONDS_PER_HOUR
from paradnn.analysis.export import plain_values
from paradnn.analysis.scaling import recomputation
from paradnn.analysis.speedup import Comparison
from paradnn.analysis.tokens import model_names
from paradnn.analysis.validity import ADVICE, FEWEST_REFERENCES, noise_floor
from paradnn.number_formats import matmul_format
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.units import counted, duration, si

LISTED_FAILURES = 10
LISTED_TRADEOFFS = 40
# Column: its heading, and how the page's script writes its numbers.
_MEASURES = {
    "status": ("status", None),
    "params": ("parameters", "si"),
    "step_seconds": ("step time", "seconds"),
    "examples_per_second": ("examples/s", "si"),
    "tokens_per_second": ("tokens/s", "si"),
    "time_to_first_token": ("first token", "seconds"),
    "time_per_output_token": ("per output token", "seconds"),
    "flops_per_second": ("FLOP/s", "si"),
    "utilization": ("utilisation", "percent"),
    "bandwidth_utilization": ("bandwidth used", "percent"),
    "speedup": ("speedup", "times"),
    "verdict": ("verdict", None),
    "examples_per_dollar": ("examples/$", "si"),
    "joules_per_example": ("J/example", "si"),
    "memory_bytes": ("memory (B)", "si"),
    "bound": ("bound", None),
    "warnings": ("warnings", None),
    "detail": ("detail", None),
}


def variant_columns(
    table: pd.DataFrame, comparisons: list[Comparison], prices: Mapping[str, float]
) -> list[dict[str, Any]]:
    """The variants by column. Repeated values are stored once, which keeps the page small."""
    axes = axes_of(table)
    if comparisons:
        speedups = pd.concat(
            c.pairs[["variant_id", "speedup", "verdict"]].assign(series=c.other)
            for c in comparisons
        )
        table = table.merge(speedups, how="left", on=["series", "variant_id"])
    per_hour = table["series"].map(prices).astype(float)
    table = table.assign(
        examples_per_dollar=table["examples_per_second"] * SECONDS_PER_HOUR / per_hour,
        _open_model=model_names(table),
    )
    names: dict[str, tuple[str, str | None]] = {
        "series": ("platform", None),
        "family": ("family", None),
        "_open_model": ("open model", None),
    }
    # With several families most axis columns are blank, so the main figures come before them.
    names |= {
        name: _MEASURES[name] for name in ("status", "step_seconds", "utilization", "speedup")
    }
    columns = []
    for name, (title, style) in (names | {a: (a, None) for a in axes} | _MEASURES).items():
        if name not in table or table[name].replace("", None).isna().all():
            continue
        column: dict[str, Any] = {"title": title, "style": style}
        if style:
            values = plain_values(table[name])
            column["values"] = [value and float(f"{value:.4g}") for value in values]
        else:
            codes, distinct = pd.factorize(table[name])
            column |= {"codes": codes.tolist(), "levels": plain_values(pd.Series(distinct))}
        columns.append(column)
    return columns


def failure_groups(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Failures by platform and status, each with its smallest few variants."""
    groups = []
    for (name, status), rows in table[table["status"] != "ok"].groupby(["series", "status"]):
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
        for warning in filter(None, joined.split(";")):
            counts[name, warning] = counts.get((name, warning), 0) + count
    return [
        {"series": name, "name": warning, "count": count, "advice": ADVICE.get(warning, "")}
        for (name, warning), count in counts.items()
    ]


def platform_facts(platform: Platform, rows: pd.DataFrame) -> dict[str, str]:
    """What is known of a platform, as text. `rows` are its variants."""
    header, device, ceilings = platform.header, platform.header.device, platform.header.ceilings
    facts = {
        "Source": f"imported from {header.imported_from}"
        if header.imported_from
        else f"measured by paradnn {header.paradnn_version} on {header.created[:10]}, "
        f"timing method {header.timing_method}",
        "Credit": header.credit or "",
        "Runs": ", ".join(platform.runs),
        "Device": device.kind or "unknown",
        "Chips used": ", ".join(f"{n:g}" for n in sorted(rows["chips"].dropna().unique())),
        "Memory per device": si(device.memory_bytes, "B") if device.memory_bytes else "",
        "Arithmetic and peak": "; ".join(_peaks(rows)),
    }
    if bandwidth := platform.bandwidth_peak():
        facts["Bandwidth per device"] = f"{si(bandwidth.value, 'B/s')} ({bandwidth.source})"
    if ceilings:
        rates = sorted(platform.matmul_ceilings().items())
        facts["Measured ceilings"] = (
            ", ".join(f"{dtype} {si(rate, 'FLOP/s')}" for dtype, rate in rates)
            + f"; memory {si(ceilings.bytes_per_second, 'B/s')}"
            + f"; an empty step {duration(ceilings.empty_step_seconds)}"
            + (f"; a launch {duration(ceilings.launch_seconds)}" if ceilings.launch_seconds else "")
        )
    floor, repeats = noise_floor(platform), len(platform.references)
    basis = f"from {counted(repeats, 'timing')}" if repeats >= FEWEST_REFERENCES else "assumed"
    facts["Noise floor"] = "unknown" if floor is None else f"±{floor:.1%} ({basis})"
    if header.host:
        cores = counted(int(header.host.get("cores", 0)), "core")
        facts["Host"] = f"{header.host.get('cpu')}, {cores}, {header.host.get('system')}"
    facts["Software"] = ", ".join(f"{name} {v}" for name, v in header.software.items()) or "unknown"
    facts["Settings"] = " ".join(f"{name}={value}" for name, value in header.settings.items())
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
            f"{line}: {si(peak, 'FLOP/s')} ({source})" if peak else f"{line}: peak unknown"
        )
    return lines
