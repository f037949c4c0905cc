"""What a run folder already holds, and whether this machine may add to it."""

import math
import textwrap
from collections.abc import Callable, Collection, Iterable

from paradnn.errors import InputError, suggest
from paradnn.protocol import CountCosts, Failure
from paradnn.runner.calibration import (
    CEILING_SECONDS,
    Calibration,
    device_counts_of,
    formats_of,
    measure_ceilings,
    plain_name,
)
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.spec.plugin import Plugin
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.store.records import STATUSES, Cause, Header, Record, describe_differences
from paradnn.units import counted
from paradnn.workers.base import Worker

FAILURES = tuple(status for status in STATUSES if status != "ok")
# How many recorded variants of an edited plug-in are traced again, to see if its model changed.
RETRACED = 24
# The most characters that a new platform's name spends on what has changed.
LONGEST_MARK = 60
CEILING_BUDGET_SHARE = 0.005

# Workers of one kind can take each other's variants: a stack, and a device count if it matters.
WorkerKind = tuple[str, int | None]


def parse_retry(retry: str | Iterable[str] | None) -> frozenset[str]:
    """The statuses in `"oom,crashed"`, `["oom"]` or `"all"`."""
    words = retry.split(",") if isinstance(retry, str) else retry or ()
    chosen = frozenset(word.strip().lower() for word in words)
    if unknown := sorted(chosen - {*FAILURES, "all"}):
        remedy = suggest(unknown[0], ["all", *FAILURES])
        raise InputError(f"--retry: unknown failure status {unknown[0]!r}. {remedy}")
    return frozenset(FAILURES) if "all" in chosen else chosen


def kind_of(header: Header, request: Request) -> WorkerKind:
    return header.stack, None if request.most_devices == 1 else header.device.count


def name_on_cluster(
    header: Header, request: Request, present: list[Platform], in_use: Collection[str]
) -> str:
    """The name that this kind of worker had before, or else one that no other kind has."""
    base, count = header.platform, kind_of(header, request)[1]
    taken = set(in_use)
    for platform in present:
        earlier = platform.header
        has_same_count = kind_of(earlier, request)[1] == count
        has_our_name = platform.name == base or platform.name.startswith(f"{base} (")
        if has_same_count and has_our_name and not earlier.differences(header):
            return platform.name
        if not has_same_count or earlier.hardware_facts() != header.hardware_facts():
            taken.add(platform.name)
    devices = counted(header.device.count or 1, "device")
    marks = [header.stack[:6], f"{header.stack[:6]}, {devices}"]
    if count is not None:
        marks.insert(0, devices)
    if request.name:
        marks.insert(0, str(header.device.kind))
    return next(name for name in (base, *(f"{base} ({m})" for m in marks)) if name not in taken)


def find_platform(
    header: Header, present: list[Platform], request: Request, announce: Callable[[str], None]
) -> tuple[Header, Platform]:
    """The header to write under, and the platform that this run continues or starts."""
    header = header.having(run=f"{request.folder_name}-{header.run}")
    same_name = [platform for platform in present if platform.name == header.platform]
    candidates = same_name
    if request.name is None:
        candidates = [*candidates, *(p for p in present if p.name == plain_name(header.device))]
    # A command that resumed a run under an earlier paradnn must still work.
    is_outdated = any(p.header.timing_method != header.timing_method for p in candidates)
    may_start_anew = request.new_platform or (is_outdated and _same_setup(candidates[0], header))
    if may_start_anew and candidates:
        prefix = f"{header.platform} ("
        candidates = [*candidates, *(p for p in present if p.name.startswith(prefix))]
    for platform in candidates:
        if any(not earlier.differences(header) for earlier in platform.headers):
            return _continuing(header, platform), platform
    # A plain name may belong to another generation of the processor.
    facts = header.hardware_facts()
    rivals = [p for p in candidates if p in same_name or p.header.hardware_facts() == facts]
    if not rivals:
        if present:
            announce(
                f"{request.folder} holds results of {', '.join(p.name for p in present)}. "
                f"This run is stored beside them as another platform, {header.platform}."
            )
        return header, Platform(header.platform)

    platform = rivals[0] if may_start_anew else rivals[-1]
    differences = platform.header.differences(header)
    changes = describe_differences(differences)
    same_device = platform.header.hardware_facts() == facts
    if same_device and request.allow_mixed:
        announce(f"Resuming {platform.name} on different software: {changes}.")
        return _continuing(header, platform), platform
    if may_start_anew:
        news = ", ".join(f"{fact} {new or 'unset'}" for fact, (_, new) in differences.items())
        name = f"{header.platform} ({textwrap.shorten(news, LONGEST_MARK, placeholder='...')})"
        if any(other.name == name for other in present):
            name = f"{name[:-1]}, {header.stack[:6]})"
        announce(
            f"The setup has changed since {platform.name} was measured: {changes}. "
            f"The run starts again beside those results, as the new platform {name}."
        )
        return header.having(platform=name), Platform(name)
    raise InputError(
        f"{request.places} holds results of {platform.name!r} from another "
        f"{'software stack' if same_device else 'device'} ({changes}). Store this run beside them "
        f"with --new-platform or --name, or apart with {request.how_to_start_afresh}"
        + (". Or resume regardless with --allow-mixed." if same_device else ".")
    )


