"""What a speedup holds besides the hardware: software, setups, noise and warnings."""

from collections.abc import Iterable, Iterator

import pandas as pd

from paradnn.comparison.pairing import Comparison
from paradnn.comparison.sides import SIDES, Side
from paradnn.store.platforms import Platform
from paradnn.store.records import describe_differences
from paradnn.table.axes import as_text
from paradnn.table.noise import ASSUMED_NOISE_FLOOR, NOISY_FLOOR, noise_floor
from paradnn.table.warnings import is_virtual, warning_names
from paradnn.text.wording import noise_in_words
from paradnn.units import counted


def comparison_caveats(comparison: Comparison, baseline: Side, other: Side) -> Iterator[str]:
    yield from _setup_differences(comparison)
    yield from model_differences(comparison)
    if baseline.platform and other.platform:
        yield from stack_differences(baseline.platform, other.platform)
    else:
        yield "A table does not say which software made it, so that may differ between the sides."
    for platform in filter(None, (baseline.platform, other.platform)):
        yield from noise_notes(platform)
    yield from framework_notes(filter(None, (baseline.platform, other.platform)))
    yield from _warnings(comparison.pairs)
    if is_virtual(baseline.table).any() or is_virtual(other.table).any():
        yield "Virtual CPU devices share the same cores: their speedups are no scaling results."
    if comparison.pairs.empty:
        yield (
            "No variant finished on both sides. Run the same sweep with the same --seed on both, "
            "pick one dtype and device count for each side with --where, "
            "pair variants that differ in an axis with --ignore, or fill the gaps with --predict."
        )


def _setup_differences(comparison: Comparison) -> Iterator[str]:
    for column, noun in (("dtype", "precision"), ("chips", "number of chips")):
        here, there = (
            comparison.pairs[f"{side}_{column}"].map(
                lambda v: "unknown" if pd.isna(v) else f"{v:g}" if isinstance(v, float) else v
            )
            for side in SIDES
        )
        unlike = (here != there) | (here == "unknown")
        if unlike.any():
            known = "unknown" not in {*here[unlike], *there[unlike]}
            yield (
                f"The {noun} {'differs' if known else 'may differ'}: "
                f"{' or '.join(here[unlike].unique())} on {comparison.baseline}, "
                f"{' or '.join(there[unlike].unique())} on {comparison.other}."
            )


def model_differences(comparison: Comparison) -> Iterator[str]:
    """Where the two sides did not run the same program."""
    pairs = comparison.pairs
    differs = [
        (pairs[f"baseline_{n}"] != pairs[f"other_{n}"])
        & pairs[[f"baseline_{n}", f"other_{n}"]].notna().all(axis=1)
        for n in ("params", "flops")
    ]
    is_one_name = pairs["baseline_variant_id"] == pairs["other_variant_id"]
    if unequal := int(((differs[0] | differs[1]) & is_one_name).sum()):
        yield (
            f"In {counted(unequal, 'pair')} the parameter or FLOP counts differ: "
            "one name stands for two models."
        )
    if unequal := int(((differs[0] | differs[1]) & ~is_one_name).sum()):
        yield (
            f"In {counted(unequal, 'pair')} the two steps do different work, since --ignore pairs "
            "different variants. A speedup is the ratio of their step times all the same."
        )
    yield from _formulation_differences(comparison)


def _formulation_differences(comparison: Comparison) -> Iterator[str]:
    """An imported row does not say how its step was computed."""
    pairs = comparison.pairs
    pairs = pairs[~(pairs["baseline_imported"].astype(bool) | pairs["other_imported"].astype(bool))]
    texts = [as_text(pairs[f"{side}_formulations"]) for side in SIDES]
    here, there = (
        [set(names.split(";")) - {""} for names in side[texts[0] != texts[1]]] for side in texts
    )
    if unlike := [(a, b) for a, b in zip(here, there, strict=True) if a != b]:
        only = (
            (comparison.baseline, {name for a, b in unlike for name in a - b}),
            (comparison.other, {name for a, b in unlike for name in b - a}),
        )
        parts = [f"only {side} used {', '.join(sorted(names))}" for side, names in only if names]
        yield (
            f"In {counted(len(unlike), 'pair')} the kernel rewrites differ: {'; '.join(parts)}. "
            "With --no-formulations, both sides run the same program."
        )


def import_note(platform: Platform) -> str:
    if platform.header.caveat:
        return f"{platform.name} was imported with this caveat: {platform.header.caveat}."
    return (
        f"The imported results of {platform.name} do not say which software and timing method "
        "made them, so either may differ from paradnn's."
    )


def stack_differences(baseline: Platform, other: Platform) -> Iterator[str]:
    """Differences in software and in timing method, which a speedup mixes with the hardware's."""
    if imported := [side for side in (baseline, other) if side.header.imported_from]:
        yield from dict.fromkeys(map(import_note, imported))
        return
    here, there = baseline.header, other.header
    differences = here.differences(there)
    if method := differences.pop("timing method", None):
        yield (
            f"{baseline.name} and {other.name} were timed by different methods ({method[0]} and "
            f"{method[1]}). Measure both with one version of paradnn."
        )
    # A GPU's driver or a CPU's allocator setting has no counterpart on the other kind of device.
    same_kind = here.device.backend == there.device.backend
    software = {
        name: values
        for name, values in differences.items()
        if name not in here.hardware_facts() and (same_kind or None not in values)
    }
    if software:
        changes = describe_differences(software)
        yield f"The software of {baseline.name} and {other.name} differs: {changes}."


def _warnings(pairs: pd.DataFrame) -> Iterator[str]:
    names = pairs["baseline_warnings"].astype(object) + ";" + pairs["other_warnings"].astype(object)
    counts = names.map(lambda text: sorted(set(warning_names(text)))).explode().value_counts()
    if len(counts):
        listed = ", ".join(f"{name} on {counted(n, 'pair')}" for name, n in counts.items())
        yield f"Some paired measurements carry warnings: {listed}."


def framework_notes(platforms: Iterable[Platform]) -> list[str]:
    found = {record.framework for each in platforms for record in each.records.values()}
    return sorted(each.caveat for each in found if each and each.caveat)


def noise_notes(platform: Platform) -> Iterator[str]:
    if noise_floor(platform) in (None, ASSUMED_NOISE_FLOOR):
        reason = f"The run on {platform.name} was too short to measure its noise floor"
        if platform.header.imported_from:
            reason = f"The imported results of {platform.name} do not show their noise"
        yield f"{reason}, so verdicts assume ±{ASSUMED_NOISE_FLOOR:.0%}."


def noise_warning(platform: Platform) -> str | None:
    floor = noise_floor(platform) or 0
    if floor <= NOISY_FLOOR:
        return None
    return (
        f"Repeated timings can vary by {noise_in_words(floor)}, "
        "so smaller differences mean nothing. "
        "Close other programs, and measure again into a new --out."
    )
