"""Commands to suggest, each of which runs as printed from the folder that the user is in.

A sentence ends with its command, after a colon. That is how a page knows to set it as code.
"""

import os
import re
import shlex
from functools import cache

from paradnn.comparison.score import SUITE
from paradnn.hardware import host
from paradnn.hardware.catalogue import chip_of_kind
from paradnn.resources import shipped_sweeps
from paradnn.spec.one_model import PLACEHOLDER, axis_flag
from paradnn.spec.sweep import read_sweep
from paradnn.store.platforms import Platform, StoredRecord
from paradnn.store.records import Header

RUN_SUITE = f"paradnn run {SUITE}"
# The variants of these are short to name, by their ids.
_SMALL_SWEEPS = (SUITE, "quick")


def split_command(sentence: str) -> tuple[str, str]:
    """The words, and the command that they end with, if any."""
    found = re.fullmatch(r"(.*?:) (paradnn [a-z]+\b.*)", sentence, re.DOTALL)
    return (found[1], found[2]) if found else (sentence, "")


def resume_suite(platform: Platform) -> str | None:
    """None if its run is a zip or a reference run, which cannot be added to."""
    for run in platform.runs.values():
        if run.out and run.headers[-1].sweep == SUITE:
            flags = _platform_flags(run.headers[-1])
            return shlex.join(["paradnn", "run", SUITE, "--out", str(run.out), *flags])
    return None


def profile_command(platform: Platform, variant_id: str, advise: bool = False) -> str | None:
    """None for an import, or for a plug-in whose code cannot be found from here."""
    records = [record for key, record in platform.records.items() if key[0] == variant_id]
    stored = platform.stored(min(records, key=lambda each: min(each.samples, default=1e9)))
    if stored.header.imported_from or not (naming := _naming(stored, len(records) > 1)):
        return None
    ending = ["--advise"] if advise else ["--out", str(stored.run.out)] if stored.run.out else []
    return shlex.join(["paradnn", "profile", *naming, *_platform_flags(stored.header), *ending])


def _naming(stored: StoredRecord, has_other_setups: bool) -> list[str] | None:
    """The arguments that pick the record's variant."""
    header, variant = stored.header, stored.record.variant
    by_id = ["--variant", variant.id[:8]]
    if header.sweep in _SMALL_SWEEPS and variant.id in _ids_of(header.sweep):
        return [header.sweep, *by_id]
    if variant.built_in and not stored.record.source_digest:
        axes = [*variant.workload, "dtype", *["devices"] * (variant.device_count > 1)]
        flags = (word for axis in axes for word in ("--axis", axis_flag(variant, axis)))
        return ["--model", variant.family, *flags]
    file, typed = f"{header.sweep}.toml", list(header.model_flags)
    if any(word.endswith(PLACEHOLDER) for word in typed) or not (typed or os.path.isfile(file)):
        return None
    if has_other_setups:
        by_id += [
            "--where",
            f"dtype={variant['dtype']}",
            "--where",
            f"devices={variant['devices']}",
        ]
    return [*(typed or [file]), *by_id]


@cache
def _ids_of(sweep: str) -> set[str]:
    return {variant.id for variant in read_sweep(shipped_sweeps()[sweep])}


def _platform_flags(header: Header) -> list[str]:
    """What makes a command measure the same platform again."""
    chip, flags = chip_of_kind(header.device.kind), []
    if not header.platform.startswith(chip.name if chip else str(header.device.kind)):
        flags += ["--name", header.platform]
    if header.device.backend == "cpu" and host.accelerator():
        flags += ["--device", "cpu"]
    if header.settings.get("formulations") == "off":
        flags.append("--no-formulations")
    return flags
