"""What every part of a report is made from."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.pairing import pair
from paradnn.comparison.paper import Finding, retest
from paradnn.comparison.placement import Placement, is_reference, place
from paradnn.comparison.ranking import all_pairs, by_rank, ranking, sides_of
from paradnn.comparison.verdict import Speedup
from paradnn.hardware.catalogue import Chip
from paradnn.store.platforms import Platform
from paradnn.store.results import Results
from paradnn.table.axes import finished, with_series
from paradnn.table.colocation import colocation_table, with_setting
from paradnn.table.rows import to_table

# So many pairs get findings of their own. The matrix and the explorer have them all.
MOST_PAIRS = 6
# So many series get figures of their own.
MOST_DRAWN = 6


class Study:
    """The series are in the order of their ranking, so that of the runs changes nothing."""

    def __init__(
        self, results: Results, prices: Mapping[str, float], chips: Sequence[Chip] = ()
    ) -> None:
        """`chips` are to be estimated."""
        self.results, self.chips = results, chips
        table = with_series(to_table(results.platforms))
        self.sides = sides = sides_of(table)
        pairs = all_pairs(sides)
        self.series = ranking(table, pairs)
        # In each pair, `other` is the faster.
        self.pairs = by_rank(pairs, self.series)
        self.conclusive_pairs = [each for each in self.pairs if each.is_conclusive]
        places = table["series"].map({name: place for place, name in enumerate(self.series)})
        self.table = table.iloc[places.argsort(kind="stable")].reset_index(drop=True)
        self.comparisons = {
            each: pair(sides[each.baseline], sides[each.other]) for each in self.pairs[:MOST_PAIRS]
        }

        by_name = {platform.name: platform for platform in results.platforms}
        names = dict.fromkeys([*self.table["platform"], *sorted(by_name)])
        self.platforms = [by_name[name] for name in names]
        first_rows = self.table.drop_duplicates("series")[["series", "platform"]].to_numpy()
        self._platform_of = {series: by_name[name] for series, name in first_rows}
        # In dollars per hour, by series.
        self.prices = {s: prices[p.name] for s, p in self._platform_of.items() if p.name in prices}

    def platform_of(self, series: str) -> Platform:
        return self._platform_of[series]

    def rows_of(self, series: str, ids: pd.Series | None = None) -> pd.DataFrame:
        rows = self.table[self.table["series"] == series]
        return rows if ids is None else rows[rows["variant_id"].isin(ids)]

    def pair_rows(self, speedup: Speedup) -> pd.DataFrame:
        return self.table[self.table["series"].isin([speedup.baseline, speedup.other])]

    def platform_rows(self, platform: Platform) -> pd.DataFrame:
        return self.table[self.table["platform"] == platform.name]

    @cached_property
    def paper(self) -> list[Finding]:
        return retest(self.platforms, self.table)

    @cached_property
    def colocations(self) -> dict[str, pd.DataFrame]:
        """The jobs that shared a device, by the platform and the way of sharing it."""
        if not self.results.colocations:
            return {}
        table = with_setting(colocation_table(self.results.colocations))
        return dict(list(table.groupby("setting")))

    @cached_property
    def best_rungs(self) -> pd.DataFrame:
        """Empty unless some platform set out to get a score."""
        best = score.best_rungs(self.table)
        is_wanted = any(
            score.is_attempted(platform, best[best["platform"] == platform.name])
            for platform in self.platforms
        )
        return best if is_wanted else best.iloc[:0]

    @cached_property
    def placements(self) -> dict[str, Placement]:
        """By platform, beside the reference runs that are not in the report themselves."""
        is_alone = len(self.platforms) == 1
        return {
            platform.name: place(platform, rows, beside=self.platforms)
            for platform in self.platforms[:MOST_DRAWN]
            if len(finished(rows := self.platform_rows(platform)))
            and (is_alone or not is_reference(platform))
        }
