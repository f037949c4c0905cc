"""What a run folder already holds, and whether this machine may add to it."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from paradnn.errors import InputError, suggest
from paradnn.protocol import Failure
from paradnn.runner.agent import Agent
from paradnn.spec.plugin import Plugin
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.store.records import STATUSES, Header, describe

FAILURES = STATUSES[1:]
# How many recorded variants of an edited plug-in are traced again, to see if its model changed.
RETRACED = 24
TRACE_SECONDS = 120


def parse_retry(retry: str | Iterable[str] | None) -> frozenset[str]:
    """The statuses in `"oom,crashed"`, `["oom"]` or `"all"`."""
    words = retry.split(",") if isinstance(retry, str) else retry or ()
    chosen = frozenset(word.strip().lower() for word in words)
    for word in chosen - {*FAILURES, "all"}:
        raise InputError(f"--retry: {word!r} is no failure. {suggest(word, ['all', *FAILURES])}")
    return frozenset(FAILURES) if "all" in chosen else chosen


def join(
    header: Header,
    present: list[Platform],
    folder: Path,
    allow_mixed: bool,
    announce: Callable[[str], None],
) -> tuple[Header, Platform]:
    """The platform that this run continues, or a new one, and the header to write under."""
    namesakes = [platform for platform in present if platform.name == header.platform]
    for platform in namesakes:
        if any(not earlier.differences(header) for earlier in platform.headers):
            stack = platform.header.stack
            return header if stack == header.stack else header.having(continues=stack), platform
    if not namesakes:
        if present:
            announce(
                f"{folder} holds results of {', '.join(platform.name for platform in present)}. "
                f"This run is stored beside them as another platform, {header.platform}."
            )
        return header, Platform(header.platform)

    platform = namesakes[-1]
    changes = describe(platform.header.differences(header))
    same_device = platform.header.hardware_facts() == header.hardware_facts()
    if same_device and allow_mixed:
        announce(f"Going on with {platform.name} on different software: {changes}.")
        return header.having(continues=platform.header.stack), platform
    raise InputError(
        f"{folder} holds results of {platform.name!r} from another "
        f"{'software stack' if same_device else 'device'} ({changes}). "
        "Store this run apart with --name or --out"
        + (", or go on regardless with --allow-mixed." if same_device else ".")
    )


def is_settled(variant: Variant, platform: Platform, retry: Collection[str], limit: float) -> bool:
    """Whether an earlier record stands. A failure does not, once its cause may be gone."""
    record = platform.records.get(variant.key)
    if record is None or record.status in retry:
        return False
    if record.status == "timeout" and limit > (record.limit_seconds or limit):
        return False
    edited = variant.plugin is not None and variant.plugin.digest != record.source_digest
    return record.status == "ok" or not edited


def require_same_model(plugin: Plugin, platform: Platform, worker: Agent, folder: Path) -> None:
    """Refuse to add to a plug-in's results if it now computes something else."""
    name = plugin.source.name
    measured = [r for r in platform.records.values() if r.family == name and r.status == "ok"]
    edited = [record for record in measured if record.source_digest != plugin.digest]
    # Unedited, it may still import code that changed. Another JAX would trace it
    # differently, though.
    unedited = measured[-1:] if platform.header.software == worker.start().software else []
    for record in edited[:: max(len(edited) // RETRACED, 1)] or unedited:
        variant = Variant(name, record.variant.axes, plugin)
        try:
            same = (
                worker.call("count", variant, seconds=TRACE_SECONDS)["model_digest"]
                == record.model_digest
            )
        except Failure:
            same = False
        if not same:
            raise InputError(
                f"{folder} holds results of another model called {name}: it has changed since "
                f"{variant} was measured. Store this run apart with --out, or rename the class."
            )
