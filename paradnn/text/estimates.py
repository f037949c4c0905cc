"""The notes of `predict` and `recommend`."""

import math
from collections.abc import Iterable, Iterator, Mapping

from paradnn.estimation.notes import (
    BreaksLimit,
    CorrectedBy,
    Estimated,
    Invalid,
    Learned,
    Limits,
    Method,
    Note,
    NothingFits,
    NoUnits,
    OtherSetup,
    RecordsInstead,
    Replaced,
    TunedStack,
)
from paradnn.estimation.records.conformal import FEWEST_RECORDS
from paradnn.spec.axes import COMMON_AXES, Value
from paradnn.spec.llm_axes import AXES
from paradnn.units import counted, duration, si

DISCLAIMER = (
    "Estimates are not measurements. These are for paradnn's own step, but rest mostly on timings "
    "made with other software."
)
_SERVING = (
    "These are estimates for a tuned server, such as vLLM, and not measurements. They assume a "
    "steady load and simulate no queue. With queueing, the first token often takes four times "
    "as long."
)
_TRAINING = (
    "These are estimates for a tuned training stack, and not measurements. They rest on MaxText "
    "for TPUs, and for GPUs on PyTorch as of 2023, which newer stacks may beat. They leave out "
    "starting, checkpoints and failures."
)
_PARTS = {"optimizer": "gradients and optimizer state"}


def note_sentences(notes: Iterable[Note]) -> list[str]:
    return list(dict.fromkeys(sentence for note in notes for sentence in _sentences(note)))


def _sentences(note: Note) -> Iterator[str]:
    match note:
        case Learned():
            yield f"{note.platform}, {note.family}: {_how_learned(note)}"
        case OtherSetup(platform, axis, asked, used):
            instead = used or "its own"
            yield f"{platform} has no records with {axis}={asked}: predicting for {instead}."
        case Invalid(platform, count, reason):
            which = "The reason" if count == 1 else "The first one's reason"
            yield (
                f"{platform}: {counted(count, 'variant')} would be invalid there. "
                f"{which}: {reason}."
            )
        case NoUnits(chip, name, None):
            yield f"{chip}: its {name} rate is unknown, so that has no estimate."
        case NoUnits(chip, name, emulated_in):
            yield f"{chip} has no units for {name}, and emulates it in {emulated_in}."
        case RecordsInstead(chip, platform):
            yield f"{chip}: the records of {platform} take the estimate's place."
        case CorrectedBy(chip, platform):
            yield f"{chip}: the records of {platform} correct its plans."
        case Estimated(link_bound, has_host_feed):
            yield DISCLAIMER
            if link_bound:
                yield (
                    f"On {', '.join(link_bound)}, some steps spend most of their time sending "
                    "data between the devices."
                )
            if has_host_feed:
                yield 'Estimates leave out the time that feed = "host" takes to send each batch.'
        case TunedStack(is_serving):
            yield _SERVING if is_serving else _TRAINING
        case Limits(first, per_token):
            limits = {"to the first token": first, "per token": per_token}
            if said := [f"{duration(t)} {name}" for name, t in limits.items() if t < math.inf]:
                yield f"A plan may take at most {' and '.join(said)}."
        case Replaced(axes):
            yield f"A plan sets its own {' and '.join(axes)}, so what you gave for that is ignored."
        case NothingFits():
            yield from _nothing_fits(note)
        case BreaksLimit(platform, first, per_token):
            yield (
                f"No plan keeps the limits. The nearest is on {platform}, with {duration(first)} "
                f"to the first token and {duration(per_token)} per token."
            )


def _nothing_fits(note: NothingFits) -> Iterator[str]:
    parts = (f"{si(size, 'B')} of {_PARTS.get(n, n)}" for n, size in note.parts.items() if size)
    defaults = {name: axis.default for name, axis in (AXES | COMMON_AXES).items()}
    stated = {name: value for name, value in note.axes.items() if value != defaults[name]}
    yield (
        f"Nothing fits. The nearest plan is on {note.platform}, with {_settings(stated)}. It needs "
        f"{si(sum(note.parts.values()), 'B')} on a device that offers {si(note.capacity, 'B')}: "
        f"{', '.join(parts)}."
    )
    openings = "The smallest change that would fit is", "Without more devices, it would take"
    for opening, remedy in zip(openings, note.remedies, strict=False):
        yield f"{opening} {_settings(remedy.changes)}, which needs {si(remedy.memory_bytes, 'B')}."
    if not note.remedies:
        yield "No change to its layout, batch or precision would fit. Try a chip with more memory."


def _settings(axes: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={str(value).lower()}" for name, value in axes.items())


def _how_learned(note: Learned) -> str:
    records = counted(note.records, "record")
    match note.method:
        case Method.OWN_RECORDS:
            text = f"cross-validated median error {note.error:.1%}, from {records}."
            if note.extrapolated:
                total = counted(note.asked, "variant")
                text += f" {note.extrapolated:,} of {total} lie outside what was measured."
            return text
        case Method.ALL_FAMILIES:
            return (
                f"the estimate, corrected by {records}, {note.of_this_family} of this family. "
                f"The median error on those records' models is {note.error:.0%} when they are "
                "held out, and may be far larger on another family."
            )
        case Method.SHIFTED_ESTIMATE:
            return f"the estimate for its chip, shifted by only {records}."
    return (
        f"declined, with {counted(note.records, 'measurement')} of this dtype and device count. "
        f"It takes {FEWEST_RECORDS} of any families. Measure them with `paradnn run core`, or "
        "estimate a chip of the catalogue with --on."
    )
