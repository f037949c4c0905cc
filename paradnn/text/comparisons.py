"""What `compare` prints."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from paradnn.comparison.gate import Fault, GateOutcome, Regression
from paradnn.comparison.sides import SIDES
from paradnn.comparison.verdict import Basis
from paradnn.spec.columns import internal_names
from paradnn.spec.variant import Variant
from paradnn.table.axes import axes_of
from paradnn.table.short_names import short_names
from paradnn.text.wording import CAUSES, aligned, causes, times
from paradnn.units import counted, si


def comparison_summary(summary: dict[str, Any]) -> str:
    """The two sides' full names stand once, in its first two lines."""
    baseline, other, *rest = _comparison_lines(summary)
    text, names = "\n".join(rest), short_names(summary[side]["name"] for side in SIDES)
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, names[name])
    return "\n".join([baseline, other, text])


def _comparison_lines(summary: dict[str, Any]) -> Iterator[str]:
    for side in ("baseline", "other"):
        about = summary[side]
        chips = " or ".join(f"{count:g}" for count in about["chips"]) or "unknown"
        dtypes = " or ".join(about["dtype"]) or "unknown"
        yield f"{side.capitalize() + ':':9} {about['name']} (dtype {dtypes}, chips {chips})"
    if summary["finding"]:
        yield f"Verdict:  {summary['verdict']}. {summary['finding']}"
    ignored = ""
    for axis, values in summary["ignored"].items():
        here, there = (" or ".join(map(str, found)) or "none" for found in values.values())
        ignored += f", ignoring {axis} ({there} over {here})"
    for precision, figures in summary["precisions"].items():
        scope = f" in {precision}" if len(summary["precisions"]) > 1 else ""
        yield f"\nSpeedup of the other over the baseline{scope}{ignored}:"
        groups = list(figures["families"].items())
        groups += [("all", figures)] if len(groups) > 1 else []
        heading = ("family", "matched", "geomean", "95% interval", "per chip", "min", "median")
        rows = [(*heading, "max", "faster", "slower", "within noise")]
        rows += [_speedup_row(name, group) for name, group in groups]
        yield aligned(list(zip(*rows, strict=True)))
    if summary["matched"]:
        yield ""
        yield from _two_families(summary)
        for end in ("lowest", "highest"):
            axes = dict(summary[end])
            # A plug-in may have a field called speedup.
            speedup = axes.pop("paradnn.speedup", None) or axes.pop("speedup")
            variant = Variant.of(axes.pop("family"), **internal_names(axes))
            yield f"{end.capitalize() + ':':8} {times(speedup)} on {variant}"
    yield from summary["tokens"]
    if summary["geomean_per_dollar"]:
        ratio = times(summary["geomean_per_dollar"])
        yield f"Examples per dollar: {ratio} the baseline's, in {summary['precision']}."
    for side, opposite in (("baseline", "other"), ("other", "baseline")):
        if (alone := summary[f"only_{side}"])["count"]:
            yield (
                f"Finished on the {side} only: {alone['count']:,} (on the {opposite}: "
                f"{causes(alone['why'])})."
            )
    if summary["neither"]:
        yield f"Finished on neither: {summary['neither']:,}."
    if "predicted" in summary:
        yield from _predicted_lines(summary["predicted"])
    yield from (f"Note: {warning}" for warning in summary["warnings"])


def _two_families(summary: dict[str, Any]) -> Iterator[str]:
    nouns = {"params_ratio": "parameters", "flops_ratio": "FLOPs", "memory_ratio": "memory"}
    if known := [f"{times(summary[n])} the {noun}" for n, noun in nouns.items() if summary.get(n)]:
        yield f"The other has {times(summary['geomean'])} the speed, with {', '.join(known)}."
    if summary.get("trend"):
        yield " ".join(summary["trend"])


def _predicted_lines(predicted: dict[str, Any]) -> Iterator[str]:
    if predicted["matched"]:
        yield (
            f"\nPredicted speedup, not measured: {times(predicted['geomean'])} "
            f"({times(predicted['geomean_low'])} to {times(predicted['geomean_high'])}) on "
            f"{counted(predicted['matched'], 'variant')} that only one side tried. The baseline is "
            f"predicted on {predicted['predicted_on_baseline']:,} and the other on "
            f"{predicted['predicted_on_other']:,}, which alone allows ±"
            f"{predicted['prediction_error']:.0%}."
        )
    else:
        yield "\nNo speedup is predicted: neither side has a gap inside the range that it measured."
    yield from (f"  {note}" for note in predicted["notes"])


def _speedup_row(name: str, group: dict[str, Any]) -> tuple[Any, ...]:
    def ratio(key: str) -> str:
        return times(group[key]) if group[key] else "-"

    interval = f"{ratio('geomean_low')} to {ratio('geomean_high')}" if group["geomean_low"] else "-"
    ratios = map(ratio, ("geomean_per_chip", "min", "median", "max"))
    verdicts = (group[key] for key in ("faster", "slower", "within_noise"))
    return name, group["matched"], ratio("geomean"), interval, *ratios, *verdicts


def describe_regression(regression: Regression) -> dict[str, str | None]:
    """Its `variant_id` if it has one, the `variant` or variants in words, and the `reason`."""
    row, speedup = regression.row, regression.speedup
    if row is not None:
        own = row[axes_of(row.to_frame().T)].to_dict() | {"dtype": row["baseline_dtype"]}
        variant = Variant.of(row["family"], **{n: v for n, v in own.items() if pd.notna(v)})
        return {
            "variant_id": row["variant_id"],
            "variant": str(variant),
            "reason": _reason(regression.fault, row),
        }
    scope, reason = "all", "no variant finished on both sides"
    if speedup:
        scope = (
            f"all {f'of {regression.family} ' if regression.family else ''}in {speedup.dtypes[1]}"
        )
        scope = "the score" if speedup.basis == Basis.WORKLOADS else scope
        reason = f"{times(1 / speedup.ratio)} as slow on average"
    return {"variant_id": None, "variant": scope, "reason": reason}


def _reason(fault: Fault, row: pd.Series) -> str:
    match fault:
        case Fault.FAILED:
            return CAUSES[row["other_status"]]
        case Fault.NOT_FINITE:
            return "its outputs are not finite"
        case Fault.FAILED_ROUND:
            return "a round failed"
        case Fault.MORE_MEMORY:
            before, after = (si(row[f"{side}_memory_bytes"], "B") for side in SIDES)
            return f"its memory grew from {before} to {after}"
    return f"{times(1 / row['speedup'])} as slow"


def gate_summary(summary: dict[str, Any]) -> str:
    count = counted(len(summary["regressions"]), "regression")
    headings = {
        GateOutcome.PASSED: "Passed the gate.",
        GateOutcome.FAILED: f"Failed the gate, with {count}:",
        GateOutcome.CANNOT_TELL: "The gate cannot tell. Another process was using the device, "
        "which may be why these steps were slower. Measure again on a quiet machine.",
    }
    lines = (f"  {each['variant']}: {each['reason']}" for each in summary["regressions"])
    return "\n".join([headings[summary["gate"]], *lines])
