"""What every part of a report is made from."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.effects import Outcome
from paradnn.comparison.history import History, histories
from paradnn.comparison.pairing import Comparison, pair
from paradnn.comparison.paper import Finding, retest
from paradnn.comparison.placement import Placement, place
from paradnn.comparison.ranking import all_pairs, by_rank, rank_series, sides_of
from paradnn.comparison.verdict import Speedup
from paradnn.hardware.catalogue import Chip
from paradnn.store.platforms import Platform
from paradnn.store.results import Results
from paradnn.table.axes import with_series
from paradnn.table.colocation import colocation_table, with_setting
from paradnn.table.rows import to_table
from paradnn.table.short_names import short_names

# So many pairs get findings of their own. The matrix and the explorer have them all.
MOST_PAIRS = 6
# So many series get figures of their own.
MOST_DRAWN = 6


class Study:
    """The series are in the order of their ranking, so that of the runs changes nothing.

    Its platforms and series have short names. `full_names` gives those that belong in data.
    """

    def __init__(
        self, results: Results, prices: Mapping[str, float], chips: Sequence[Chip] = ()
    ) -> None:
        """`chips` are to be estimated."""
        self.results, self.chips = results, chips
        short = short_names(each.name for each in results.platforms)
        by_name = {short[p.name]: p.named(short[p.name]) for p in results.platforms}
        table = with_series(to_table(by_name.values()))
        self.sides = sides = sides_of(table)
        pairs = all_pairs(sides)
        self.series = rank_series(table, pairs)
        # In each pair, `other` is the faster.
        self.pairs = by_rank(pairs, self.series)
        self.conclusive_pairs = [each for each in self.pairs if each.is_conclusive]
        places = table["series"].map({name: place for place, name in enumerate(self.series)})
        self.table = table.iloc[places.argsort(kind="stable")].reset_index(drop=True)
        self._rows = dict(list(self.table.groupby("series")))

        self._platform_of = {s: by_name[self._rows[s]["platform"].iloc[0]] for s in self.series}
        names = dict.fromkeys([*(p.name for p in self._platform_of.values()), *sorted(by_name)])
        self.platforms = [by_name[name] for name in names]
        full = {name: long for long, name in short.items()}
        self.full_names = full | {
            series: full[platform.name] + series.removeprefix(platform.name)
            for series, platform in self._platform_of.items()
        }
        # In dollars per hour, by series.
        self.prices = {
            series: prices[full[platform.name]]
            for series, platform in self._platform_of.items()
            if full[platform.name] in prices
        }

    def platform_of(self, series: str) -> Platform:
        return self._platform_of[series]

    def rows_of(self, series: str, ids: pd.Series | None = None) -> pd.DataFrame:
        rows = self._rows[series]
        return rows if ids is None else rows[rows["variant_id"].isin(ids)]

    def pair_rows(self, speedup: Speedup) -> pd.DataFrame:
        return self.table[self.table["series"].isin([speedup.baseline, speedup.other])]

    def platform_rows(self, platform: Platform) -> pd.DataFrame:
        return self.table[self.table["platform"] == platform.name]

    def scored_rungs(self, series: str) -> pd.DataFrame:
        """Its best rungs. There are none unless it set out to get a score."""
        side = self.sides.get(series)
        best = side.best_rungs if side else score.best_rungs(self.rows_of(series))
        return _if_attempted(self.platform_of(series), best)

    @cached_property
    def scored(self) -> dict[str, pd.DataFrame]:
        """The `scored_rungs` of each series that has any."""
        return {name: best for name in self.series if len(best := self.scored_rungs(name))}

    @cached_property
    def own_rungs(self) -> pd.DataFrame:
        """The same for a study's only platform, over all of its series."""
        return _if_attempted(self.platforms[0], score.best_rungs(self.table))

    @cached_property
    def comparisons(self) -> dict[Speedup, Comparison]:
        sides, leading = self.sides, self.pairs[:MOST_PAIRS]
        return {each: pair(sides[each.baseline], sides[each.other]) for each in leading}

    @property
    def ran_paper(self) -> bool:
        return any(header.sweep == "paper" for each in self.platforms for header in each.headers)

    @cached_property
    def paper(self) -> list[Finding]:
        return retest(self.platforms, self.table)

    @property
    def says_something_of_paper(self) -> bool:
        """A CPU is put through the paper's tests, but only a run of `paper` is after those."""
        return self.ran_paper or any(each.outcome != Outcome.NOT_TESTED for each in self.paper)

    @cached_property
    def histories(self) -> list[History]:
        return histories(self.platforms)

    @cached_property
    def colocations(self) -> dict[str, pd.DataFrame]:
        """The jobs that shared a device, by the platform and the way of sharing it."""
        if not self.results.colocations:
            return {}
        table = with_setting(colocation_table(self.results.colocations))
        return dict(list(table.groupby("setting")))

    @cached_property
    def placement(self) -> Placement:
        """Of a study's only platform."""
        return place(self.platforms[0], self.table)


def _if_attempted(platform: Platform, best: pd.DataFrame) -> pd.DataFrame:
    return best if score.is_attempted(platform, best) else best.iloc[:0]
