"""Sorting results files into runs and platforms, without ever mixing two of them in silence."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

from paradnn.hardware.catalogue import Peak
from paradnn.spec.variant import Key
from paradnn.store.reader import ResultsFile
from paradnn.store.records import Header, Record


@dataclass(eq=False)
class Run:
    """What one run measured of its platform. These ceilings hold for its own records alone."""

    folder: str
    # What to give as `--out` to add to it. A zip or a reference run has none.
    out: Path | None = None
    headers: list[Header] = field(default_factory=list)
    # The timings of the noise variant.
    references: list[Record] = field(default_factory=list)

    def matmul_ceilings(self) -> dict[str, float]:
        """The best matmul rate of one device that was measured at any time, by dtype."""
        rates = [
            item
            for h in self.headers
            if h.ceilings
            for item in h.ceilings.matmul_flops_per_second.items()
        ]
        rates += [(str(r.axes["dtype"]), r.ceiling_flops_per_second or 0) for r in self.references]
        return {dtype: rate for dtype, rate in sorted(rates, key=lambda item: item[1]) if rate}

    def bandwidth_ceiling(self) -> float | None:
        """The median of one device's readings, which repeats better than their best.

        Other machines on a host share its memory, so a reading can be far off either way.
        """
        first = {header.ceilings.bytes_per_second for header in self.headers if header.ceilings}
        later = (record.ceiling_bytes_per_second for record in self.references)
        return median_high([*first, *filter(None, later)]) if first else None


class StoredRecord(NamedTuple):
    """A record, with the run and the file that it comes from."""

    run: Run
    header: Header
    record: Record


@dataclass
class Platform:
    """The results of one device and software stack."""

    name: str
    headers: list[Header] = field(default_factory=list)
    # By the name of its folder, and its own.
    runs: dict[tuple[str, str], Run] = field(default_factory=dict)
    # Every record of each variant, the oldest first.
    history: dict[Key, list[StoredRecord]] = field(default_factory=dict)
    # The one that stands for each variant, and its rounds after the first, by number.
    records: dict[Key, Record] = field(default_factory=dict)
    later_rounds: dict[Key, dict[int, Record]] = field(default_factory=dict)
    # Variants that were measured more than once, as when two runs of one sweep are read together.
    repeats: int = 0
    # From `paradnn profile`: each kind of operation's share of a variant's step.
    profiles: dict[Key, dict[str, float]] = field(default_factory=dict)

    @property
    def header(self) -> Header:
        """The newest header."""
        return self.headers[-1]

    @property
    def newest_run(self) -> Run:
        return next(run for run in self.runs.values() if self.header in run.headers)

    @property
    def machines(self) -> set[str]:
        return {header.machine for header in self.headers if header.machine}

    @property
    def references(self) -> list[Record]:
        return [record for run in self.runs.values() for record in run.references]

    def user_peaks(self) -> dict[str, float]:
        """The user's FLOP/s of one device by arithmetic. The newest figure for each counts."""
        return {
            arithmetic: peak
            for header in self.headers
            for arithmetic, peak in header.user_peak_flops_per_second.items()
        }

    def bandwidth_peak(self, run: Run) -> Peak | None:
        """Of one device: the user's newest figure, or else the run's own."""
        stated = [header for header in self.headers if header.peak_bytes_source == "user"]
        header = (stated or run.headers)[-1]
        if header.peak_bytes_per_second is None:
            return None
        if header.peak_bytes_source == "measured":
            return Peak(run.bandwidth_ceiling() or header.peak_bytes_per_second, "measured")
        return Peak(header.peak_bytes_per_second, header.peak_bytes_source or "user")

    def rounds(self, key: Key) -> list[Record]:
        """A variant's record in each round that it has had, the failed ones included."""
        return [self.records[key], *self.later_rounds.get(key, {}).values()]

    def profile_of(self, record: Record) -> dict[str, float]:
        return self.profiles.get(record.key) or record.profile

    def stored(self, record: Record) -> StoredRecord:
        return next(each for each in self.history[record.key] if each.record is record)

    def ends_climb(self, record: Record) -> bool:
        """Whether it is a ladder's first batch size to be too large, which is no failure."""
        is_too_large = record.status in ("oom", "timeout") and not record.was_skipped
        if not (is_too_large and self.stored(record).header.has_ladders):
            return False
        model = record.variant.having(batch_size=None)
        finished = (other for other in list(self.records.values()) if other.status == "ok")
        return any(other.variant.having(batch_size=None) == model for other in finished)

    def only(self, keys: Iterable[Key]) -> "Platform":
        """The same platform with just these variants."""
        records = {key: self.records[key] for key in keys if key in self.records}
        return replace(self, records=records)

    def named(self, name: str) -> "Platform":
        return replace(self, name=name)

    def of_run(self, run: Run) -> "Platform":
        """The platform as that run alone shows it."""
        alone = Platform(self.name)
        alone.add_file(ResultsFile(run.folder, run.headers[0], run.references))
        for key in self.records:
            for stored in self.history[key]:
                if stored.run is run:
                    alone.add_file(ResultsFile(run.folder, stored.header, [stored.record]))
        return alone

    def add_file(self, file: ResultsFile) -> None:
        header = file.header
        # A run that was given twice, perhaps as a copy under another name, is one run.
        copied = (run for run in self.runs.values() if header in run.headers)
        new = Run(file.run, file.out)
        run = next(copied, None) or self.runs.setdefault((file.run, header.run), new)
        if header not in run.headers:
            run.headers.append(header)
            self.headers.append(header)
        for record in file.records:
            if record.role == "reference":
                if record not in run.references:
                    run.references.append(record)
                continue
            stored = StoredRecord(run, header, record)
            if stored not in self.history.setdefault(record.key, []):
                self.history[record.key].append(stored)
                self._update(record)

    def _update(self, record: Record) -> None:
        """A later record replaces an earlier one, but a failure never hides a measurement."""
        if record.round > 1:
            rounds = self.later_rounds.setdefault(record.key, {})
            if record.status == "ok" or rounds.get(record.round, record).status != "ok":
                rounds[record.round] = record
            return
        earlier = self.records.get(record.key)
        if earlier is None or earlier.status != "ok":
            self.records[record.key] = record
        elif record.status == "ok" and record != earlier:
            self.records[record.key] = record
            self.repeats += 1
            self.later_rounds[record.key] = {
                number: later
                for number, later in self.later_rounds.get(record.key, {}).items()
                if (later.finished or "") > (record.finished or "")
            }