def _same_setup(platform: Platform, header: Header) -> bool:
    """Whether only paradnn's own way of timing has changed."""
    return platform.header.differences(header).keys() <= {"timing method", "loop"}


def _continuing(header: Header, platform: Platform) -> Header:
    stack = platform.header.stack
    continues = None if stack == header.stack else stack
    return header.having(platform=platform.name, run=platform.header.run, continues=continues)


def calibrate(
    header: Header, platform: Platform, request: Request, worker: Worker, display: Display
) -> Calibration:
    """A run keeps its first ceilings and choices, or its records would not be comparable."""
    ceilings = earlier = platform.header.ceilings if platform.headers else None
    formats = formats_of(request.variants)
    counts = device_counts_of(request.variants, header.device)
    if not (
        ceilings
        and ceilings.matmul_flops_per_second.keys() >= set(formats)
        and ceilings.shared_calls.keys() >= set(counts)
    ):
        display.working_on("measuring the ceilings")
        share = CEILING_BUDGET_SHARE * (request.budget.total or math.inf)
        ceilings = measure_ceilings(worker, min(CEILING_SECONDS, share), formats, counts)
        if earlier:
            rates = ceilings.matmul_flops_per_second | earlier.matmul_flops_per_second
            calls = ceilings.shared_calls | earlier.shared_calls
            ceilings = earlier.having(matmul_flops_per_second=rates, shared_calls=calls)
    display.working_on("finding the fastest kernels")
    header = header.having(tuning=platform.header.tuning if platform.headers else ())
    calibration = Calibration(header, worker.start(), ceilings, request.user_peaks)
    return calibration.tuned(worker, request.variants)


def pending(
    variants: list[Variant], platform: Platform, request: Request, round: int
) -> list[Variant]:
    """The variants to measure in a round. A later round repeats those that the first finished."""

    def lacked_devices(record: Record, variant: Variant) -> bool:
        """Whether it needs more devices than there were then, and no more than there are now."""
        then, now = platform.stored(record).header.device, platform.header.device
        return bool((then.count or 1) < variant["devices"] <= (now.count or 1))

    def is_pending(variant: Variant) -> bool:
        first = platform.records.get(variant.key)
        if round == 1:
            if first is None:
                return True
            return lacked_devices(first, variant) or should_retry(first, variant, request)
        if first is None or first.status != "ok":
            return False
        later = platform.later_rounds.get(variant.key, {}).get(round)
        return round <= request.rounds if later is None else should_retry(later, variant, request)

    return list(filter(is_pending, variants))


def should_retry(record: Record, variant: Variant, request: Request) -> bool:
    """A failure is tried again on request, or once its cause may be gone."""
    if record.status == "ok":
        return False
    limit = request.budget.limit
    has_more_time = record.status == "timeout" and limit > (record.limit_seconds or limit)
    was_edited = variant.plugin is not None and variant.plugin.digest != record.source_digest
    return record.status in request.retry or has_more_time or was_edited


def require_same_plugins(request: Request, platform: Platform, worker: Worker) -> None:
    """Refuse to add to a plug-in's results if it now computes something else."""
    plugins = {each.plugin.source: each.plugin for each in request.variants if each.plugin}
    for source, plugin in plugins.items():
        name = source.config_name or source.name
        if changed := _changed_variant(plugin, platform, worker, request.budget.limit):
            raise InputError(
                f"{request.places} holds results of another model called {name}: it has changed "
                f"since {changed} was measured. "
                f"Rename it, or start afresh with {request.how_to_start_afresh}."
            )


def _changed_variant(
    plugin: Plugin, platform: Platform, worker: Worker, seconds: float
) -> Variant | None:
    name = plugin.source.name
    measured = [r for r in platform.records.values() if r.family == name and r.status == "ok"]
    if config := plugin.source.config_name:
        measured = [record for record in measured if record.axes.get("config") == config]
    edited = [record for record in measured if record.source_digest != plugin.digest]
    sample = edited[:: max(len(edited) // RETRACED, 1)]
    # Unedited, it may still import code that changed. Another JAX would trace it differently.
    if measured and not edited and platform.header.software == worker.start().software:
        sample = measured[-1:]
    for record in sample:
        variant = Variant(name, record.variant.axes, plugin)
        try:
            if worker.call(CountCosts(variant), seconds).model_digest != record.model_digest:
                return variant
        except Failure as failure:
            if failure.cause == Cause.TIME_LIMIT:
                raise InputError(
                    f"{variant} cannot be compared with its earlier results: {failure}. "
                    "Check that it does not hang, or allow more with --timeout and --budget."
                ) from None
            return variant
    return None
