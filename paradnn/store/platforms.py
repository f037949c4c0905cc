"""Sorting results files into platforms, without ever mixing two stacks in silence."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from paradnn.errors import InputError
from paradnn.hardware.catalogue import Peak
from paradnn.spec.variant import Key
from paradnn.store.extras import Colocation, Probe, Profile
from paradnn.store.reader import ResultsFile, missing_from, read_extras, read_files
from paradnn.store.records import Header, Record, describe_differences
from paradnn.store.source import RunPath, locate
from paradnn.units import counted


@dataclass
class Platform:
    """The results of one device and software stack."""

    name: str
    headers: list[Header] = field(default_factory=list)
    records: dict[Key, Record] = field(default_factory=dict)
    # The rounds after the first, by number.
    later_rounds: dict[Key, dict[int, Record]] = field(default_factory=dict)
    references: list[Record] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    # Variants that were measured more than once, as when two runs of one sweep are read together.
    repeats: int = 0

    @property
    def header(self) -> Header:
        """The newest header."""
        return self.headers[-1]

    def add_file(self, file: ResultsFile) -> None:
        if file.header not in self.headers[-1:]:
            self.headers.append(file.header)
        if file.run not in self.runs:
            self.runs.append(file.run)
        for record in file.records:
            self.add(record)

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

    def user_peaks(self) -> dict[str, float]:
        """The user's FLOP/s of one device by arithmetic. The newest figure for each counts."""
        return {
            arithmetic: peak
            for header in self.headers
            for arithmetic, peak in header.user_peak_flops_per_second.items()
        }

    def bandwidth_peak(self) -> Peak | None:
        """Of one device: the user's newest figure, or else that of the newest header."""
        stated = [header for header in self.headers if header.peak_bytes_source == "user"]
        header = (stated or self.headers)[-1]
        if header.peak_bytes_per_second is None:
            return None
        return Peak(header.peak_bytes_per_second, header.peak_bytes_source or "user")

    def rounds(self, key: Key) -> list[Record]:
        """A variant's record in each round that it has had, the failed ones included."""
        return [self.records[key], *self.later_rounds.get(key, {}).values()]

    def add(self, record: Record) -> None:
        """A later record replaces an earlier one, but a failure never hides a measurement."""
        if record.role == "reference":
            if record not in self.references:
                self.references.append(record)
            return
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


@dataclass
class Results:
    """Platforms, and what a reader of their figures must be told."""

    platforms: list[Platform]
    notices: list[str]
    profiles: list[Profile] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    colocations: list[Colocation] = field(default_factory=list)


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
        platforms.append(Platform(name))
        for file in sorted(group, key=lambda file: file.header.created):
            platforms[-1].add_file(file)
    return platforms


def read_runs(runs: Iterable[RunPath]) -> Results:
    """The platforms of some run folders, each under a name of its own."""
    results = Results([], [])
    notices = results.notices
    files: list[ResultsFile] = []
    sources = [locate(run) for run in runs]
    if not sources:
        raise InputError("No run was named. Give the --out folder of at least one.")
    for source in sources:
        # A mirror, or a zip with a run and its mirror, may hold a record more than once.
        found = missing_from([], read_files(source, notices))
        profiles = list(read_extras(source, Profile, "profiles/*.json", notices))
        probes = list(read_extras(source, Probe, "probes/*.json", notices))
        colocations = list(read_extras(source, Colocation, "colocations/*.json", notices))
        extras: list[Profile | Probe | Colocation] = [*profiles, *probes, *colocations]
        if not (found or extras):
            advice = f"{source.path}: no results here. Name the --out folder of a run."
            raise InputError(" ".join([advice, *notices]))
        headers = [extra.header for extra in extras]
        known = {file.header.platform for file in found}
        files += found + [ResultsFile(source.name, h) for h in headers if h.platform not in known]
        results.profiles += profiles
        results.probes += probes
        results.colocations += colocations
    results.platforms = group_by_platform(files)
    _tell_apart(results.platforms, notices)
    for platform in results.platforms:
        notices.extend(_mixtures(platform))
    return results


def _tell_apart(platforms: list[Platform], notices: list[str]) -> None:
    by_name: dict[str, list[Platform]] = {}
    for platform in platforms:
        by_name.setdefault(platform.name, []).append(platform)
    for name, (first, *others) in by_name.items():
        for number, other in enumerate(others, 2):
            other.name = f"{name} #{number}"
            notices.append(
                f"Two platforms are called {name!r}, and differ "
                f"({describe_differences(first.header.differences(other.header))}). "
                f"They are kept apart: the one in {other.runs[0]} is shown as {other.name!r}."
            )


def _mixtures(platform: Platform) -> Iterable[str]:
    changes = {
        describe_differences(platform.headers[0].differences(later))
        for later in platform.headers[1:]
    }
    for change in sorted(changes - {""}):
        yield f"{platform.name} mixes results of different software, on request: {change}."
    if platform.repeats:
        yield (
            f"{platform.name}: {counted(platform.repeats, 'variant')} had more than one "
            "measurement, and the newest is used. `paradnn compare` shows how two runs differ."
        )
