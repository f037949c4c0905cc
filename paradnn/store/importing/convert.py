"""From a file, and what the user knows about it, to a run folder."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from paradnn.costs.closed_forms import closed_form
from paradnn.errors import InputError, suggest
from paradnn.hardware.arithmetic import Arithmetic
from paradnn.hardware.catalogue import (
    Chip,
    Peak,
    PeakSource,
    UserPeaks,
    bandwidth_peak,
    catalogue,
    compute_peak,
)
from paradnn.spec.axes import COMMON_AXES, Value
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Key, Variant
from paradnn.store.importing.entry import Entry, parse_axis
from paradnn.store.importing.original import read_original
from paradnn.store.importing.sheet import read_sheet
from paradnn.store.reader import ResultsFile
from paradnn.store.records import Device, Header, Record
from paradnn.textfile import read_text
from paradnn.units import counted

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_WORD_AXES = {
    name: axis
    for axes in (*(family.axes for family in FAMILIES.values()), COMMON_AXES)
    for name, axis in axes.items()
    if not axis.numeric
}


@dataclass(frozen=True)
class ImportOptions:
    """What the user states about a file. Each fills a gap, and only `name` overrides it."""

    name: str | None = None
    hardware: str | None = None
    chips: int | None = None
    axes: Mapping[str, str] = field(default_factory=dict)
    peaks: UserPeaks = field(default_factory=UserPeaks)
    decimal: str | None = None


def convert(
    path: Path, options: ImportOptions, announce: Callable[[str], None]
) -> list[ResultsFile]:
    """A results file for each platform in `path`."""
    if options.decimal is not None and options.decimal.lower() not in _MARKS:
        raise InputError(
            f"--decimal: unknown decimal mark {options.decimal!r}. Write point or comma."
        )
    if options.chips is not None and options.chips < 1:
        raise InputError(f"--chips: {options.chips} is too few. Give 1 or more.")
    text = read_text(path)
    if text.lstrip().startswith(("{", "[")):
        entries = read_original(text, str(path))
    else:
        entries = read_sheet(text, str(path), _MARKS.get(str(options.decimal).lower()))
    if not entries:
        raise InputError(f"{path}: holds no results. Check that it is the right file.")
    _fill_axes(entries, options.axes, announce)

    platforms: dict[str, list[Entry]] = {}
    mixed = len({entry.facts.get("hardware") for entry in entries}) > 1
    for entry in entries:
        own = entry.facts.get("platform") or (mixed and entry.facts.get("hardware"))
        named = own or options.name or options.hardware or path.stem
        platforms.setdefault(named, []).append(entry)
    if options.name and len(platforms) > 1:
        raise InputError(
            f"{path} holds several platforms ({', '.join(platforms)}). Leave out --name."
        )
    return [
        _platform(options.name or name, members, path, options, announce)
        for name, members in platforms.items()
    ]


def _fill_axes(
    entries: list[Entry], given: Mapping[str, str], announce: Callable[[str], None]
) -> None:
    for name, word in given.items():
        flag = "--dtype" if name == "dtype" else f"--axis {name}"
        if name not in _WORD_AXES:
            raise InputError(f"{flag}: no such axis can be set. {suggest(name, _WORD_AXES)}")
        value: Value = parse_axis(_WORD_AXES[name], word, flag)
        if value == "auto":
            raise InputError(f"{flag}: name the precision that ran, or leave the flag out.")
        for entry in entries:
            if name in COMMON_AXES or name in entry.axes:
                if entry.axes.get(name) not in (None, value):
                    raise InputError(
                        f"{entry.place}: {name} is {entry.axes[name]}, not {value}. "
                        f"Leave out {flag}."
                    )
                entry.axes[name] = value
    for name, axis in _WORD_AXES.items():
        if unknown := sum(entry.axes.get(name, "") is None for entry in entries):
            announce(
                f"The file does not give the {name} of {counted(unknown, 'variant')}, "
                "so their FLOPs "
                f"are unknown and they pair with no measured run. State it with "
                f"--axis {name}={'|'.join(axis.words)}."
            )


def _platform(
    name: str,
    entries: list[Entry],
    path: Path,
    options: ImportOptions,
    announce: Callable[[str], None],
) -> ResultsFile:
    first = entries[0]
    hardware = _one_hardware(entries, options.hardware)
    chip = _find_chip(hardware)
    if options.hardware and not chip:
        announce(
            f"{hardware!r} is not in the catalogue, so its peak is unknown unless --peak-tflops "
            f"gives it. {suggest(hardware, [chip.name for chip in catalogue()])}"
        )
    per_chip = chip.devices_per_chip if chip else 1
    for entry in entries:
        stated = entry.axes.get("devices") or round(entry.facts.get("chips", 0) * per_chip)
        if options.chips and stated and stated != options.chips * per_chip:
            raise InputError(
                f"{entry.place}: {counted(int(stated), 'device')} are not "
                f"{counted(options.chips, 'chip')}. Leave out --chips."
            )
        entry.axes["devices"] = stated or (options.chips and options.chips * per_chip)
    if options.hardware and (
        uncounted := [entry for entry in entries if not entry.axes["devices"]]
    ):
        announce(f"Taking one {hardware} chip. Give --chips if there were more.")
        for entry in uncounted:
            entry.axes["devices"] = per_chip

    bandwidth = bandwidth_peak(chip, options.peaks)
    if bandwidth is None and "peak_bytes_per_second" in first.facts and first.axes["devices"]:
        bandwidth = Peak(first.facts["peak_bytes_per_second"] / first.axes["devices"], "user")
    header = Header(
        platform=name,
        imported_from=path.name,
        device=Device(
            backend=chip.backend if chip else None,
            kind=hardware if not chip or hardware in chip.kinds else chip.name,
            devices_per_chip=per_chip,
        ),
        peak_bytes_per_second=bandwidth.value if bandwidth else None,
        peak_bytes_source=bandwidth.source if bandwidth else None,
        user_peak_flops_per_second=options.peaks.per_device(chip),
    )
    return ResultsFile(path.stem, header, _distinct(entries, chip, options.peaks))


def _one_hardware(entries: list[Entry], given: str | None) -> str | None:
    """A platform has one peak. The user may name a chip that the file calls something unknown."""
    hardware = given
    for entry in entries:
        stated = entry.facts.get("hardware")
        hardware = hardware or stated
        if stated in (None, hardware):
            continue
        chip = _find_chip(stated)
        if chip == _find_chip(hardware) if chip else given:
            continue
        remedy = "Leave out --hardware" if given else "Give each kind a platform of its own"
        raise InputError(f"{entry.place}: the hardware is {stated}, not {hardware}. {remedy}.")
    return hardware


def _find_chip(hardware: str | None) -> Chip | None:
    wanted = " ".join(str(hardware).lower().split())
    return next((c for c in catalogue() if wanted in map(str.lower, (c.name, *c.kinds))), None)


def _distinct(entries: list[Entry], chip: Chip | None, peaks: UserPeaks) -> list[Record]:
    kept: dict[Key, tuple[Entry, Record]] = {}
    for entry in entries:
        record = _record(entry, chip, peaks)
        earlier, rival = kept.setdefault(record.key, (entry, record))
        if record.status == rival.status == "ok" and record.samples != rival.samples:
            raise InputError(
                f"{entry.place}: a second step time for {record.variant} (the first: "
                f"{earlier.place}). Keep one, or put the two in different files or platforms."
            )
        if record.status == "ok":
            kept[record.key] = entry, record
    return [record for _, record in kept.values()]


def _arithmetic(dtype: str | None, chip: Chip | None) -> Arithmetic | None:
    if dtype is None:
        return None
    if chip is None:
        return Arithmetic(dtype)
    if dtype == "float32" and ("tf32" in chip.tflops or chip.backend == "tpu"):
        # Frameworks differ in whether they multiply float32 at reduced precision.
        return None
    if dtype in chip.tflops:
        return Arithmetic(dtype)
    return Arithmetic("bfloat16" if chip.backend == "tpu" else "float32", emulated=True)


def _record(entry: Entry, chip: Chip | None, peaks: UserPeaks) -> Record:
    facts = entry.facts
    variant = Variant.of(entry.family, **{"dtype": None, **entry.axes})
    costs = asdict(closed_form(variant))
    fields: dict[str, Any] = {n: facts.get(n) if v is None else v for n, v in costs.items()}
    fields |= {name: facts.get(name) for name in ("detail", "compile_seconds", "memory_bytes")}
    fields["inferred"] = facts.get("inferred", "").lower() == "true"

    arithmetic = _arithmetic(variant["dtype"], chip)
    if "arithmetic" in facts:
        arithmetic = Arithmetic(
            facts["arithmetic"].lower(), facts.get("emulated", "").lower() == "true"
        )
    if arithmetic and (chip or "arithmetic" in facts):
        fields |= {"arithmetic": arithmetic.name, "emulated": arithmetic.emulated}
    named = arithmetic.name if arithmetic else variant["dtype"]
    peak = compute_peak(chip if arithmetic or named in peaks.tflops else None, named, peaks)
    if "peak_flops_per_second" in facts and not (peak and peak.source == "user"):
        source = facts.get("peak_source", "").lower()
        fields["peak_source"] = source if source in get_args(PeakSource) else "user"
        fields["peak_flops_per_second"] = facts["peak_flops_per_second"]
    elif peak and variant["devices"]:
        fields |= {
            "peak_flops_per_second": peak.value * variant["devices"],
            "peak_source": peak.source,
        }

    if entry.status == "ok":
        seconds = facts["step_seconds"]
        low, high = facts.get("step_seconds_low"), facts.get("step_seconds_high")
        if low and high and not low <= seconds <= high:
            raise InputError(
                f"{entry.place}: step_seconds {seconds} lies outside its interval, "
                f"{low} to {high}. "
                "Fix the numbers, or leave the interval empty."
            )
        fields |= {"samples": [seconds], "stated_interval": (low, high) if low and high else None}
        names = facts.get("warnings", "").lower().replace(",", ";").split(";")
        fields["stated_warnings"] = [name.strip() for name in names if name.strip()]
    return Record.of(variant, entry.status, **fields)
