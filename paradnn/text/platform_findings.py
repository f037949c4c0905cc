"""What the variants of one series say, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from paradnn.table.axes import failed, finished, geometric_mean
from paradnn.text.causes import explain_bounds, usual_bound
from paradnn.text.tokens import describe_model, token_findings
from paradnn.text.trends import effects, notable_weights
from paradnn.text.wording import causes, percent
from paradnn.units import counted, si


def platform_findings(rows: pd.DataFrame, sweep: tuple[str, ...]) -> Iterator[str]:
    """`sweep` is what to type for the platform's sweep, in the commands that are suggested."""
    failures = failed(rows)["status"].value_counts().to_dict()
    text = f"{tally(rows)} finished"
    text += f"; {causes(failures)}." if failures else "."
    if skipped := int((rows["inferred"] & (rows["status"] == "timeout")).sum()):
        text += (
            f" {skipped:,} of the time-outs were never started, being too slow for the budget, "
            "so the figures lean towards small models."
        )
    yield text
    for family, members in rows.groupby("family", sort=False):
        if sentences := [*_best(members), *_energy(members), *_memory(members)]:
            yield f"{family}: {' '.join(sentences)}"
        yield from (f"{family}: {finding}" for finding in token_findings(members))
        yield from (f"{family}: {cause}" for cause in explain_bounds(finished(members), sweep))


def tally(rows: pd.DataFrame) -> str:
    """`17 of 20 variants`: those that finished, of those that finished or failed."""
    done = len(finished(rows))
    return f"{done:,} of {counted(done + len(failed(rows)), 'variant')}"


def limit_of(done: pd.DataFrame) -> Iterator[str]:
    """What most often holds one family back, in a line."""
    if cause := usual_bound(done):
        yield f"On {done['family'].iloc[0]}, {cause}."


def _best(members: pd.DataFrame) -> Iterator[str]:
    rated = members[members["flops_per_second"] > 0]
    if rated.empty:
        return
    best = rated.loc[rated["flops_per_second"].idxmax()]
    text = f"The best rate is {si(best['flops_per_second'], 'FLOP/s')}"
    if pd.notna(best["utilization"]):
        peak = "measured ceiling" if best["peak_source"] == "measured" else "peak"
        text += f", {percent(best['utilization'])} of the {peak}"
    where = describe_model(best, members)
    yield f"{text} ({where})." if where else f"{text}."
    if len(rated) > 1:
        typical = si(geometric_mean(rated["flops_per_second"]), "FLOP/s")
        yield f"The geometric mean is {typical}."
    if len(weights := notable_weights(rated, "flops_per_second").head(2)):
        yield effects(weights, "raise the rate", "lower the rate")


def _energy(members: pd.DataFrame) -> Iterator[str]:
    known = members[members["joules_per_example"].notna()]
    if len(known):
        least, most = (
            si(joules, "J") for joules in known["joules_per_example"].agg(["min", "max"])
        )
        span = least if least == most else f"{least} to {most}"
        yield f"An example takes {span}, at a median of {known['mean_watts'].median():.0f} W."


def _memory(members: pd.DataFrame) -> Iterator[str]:
    too_large = members[(members["status"] == "oom") & members["params"].notna()]
    if len(too_large):
        smallest = too_large.sort_values(["params", "batch_size"]).iloc[0]
        text = (
            f"{counted(len(too_large), 'variant')} did not fit, the smallest with "
            f"{si(smallest['params'])} parameters at batch_size {smallest['batch_size']}"
        )
        fitting = finished(members)["params"].dropna()
        yield (
            f"{text}; the largest that ran has {si(fitting.max())}." if len(fitting) else f"{text}."
        )
