"""What a run folder already holds, and whether this machine may add to it."""

from collections.abc import Callable, Collection, Iterable

from paradnn.errors import InputError, suggest
from paradnn.protocol import CountCosts, Failure
from paradnn.runner.request import Request
from paradnn.spec.plugin import Plugin
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.store.records import STATUSES, Header, Record, describe_differences
from paradnn.units import counted
from paradnn.workers.base import Worker

FAILURES = tuple(status for status in STATUSES if status != "ok")
# How many recorded variants of an edited plug-in are traced again, to see if its model changed.
RETRACED = 24
TRACE_SECONDS = 120

# Workers of one kind can take each other's variants: a stack, and a device count if it matters.
Kind = tuple[str, int | None]


def parse_retry(retry: str | Iterable[str] | None) -> frozenset[str]:
    """The statuses in `"oom,crashed"`, `["oom"]` or `"all"`."""
    words = retry.split(",") if isinstance(retry, str) else retry or ()
    chosen = frozenset(word.strip().lower() for word in words)
    if unknown := sorted(chosen - {*FAILURES, "all"}):
        remedy = suggest(unknown[0], ["all", *FAILURES])
        raise InputError(f"--retry: unknown failure status {unknown[0]!r}. {remedy}")
    return frozenset(FAILURES) if "all" in chosen else chosen


def kind_of(header: Header, request: Request) -> Kind:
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
    folder = request.folder
    same_name = [platform for platform in present if platform.name == header.platform]
    for platform in same_name:
        if any(not earlier.differences(header) for earlier in platform.headers):
            stack = platform.header.stack
            return header if stack == header.stack else header.having(continues=stack), platform
    if not same_name:
        if present:
            announce(
                f"{folder} holds results of {', '.join(platform.name for platform in present)}. "
                f"This run is stored beside them as another platform, {header.platform}."
            )
        return header, Platform(header.platform)

    platform = same_name[-1]
    changes = describe_differences(platform.header.differences(header))
    same_device = platform.header.hardware_facts() == header.hardware_facts()
    if same_device and request.allow_mixed:
        announce(f"Resuming {platform.name} on different software: {changes}.")
        return header.having(continues=platform.header.stack), platform
    raise InputError(
        f"{folder} holds results of {platform.name!r} from another "
        f"{'software stack' if same_device else 'device'} ({changes}). "
        "Store this run apart with --name or --out"
        + (", or resume regardless with --allow-mixed." if same_device else ".")
    )


def pending(
    variants: list[Variant], platform: Platform, request: Request, round: int
) -> list[Variant]:
    """The variants to measure in a round. A later round repeats those that the first finished."""
    *earlier, present = (header.device.count or 1 for header in platform.headers)
    most_before = max(earlier, default=1)

    def is_pending(variant: Variant) -> bool:
        first = platform.records.get(variant.key)
        if round == 1:
            has_new_devices = most_before < variant["devices"] <= present
            return first is None or has_new_devices or _should_retry(first, variant, request)
        if first is None or first.status != "ok":
            return False
        later = platform.later_rounds.get(variant.key, {}).get(round)
        return round <= request.rounds if later is None else _should_retry(later, variant, request)

    return list(filter(is_pending, variants))


def _should_retry(record: Record, variant: Variant, request: Request) -> bool:
    """A failure is tried again on request, or once its cause may be gone."""
    if record.status == "ok":
        return False
    limit = request.budget.limit
    has_more_time = record.status == "timeout" and limit > (record.limit_seconds or limit)
    was_edited = variant.plugin is not None and variant.plugin.digest != record.source_digest
    return record.status in request.retry or has_more_time or was_edited


def require_same_plugins(request: Request, platform: Platform, worker: Worker) -> None:
    """Refuse to add to a plug-in's results if it now computes something else."""
    plugins = {variant.family: variant.plugin for variant in request.variants if variant.plugin}
    for name, plugin in plugins.items():
        if changed := _changed_variant(plugin, platform, worker):
            raise InputError(
                f"{request.folder} holds results of another model called {name}: it has changed "
                f"since {changed} was measured. "
                "Store this run apart with --out, or rename the class."
            )


def _changed_variant(plugin: Plugin, platform: Platform, worker: Worker) -> Variant | None:
    name = plugin.source.name
    measured = [r for r in platform.records.values() if r.family == name and r.status == "ok"]
    edited = [record for record in measured if record.source_digest != plugin.digest]
    sample = edited[:: max(len(edited) // RETRACED, 1)]
    # Unedited, it may still import code that changed. Another JAX would trace it differently.
    if measured and not edited and platform.header.software == worker.start().software:
        sample = measured[-1:]
    for record in sample:
        variant = Variant(name, record.variant.axes, plugin)
        try:
            if worker.call(CountCosts(variant), TRACE_SECONDS).model_digest != record.model_digest:
                return variant
        except Failure:
            return variant
    return None
