"""Pairing two platforms' variants, and what their speedups add up to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from paradnn.analysis.axes import as_text, axes_of, finished, numbers, with_series
from paradnn.errors import InputError
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.stats import CONFIDENCE

SIDES = ("baseline", "other")
VERDICTS = ("faster", "slower", "within noise")
_PER_SIDE = [
    *PLATFORM_AXES,
    "chips",
    "params",
    "flops",
    "status",
    "detail",
    "warnings",
    "imported",
    "formulations",
    "step_seconds",
    "examples_per_second",
    "memory_bytes",
    "tokens_per_second",
    "time_to_first_token",
    "time_per_output_token",
    "bandwidth_utilization",
    "_noise",
    "_towards_other",
]


@dataclass(frozen=True)
class Comparison:
    """`rows` has every variant of either side, with `baseline_` and `other_` columns.

    A speedup is the baseline's step time over the other's. The status of a side that has no
    record of a variant is `missing`, or `other_setup` if it has one in another dtype or device
    count. `noise` has, for each row, the log of the slowdown that noise alone could give.
    """

    baseline: str
    other: str
    rows: pd.DataFrame
    noise: pd.Series | None = None

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The variants that finished on both sides."""
        return self.rows[self.rows["speedup"].notna()]

    def only_on(self, side: str) -> pd.Series:
        """For the variants that finished on `side` alone, their status on the opposite side."""
        opposite = self.rows[f"{SIDES[1 - SIDES.index(side)]}_status"]
        return opposite[(self.rows[f"{side}_status"] == "ok") & (opposite != "ok")]


def pair(
    baseline: pd.DataFrame,
    other: pd.DataFrame,
    names: tuple[str, str],
    tried: tuple[pd.Series, pd.Series],
    ignore: Sequence[str] = (),
) -> Comparison:
    """Pair on the workload, and on dtype or devices in a family where a side has several.

    `tried` has the ids of each side's whole platform. Pairs may differ in the `ignore` axes.
    """
    both = pd.concat([baseline, other], keys=SIDES, names=["_side", None]).reset_index("_side")
    both = both.reset_index(drop=True)
    workload = [axis for axis in axes_of(both.drop(columns="_side")) if axis not in PLATFORM_AXES]
    free = [axis for axis in workload if axis in ignore]
    workload = [axis for axis in workload if axis not in ignore]
    key = both["variant_id"].astype(object)
    if free:
        key = both[["family", *workload]].apply(as_text).agg("\t".join, axis="columns")
    for axis in PLATFORM_AXES:
        label = as_text(both[axis])
        per_side = label.groupby([both["family"], both["_side"]]).transform("nunique")
        several = per_side.groupby(both["family"]).transform("max") > 1
        key = key + " " + label.where(several & (axis not in ignore), "")
    repeats = both.loc[pd.DataFrame({"side": both["_side"], "key": key}).duplicated(), "_side"]
    if len(repeats):
        raise InputError(
            f"The {repeats.iloc[0]} has several rows that would be one variant"
            + (f" without {', '.join(ignore)}" if ignore else "")
            + ". Keep one of each with --where."
        )
    spread = (both["step_seconds_high"] - both["step_seconds_low"]) / 2 / both["step_seconds"]
    noise = np.hypot(np.log1p(both["noise_floor"].fillna(0)), np.log1p(spread.fillna(0)))
    # For a slowdown, only the baseline's upper end and the other's lower end matter.
    end = both["step_seconds_high"].where(both["_side"] == SIDES[0], both["step_seconds_low"])
    towards = np.hypot(
        np.log1p(both["noise_floor"].fillna(0)), np.log(end / both["step_seconds"]).fillna(0)
    )
    both = both.assign(_noise=noise, _towards_other=towards).set_index(key)

    known_first = both.iloc[np.argsort(both["params"].isna().to_numpy(), kind="stable")]
    rows = known_first.loc[
        ~known_first.index.duplicated(), ["variant_id", "family", *workload, "params", "flops"]
    ]
    for side, ids in zip(SIDES, tried, strict=True):
        rows = rows.join(
            both.loc[both["_side"] == side, [*free, *_PER_SIDE]].add_prefix(f"{side}_")
        )
        absent = pd.Series("missing", rows.index).mask(rows["variant_id"].isin(ids), "other_setup")
        rows[f"{side}_status"] = rows[f"{side}_status"].fillna(absent)
    speedup = rows["baseline_step_seconds"] / rows["other_step_seconds"]
    threshold = np.hypot(rows.pop("baseline__noise"), rows.pop("other__noise"))
    one_sided = np.hypot(rows.pop("baseline__towards_other"), rows.pop("other__towards_other"))
    change = np.log(speedup)
    verdict = np.select([change > threshold, change < -threshold], VERDICTS[:2], VERDICTS[2])
    rows = rows.assign(
        speedup=speedup,
        speedup_per_chip=speedup * rows["baseline_chips"] / rows["other_chips"],
        verdict=pd.Series(verdict, index=rows.index, dtype=object).where(speedup.notna(), None),
    )
    return Comparison(*names, rows.reset_index(drop=True), one_sided.reset_index(drop=True))


