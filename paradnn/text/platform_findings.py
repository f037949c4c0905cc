"""What the variants of one series say, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from paradnn.comparison.sensitivity import sensitivity
from paradnn.store.platforms import Platform
from paradnn.table.axes import failed, finished, geometric_mean, without_skipped
from paradnn.text.causes import explain_bounds
from paradnn.text.tokens import describe_model, token_findings
from paradnn.text.weights import effects, notable
from paradnn.text.wording import causes, peak_name, percent
from paradnn.units import counted, si


def platform_findings(platform: Platform, rows: pd.DataFrame) -> Iterator[str]:
    failures = failed(rows)["status"].value_counts().to_dict()
    text = f"{tally(rows)} finished."
    text += f" Of the rest: {causes(failures)}." if failures else ""
    if skipped := len(rows) - len(without_skipped(rows)):
        text += (
            f" The budget was too short to start {counted(skipped, 'variant')}, "
            "so the figures lean towards small models."
        )
    yield text
    for family, members in rows.groupby("family", sort=False):
        sentences = [" ".join(part(members)) for part in (_best, _energy, _memory)]
        sentences += [*token_findings(members), *explain_bounds(platform, finished(members))]
        yield from (f"{family}: {sentence}" for sentence in sentences if sentence)


def tally(rows: pd.DataFrame) -> str:
    """`17 of 20 variants`: those that finished, of those that finished or failed."""
    done = len(finished(rows))
    return f"{done:,} of {counted(done + len(failed(rows)), 'variant')}"


def _best(members: pd.DataFrame) -> Iterator[str]:
    rated = members[members["flops_per_second"] > 0]
    if rated.empty:
        return
    best = rated.loc[rated["flops_per_second"].idxmax()]
    text = f"The best rate is {si(best['flops_per_second'], 'FLOP/s')}"
    if pd.notna(best["utilization"]):
        text += f", which is {percent(best['utilization'])} of the {peak_name(best['peak_source'])}"
    where = describe_model(best, members)
    yield f"{text}. That variant has {where}." if where else f"{text}."
    if len(rated) > 1:
        typical = si(geometric_mean(rated["flops_per_second"]), "FLOP/s")
        yield f"The geometric mean is {typical}."
    if len(weights := notable(sensitivity(rated, "flops_per_second")).head(2)):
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
    too_large = failed(members).query("status == 'oom'").dropna(subset="params")
    if len(too_large):
        smallest = too_large.sort_values(["params", "batch_size"]).iloc[0]
        yield (
            f"{counted(len(too_large), 'variant')} did not fit. The smallest of them has "
            f"{si(smallest['params'])} parameters, at batch_size {smallest['batch_size']}."
        )
        if len(fitting := finished(members)["params"].dropna()):
            yield f"The largest model that ran has {si(fitting.max())} parameters."