def group_by_platform(files: Iterable[ResultsFile]) -> list[Platform]:
    """Files of one name and stack make one platform. Platforms keep the order of their files."""
    groups: dict[tuple[str, str], list[ResultsFile]] = {}
    for file in files:
        name, stack = file.header.platform, file.header.stack
        if (name, stack) not in groups:
            # Stacks that differ only in paradnn's own settings are one.
            for (other_name, other_stack), (first, *_) in groups.items():
                if other_name == name and not first.header.differences(file.header):
                    stack = other_stack
        groups.setdefault((name, stack), []).append(file)
    platforms = []
    for (name, _), group in groups.items():
        for own_files in _by_machine(sorted(group, key=_age)):
            platforms.append(Platform(name))
            for file in sorted(own_files, key=_age):
                platforms[-1].add_file(file)
    return platforms


def _age(file: ResultsFile) -> tuple[str, str]:
    return file.header.created, file.run


def _by_machine(files: list[ResultsFile]) -> list[list[ResultsFile]]:
    """The runs of different machines stay apart if one's results would replace the other's.

    Shards of a sweep, and a run that a new runtime has resumed, replace nothing.
    """
    runs: dict[tuple[str, str], list[ResultsFile]] = {}
    for file in files:
        runs.setdefault((file.run, file.header.run), []).append(file)
    groups: list[list[ResultsFile]] = []
    for run in runs.values():
        if group := next((each for each in groups if not _are_rivals(each, run)), None):
            group += run
        else:
            groups.append(run)
    return groups


def _are_rivals(*sides: list[ResultsFile]) -> bool:
    here, there = ({file.header.machine for file in side} - {None} for side in sides)
    if not (here and there and here.isdisjoint(there)):
        return False
    first, second = (
        {record.key for file in side for record in file.records if record.role == "variant"}
        for side in sides
    )
    return not first.isdisjoint(second)
