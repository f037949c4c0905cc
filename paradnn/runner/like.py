"""`--like`: the variants that another run tried."""

from collections.abc import Callable

from paradnn.errors import InputError
from paradnn.spec.sweep import Sweep, distinct
from paradnn.spec.variant import Variant
from paradnn.store.results import Results


def like_another_run(
    results: Results, name: str, sweep: Sweep | None, announce: Callable[[str], None]
) -> list[Variant]:
    """The variants that the run called `name` tried, in its order."""
    tried = [
        record.variant
        for platform in results.platforms
        for record in platform.records.values()
        if not record.was_skipped
    ]
    variants = _among(tried, sweep) if sweep else _as_recorded(tried, name, announce)
    if not variants:
        raise InputError(
            f"--like: {name} tried none of this sweep's variants. Name the sweep that it ran."
        )
    return variants


def _as_recorded(tried: list[Variant], name: str, announce: Callable[[str], None]) -> list[Variant]:
    if any(v.built_in is None or None in v.own_axes.values() for v in tried):
        raise InputError(
            f"--like: {name} has variants that only a sweep file can describe. Name that too."
        )
    # An imported run may not say what it ran in.
    variants = [v.having(dtype=v["dtype"] or "auto", devices=v["devices"] or 1) for v in tried]
    dtypes, devices = (
        " or ".join(dict.fromkeys(str(variant[axis]) for variant in variants))
        for axis in ("dtype", "devices")
    )
    announce(
        f"Measuring like {name}, with dtype {dtypes} and devices {devices}. "
        "For others, name a sweep too."
    )
    return list(distinct(variants))


def _among(tried: list[Variant], sweep: Sweep) -> list[Variant]:
    """Where the sweep has the very dtype and devices that were tried, it keeps only those."""
    places = {variant.id: place for place, variant in enumerate(tried)}
    keys = {variant.key for variant in tried}
    candidates = [variant for variant in sweep if variant.id in places]
    exact = {variant.id for variant in candidates if variant.key in keys}
    chosen = [variant for variant in candidates if variant.key in keys or variant.id not in exact]
    return sorted(chosen, key=lambda variant: places[variant.id])
