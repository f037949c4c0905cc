"""One machine's speed from run to run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from paradnn.comparison.sides import Side
from paradnn.comparison.verdict import Speedup, Verdict, judge
from paradnn.store.platforms import Platform, Run
from paradnn.table.rows import to_table
from paradnn.table.warnings import is_virtual


@dataclass(frozen=True)
class Point:
    """One run. `platform` holds that run alone, so its noise floor is its own."""

    platform: Platform
    side: Side
    # As a multiple of the first run's.
    speed: float
    # Over the last run before it that had a verdict. The first run has none.
    speedup: Speedup | None
    # The software and settings that differ from the run before: their old and new values.
    changes: dict[str, tuple[object, object]]

    @property
    def created(self) -> str:
        return self.platform.headers[0].created

    @property
    def is_step(self) -> bool:
        """Whether the speed changed by more than the noise."""
        return self.speedup is not None and self.speedup.verdict in (Verdict.FASTER, Verdict.SLOWER)

    @property
    def is_conclusive(self) -> bool:
        return self.speedup is None or self.speedup.is_conclusive


@dataclass(frozen=True)
class History:
    """Runs of the same work on one device of one machine, the oldest first."""

    points: list[Point]

    @property
    def name(self) -> str:
        return self.points[0].platform.name

    @property
    def overall(self) -> Speedup | None:
        """The last run over the first. Many small changes can add up to a verdict."""
        return judge(self.points[0].side, self.points[-1].side)


def histories(platforms: Iterable[Platform]) -> list[History]:
    """The longest first. An import has no date of its own, and so no history."""
    machines: dict[tuple[object, ...], list[tuple[str, Platform, Run]]] = {}
    for platform in platforms:
        for run in () if platform.header.imported_from else platform.runs.values():
            header = run.headers[0]
            # Older formats name no machine.
            machine = header.machine or header.platform, *header.hardware_facts().values()
            machines.setdefault(machine, []).append((header.created, platform, run))
    found = [
        history
        for runs in machines.values()
        if len(runs) > 1
        for history in _by_work(p.of_run(run) for _, p, run in sorted(runs, key=lambda r: r[0]))
    ]
    return sorted(found, key=lambda each: -len(each.points))


def _by_work(runs: Iterable[Platform]) -> Iterator[History]:
    """A run continues the history that it shares work with, so that each sweep has its own."""
    found: list[list[Point]] = []
    for run in runs:
        table = to_table([run])
        side = Side(run.newest_run.folder, table[~is_virtual(table)])
        for points in found:
            before = next(each for each in reversed(points) if each.is_conclusive)
            speedup, last = judge(before.side, side), points[-1].platform.header
            if speedup and (speedup.is_conclusive or last.sweep == run.header.sweep):
                speed, changes = before.speed * speedup.ratio, last.differences(run.header)
                points.append(Point(run, side, speed, speedup, changes))
                break
        else:
            found.append([Point(run, side, 1.0, None, {})])
    return (History(points) for points in found if len(points) > 1)