def comparisons(table: pd.DataFrame) -> Iterator[Comparison]:
    """Every series against the first platform that finished anything.

    Where that has several series, each family is paired with one that shares finished variants:
    the one of the same dtype and devices, or else the one with the fewest devices.
    """
    table = with_series(table)
    series = dict(list(table.groupby("series", sort=False)))
    if not series:
        return
    done, ids = finished(table), dict(list(table.groupby("platform")["variant_id"]))
    ran = {key: set(found) for key, found in done.groupby(["series", "family"])["variant_id"]}
    setup = {n: [str(rows[a].iloc[0]) for a in PLATFORM_AXES] for n, rows in series.items()}
    candidates = done if len(done) else table
    first = candidates[candidates["platform"] == candidates["platform"].iloc[0]]
    sizes = first["series"].value_counts()
    bases = sorted(sizes.index, key=lambda n: (series[n]["devices"].fillna(0).min(), -sizes[n], n))

    for name, rows in series.items():
        allowed = bases[: bases.index(name)] if name in bases else bases
        ranked = sorted(allowed, key=lambda base: setup[base] != setup[name])
        base_of = {}
        for family in table["family"].unique():
            mine = ran.get((name, family), set())
            if base := next((b for b in ranked if mine & ran.get((b, family), set())), None):
                base_of[family] = base
        is_other_platform = rows["platform"].iloc[0] != first["platform"].iloc[0]
        chosen = list(dict.fromkeys(base_of.values())) or (ranked[:1] if is_other_platform else [])
        for base in chosen:
            # A family that pairs with none stays with the first, which tells what finished alone.
            families = [f for f in table["family"].unique() if base_of.get(f, chosen[0]) == base]
            here, there = (side[side["family"].isin(families)] for side in (series[base], rows))
            tried = ids[series[base]["platform"].iloc[0]], ids[rows["platform"].iloc[0]]
            yield pair(here, there, (base, name), tried)


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))


def sampling_reach(speedups: Any) -> float:
    """Half the width of their geometric mean's 95% interval, in logs. One speedup gives 0."""
    count = len(speedups)
    if count < 2:
        return 0.0
    error = np.log(speedups).std(ddof=1) / np.sqrt(count)
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)


def summarise(pairs: pd.DataFrame) -> dict[str, Any]:
    """The statistics of some paired variants. What cannot be known is None."""
    speedups = numbers(pairs["speedup"])
    summary: dict[str, Any] = {"matched": len(pairs)} | dict.fromkeys(
        ("min", "median", "geomean", "max", "geomean_low", "geomean_high", "geomean_per_chip")
    )
    if len(pairs):
        mean = geometric_mean(speedups)
        summary |= {"min": float(speedups.min()), "median": float(np.median(speedups))}
        summary |= {"geomean": mean, "max": float(speedups.max())}
        if pairs["speedup_per_chip"].notna().all():
            summary["geomean_per_chip"] = geometric_mean(numbers(pairs["speedup_per_chip"]))
    if len(pairs) > 1:
        factor = float(np.exp(sampling_reach(speedups)))
        summary |= {"geomean_low": mean / factor, "geomean_high": mean * factor}
    return summary | {v.replace(" ", "_"): int((pairs["verdict"] == v).sum()) for v in VERDICTS}
