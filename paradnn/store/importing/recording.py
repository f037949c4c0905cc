"""From a platform's imported entries to its records."""

from typing import Any, get_args

from paradnn.costs.closed_forms import closed_form
from paradnn.costs.step import Execution
from paradnn.errors import InputError
from paradnn.hardware.arithmetic import Arithmetic, arithmetic_on
from paradnn.hardware.catalogue import Chip, PeakSource, UserPeaks, compute_peak
from paradnn.spec.variant import Key, Variant
from paradnn.store.importing.entry import Entry, Notes
from paradnn.store.migrations import with_assumed_attention
from paradnn.store.records import Conditions, Record
from paradnn.units import counted, duration, si

# A library may do with fewer multiplications than we count, but not by this much.
MOST_TIMES_THE_PEAK = 10


def make_records(
    entries: list[Entry], chip: Chip | None, peaks: UserPeaks, notes: Notes
) -> list[Record]:
    """A variant's repeated rows become its rounds, so its time is their median."""
    by_key: dict[Key, list[Record]] = {}
    runs: dict[Key, str | None] = {}
    for entry in entries:
        with notes.row():
            record = _record(entry, chip, peaks)
            _require_possible_rate(record, entry.place)
            # An exported history has the oldest run first, and a later one replaces it.
            run = entry.facts.get("run")
            if record.status == "ok" and runs.setdefault(record.key, run) != run:
                runs[record.key], by_key[record.key] = run, []
            by_key.setdefault(record.key, []).append(record)
    records, repeated = [], []
    for rows in by_key.values():
        done = [record for record in rows if record.status == "ok"]
        if len(done) > 1:
            repeated.append(sorted(record.samples[0] for record in done))
        # A row that was merely copied shows nothing of the noise.
        is_copied = all(record == done[0] for record in done)
        rounds = (done[:1] if is_copied else done) or rows[:1]
        records += [record.having(round=number) for number, record in enumerate(rounds, 1)]
    if repeated:
        widest = max(times[-1] / times[0] for times in repeated)
        notes.notices.append(
            f"{counted(len(repeated), 'variant')} had repeated rows, which became their median. "
            f"A variant's slowest row took up to {widest:.3g} times as long as its fastest. "
            "If they differ in something, give that a column of ours with --map."
        )
    return records


def _require_possible_rate(record: Record, place: str) -> None:
    if record.samples and record.flops and record.peak_flops_per_second:
        rate = (record.flops - (record.masked_flops or 0)) / record.samples[0]
        if rate > MOST_TIMES_THE_PEAK * record.peak_flops_per_second:
            raise InputError(
                f"{place}: a step of {duration(record.samples[0])} would be {si(rate, 'FLOP/s')}, "
                f"{rate / record.peak_flops_per_second:,.0f} times the hardware's peak. Check the "
                "time's unit, which --map can convert to seconds, and --hardware and --chips."
            )


def _arithmetic(dtype: str | None, chip: Chip | None) -> Arithmetic | None:
    if dtype is None:
        return None
    if chip is None or not chip.tflops:
        return Arithmetic(dtype)
    if dtype == "float32" and ("tf32" in chip.tflops or chip.backend == "tpu"):
        # Frameworks differ in whether they multiply float32 at reduced precision.
        return None
    return arithmetic_on(chip, dtype)


def _record(entry: Entry, chip: Chip | None, peaks: UserPeaks) -> Record:
    facts = entry.facts
    variant = Variant.of(entry.family, **{"dtype": None, **entry.axes})
    formulations = [name for name in facts.get("formulations", "").split(";") if name]
    costs = vars(closed_form(variant, Execution.of(formulations)))
    fields: dict[str, Any] = {n: facts.get(n) if v is None else v for n, v in costs.items()}
    fields |= {name: facts.get(name) for name in ("detail", "compile_seconds", "memory_bytes")}
    if fields["tokens"] is None and {"tokens_per_second", "step_seconds"} <= facts.keys():
        fields["tokens"] = round(facts["tokens_per_second"] * facts["step_seconds"])
    fields["inferred"] = facts.get("inferred", False)

    arithmetic = _arithmetic(fields["precision"] or variant["dtype"], chip)
    if "arithmetic" in facts:
        arithmetic = Arithmetic(facts["arithmetic"].lower(), facts.get("emulated", False))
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
        if watts := facts.get("mean_watts"):
            fields["conditions"] = Conditions(mean_watts=watts)
        names = facts.get("warnings", "").lower().replace(",", ";").split(";")
        fields["stated_warnings"] = [name.strip() for name in names if name.strip()]
    record = Record.of(variant, entry.status, **fields)
    if "formulations" not in facts:
        return with_assumed_attention(record)
    return record.having(formulations=formulations)
