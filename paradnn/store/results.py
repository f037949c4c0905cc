"""Opening the runs that a user names, with all that a reader of their figures must be told."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from paradnn.errors import InputError
from paradnn.store.extras import Colocation, Probe, Profile, kind_shares
from paradnn.store.platforms import Platform, group_by_platform
from paradnn.store.reader import ResultsFile, missing_from, read_extras, read_files
from paradnn.store.records import describe_differences
from paradnn.store.source import RunPath, locate
from paradnn.units import counted


@dataclass
class Results:
    """Platforms, and what a reader of their figures must be told."""

    platforms: list[Platform]
    notices: list[str]
    profiles: list[Profile] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    colocations: list[Colocation] = field(default_factory=list)


def read_runs(runs: Iterable[RunPath]) -> Results:
    """The platforms of some run folders, each under a name of its own."""
    results = Results([], [])
    notices = results.notices
    files: list[ResultsFile] = []
    names = list(map(str, runs))
    sources = list(map(locate, names))
    if not sources:
        raise InputError("No run was named. Give the --out folder of at least one.")
    for name, source in zip(names, sources, strict=True):
        out = Path(name) if any(Path(name).glob("*.jsonl")) else None
        # A mirror, or a zip with a run and its mirror, may hold a record more than once.
        found = [replace(file, out=out) for file in missing_from([], read_files(source, notices))]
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
    for profile in results.profiles:
        for platform in results.platforms:
            is_same_stack = not platform.header.differences(profile.header)
            if is_same_stack and platform.name == profile.header.platform:
                shares = kind_shares(profile.operations, profile.record.samples[0])
                platform.profiles[profile.record.key] = shares
    notices.extend(_tell_apart(results.platforms))
    for platform in results.platforms:
        notices.extend(_mixtures(platform, shlex.join(["paradnn", "export", *sorted(names)])))
    return results


def _tell_apart(platforms: list[Platform]) -> Iterator[str]:
    """Of several platforms with one name, the oldest keeps it."""
    by_name: dict[str, list[Platform]] = {}
    for platform in sorted(platforms, key=lambda p: (p.headers[0].created, p.header.stack)):
        by_name.setdefault(platform.name, []).append(platform)
    for name, (first, *others) in by_name.items():
        for number, other in enumerate(others, 2):
            other.name = f"{name} #{number}"
            changes = [describe_differences(first.header.differences(other.header))]
            if first.machines and other.machines:
                is_same = first.machines & other.machines
                changes.append("on the same machine" if is_same else "on two machines")
            yield (
                f"Two platforms are called {name!r}, and differ "
                f"({'; '.join(filter(None, changes))}). They are kept apart: the later one, in "
                f"{other.newest_run.folder}, is shown as {other.name!r}."
            )


def _mixtures(platform: Platform, export: str) -> Iterator[str]:
    changes = {
        describe_differences(platform.headers[0].differences(later))
        for later in platform.headers[1:]
    }
    for change in sorted(changes - {""}):
        yield f"{platform.name} mixes results of different software, on request: {change}."
    if len(platform.machines) > 1:
        yield (
            f"{platform.name} joins the results of {len(platform.machines)} machines of one kind. "
            f"To see which machine measured each variant, run: {export}"
        )
    if platform.repeats:
        yield (
            f"{platform.name}: {counted(platform.repeats, 'variant')} had more than one "
            f"measurement, and the newest is used. To see them all, run: {export} --history"
        )
