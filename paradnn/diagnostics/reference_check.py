"""Whether a run is fit to be a reference run: complete, quiet and free of personal details."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.trust import NOTABLE_SHARE
from paradnn.resources import shipped_sweeps
from paradnn.spec.sweep import read_sweep
from paradnn.store.platforms import Platform
from paradnn.store.records import TIMING_METHOD
from paradnn.table.axes import finished, without_skipped
from paradnn.table.noise import MOST_NOISE, measured_noise_floor
from paradnn.table.rows import to_table
from paradnn.table.warnings import SHARED_DEVICE, warned
from paradnn.units import counted

_PERSONAL = {
    "an email address": r"[\w.+-]+@[a-z][\w-]*\.[\w.-]+",
    "a home folder": r"(?:/home/|/Users/|/MyDrive/|[A-Z]:\\+Users\\+)[^\s/\\]+",
    "a network address": r"\b\d{1,3}(?:\.\d{1,3}){3}\b(?!\.)|\b\w+://\S+",
}
# Errors of XLA and JAX end with a link to their own documentation.
_LIBRARY_LINK = re.compile(
    r"https://(?:openxla\.org|docs\.jax\.dev|jax\.readthedocs\.io)/[\w/.#-]*"
)


class Shortcoming(NamedTuple):
    """`kind` is `incomplete`, `noisy`, `outdated`, `uncredited` or `personal`."""

    kind: str
    message: str


def shortcomings(platform: Platform, private_words: Iterable[str] = ()) -> list[Shortcoming]:
    """`private_words` must not appear in it either, such as the user's and the machine's names."""
    found = list(_personal(platform, private_words))
    table = to_table([platform])
    if finished(table).empty:
        return [*found, Shortcoming("incomplete", "No variant finished. Run the sweep again.")]
    if platform.header.imported_from:
        # Nobody can tell how complete or quiet another tool's run was, so its source must be named.
        if not platform.header.credit:
            message = "It is imported, and does not say whose it is. Import it with --credit."
            found.append(Shortcoming("uncredited", message))
        return found
    found += [Shortcoming("incomplete", message) for message in _gaps(platform, table)]
    found += [Shortcoming("noisy", message) for message in _noise(platform, table)]
    if platform.header.timing_method != TIMING_METHOD:
        message = "An earlier paradnn timed it. Measure it again with this one, into a new --out."
        found.append(Shortcoming("outdated", message))
    if any(platform.header.differences(earlier) for earlier in platform.headers):
        message = "It mixes results of different software. Measure it again into a new --out."
        found.append(Shortcoming("outdated", message))
    return found


def _gaps(platform: Platform, table: pd.DataFrame) -> Iterator[str]:
    for sweep in dict.fromkeys(header.sweep for header in platform.headers):
        if sweep not in shipped_sweeps():
            yield f"Others cannot run its sweep, {sweep}. Share a run of {score.SUITE} instead."
        elif sweep == score.SUITE:
            best = score.best_rungs(table)
            climbed = set(score.climbed(best)["workload"])
            if lacking := [name for name in score.workloads() if name not in climbed]:
                yield (
                    f"It has no finished batch-size search of {', '.join(lacking)}. "
                    "Resume the run, with --retry all if they failed."
                )
        else:
            planned = {variant.id for variant in read_sweep(shipped_sweeps()[sweep])}
            if untried := len(planned - set(without_skipped(table)["variant_id"])):
                yield f"It lacks {counted(untried, 'variant')} of {sweep}. Resume the run."


def _noise(platform: Platform, table: pd.DataFrame) -> Iterator[str]:
    remedy = "Close other programs, and measure it again into a new --out."
    floor = measured_noise_floor(platform)
    if floor is None:
        yield f"It was too short to measure its noise floor. Run `paradnn run {score.SUITE}`."
    elif floor > MOST_NOISE:
        yield f"Its noise floor is ±{floor:.0%}, and the limit is ±{MOST_NOISE:.0%}. {remedy}"
    is_shared = warned(finished(table)["warnings"], *SHARED_DEVICE)
    if is_shared.mean() > NOTABLE_SHARE:
        variants = counted(is_shared.sum(), "variant")
        yield f"Another process used the device during {variants}. {remedy}"


def _free_text(platform: Platform) -> Iterator[tuple[str, str | None]]:
    """Every field that can hold the user's own text. A credit is meant to be public."""
    for header in platform.headers:
        yield from (("its name", header.platform), ("its sweep's name", header.sweep))
        yield "its folder's name", header.run
        yield "its --model", " ".join(header.model_flags)
        yield from (("its file's name", header.imported_from), ("its caveat", header.caveat))
        yield from ((f"the setting {name}", value) for name, value in header.settings.items())
    for key in platform.records:
        for record in platform.rounds(key):
            yield f"the detail of variant {record.variant_id}", record.detail
            yield from (("a kernel's error", error) for error in record.failed_kernels.values())


def _personal(platform: Platform, private_words: Iterable[str]) -> Iterator[Shortcoming]:
    patterns = dict(_PERSONAL)
    if words := "|".join(map(re.escape, private_words)):
        patterns["your user or machine name"] = rf"(?i)(?<![a-z0-9])(?:{words})(?![a-z0-9])"
    for place, text in dict.fromkeys(_free_text(platform)):
        for what, pattern in patterns.items():
            if found := re.search(pattern, _LIBRARY_LINK.sub("", text or "")):
                remedy = "Remove it from a copy of the run's .jsonl files, and pack that."
                yield Shortcoming("personal", f"There is {what} in {place}: {found[0]!r}. {remedy}")
