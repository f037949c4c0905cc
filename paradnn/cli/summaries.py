"""What `run` and `compare` print for people."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from paradnn.analysis.axes import finished
from paradnn.analysis.export import plain_rows
from paradnn.analysis.names import internal_table
from paradnn.analysis.prediction.recommend import GOALS
from paradnn.analysis.tokens import token_findings
from paradnn.analysis.validity import ADVICE
from paradnn.analysis.wording import causes, times
from paradnn.cli.tables import aligned
from paradnn.spec.variant import Variant
from paradnn.units import counted, duration, si

MOST_NAMED = 4


def run_summary(table: pd.DataFrame) -> str:
    return "\n".join(_run_lines(table))


def _run_lines(table: pd.DataFrame) -> Iterator[str]:
    for platform, unmeasured in table.attrs["unmeasured"].items():
        yield from _platform_lines(platform, table[table["platform"] == platform], unmeasured)
        yield from table.attrs["placement"].get(platform, ())
    yield f"Results: {table.attrs['out']}"
    if table.attrs["report"]:
        yield f"Report:  {table.attrs['report']}"


def _platform_lines(platform: str, table: pd.DataFrame, unmeasured: int) -> Iterator[str]:
    yield f"{platform}: {len(finished(table)):,} of {counted(len(table), 'variant')} ok"
    rows = [("family", "ok", "failed", "best rate", "median utilisation", "best")]
    for family, members in table.groupby("family", sort=False):
        rated = members.dropna(subset="utilization")
        figures = ("", "", "")
        if len(rated):
            median, best = (f"{share:.1%}" for share in rated["utilization"].agg(["median", "max"]))
            figures = (si(rated["flops_per_second"].max(), "FLOP/s"), median, best)
        done = len(finished(members))
        rows.append((family, str(done), str(len(members) - done), *figures))
    if len(table):
        yield aligned(list(zip(*rows, strict=True)))
    for family, members in internal_table(table).groupby("family", sort=False):
        yield from (f"{family}: {finding}" for finding in token_findings(members))
    if failures := table.loc[table["status"] != "ok", "status"].value_counts().to_dict():
        yield f"Failures: {causes(failures)}. The report lists them."
        if "timeout" in failures:
            yield "A longer --budget or --timeout tries the time-outs again."
        if retried := sorted(failures.keys() - {"timeout", "invalid"}):
            yield f"--retry {','.join(retried)} tries those again."
    names = Counter(name for joined in table["warnings"] for name in joined.split(";") if name)
    for name, count in names.most_common():
        yield f"Warning {name} on {counted(count, 'variant')}: {ADVICE.get(name, '')}"
    if unmeasured:
        yield f"Not measured: {counted(unmeasured, 'variant')}. The same command resumes."


def comparison_summary(summary: dict[str, Any]) -> str:
    return "\n".join(_comparison_lines(summary))


def _comparison_lines(summary: dict[str, Any]) -> Iterator[str]:
    for side in ("baseline", "other"):
        about = summary[side]
        chips = " or ".join(f"{count:g}" for count in about["chips"]) or "unknown"
        dtypes = " or ".join(about["dtype"]) or "unknown"
        yield f"{side.capitalize() + ':':9} {about['name']} (dtype {dtypes}, chips {chips})"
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
        for end in ("lowest", "highest"):
            axes = dict(summary[end])
            speedup, family = axes.pop("speedup"), axes.pop("family")
            yield f"{end.capitalize() + ':':8} {times(speedup)} on {Variant.of(family, **axes)}"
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


def recommendation_summary(table: pd.DataFrame, goal: str) -> str:
    return "\n\n".join(
        "\n".join(_ranking_lines(model, rows, goal))
        for model, rows in table.groupby("model", sort=False)
    )


def _ranking_lines(model: str, rows: pd.DataFrame, goal: str) -> Iterator[str]:
    rate = GOALS[goal]
    low, high = f"{rate}_low", f"{rate}_high"
    yield f"{model}, by {goal}:"
    lines = [_ranking_cells(row, rate) for row in plain_rows(rows)]
    columns = [[name, *(line[name] for line in lines)] for name in lines[0]]
    yield aligned([column for column in columns if any(column[1:])])
    ranked = plain_rows(rows[rows["rank"].notna()])
    if rivals := [row["platform"] for row in ranked[1:] if row[high] >= ranked[0][low]]:
        named = ", ".join(rivals[:MOST_NAMED])
        if len(rivals) > MOST_NAMED:
            named += f" and {len(rivals) - MOST_NAMED} more"
        yield f"The intervals cannot separate {ranked[0]['platform']} from {named}."


def _ranking_cells(row: dict[str, Any], rate: str) -> dict[str, Any]:
    def figure(name: str) -> str:
        return si(row[name]) if row[name] else ""

    cells = {name: row[name] for name in ("platform", "rank", "basis", "dtype", "devices")}
    cells[rate.replace("_per_", "/")] = figure(rate)
    cells["90% interval"] = row[rate] and f"{figure(f'{rate}_low')} to {figure(f'{rate}_high')}"
    cells |= {"tokens/s": figure("tokens_per_second")}
    cells.setdefault("examples/dollar", figure("examples_per_dollar"))
    largest = f"≥{row['largest_batch']}" if row["larger_may_fit"] else row["largest_batch"]
    return cells | {
        "step": row["step_seconds"] and duration(row["step_seconds"]),
        "bound": row["bound"],
        "at batch": row["batch_size"],
        "90% from": row["efficient_batch"],
        "largest that fits": largest,
        "": row["detail"] or ("extrapolated" if row["extrapolated"] else ""),
    }
