"""A speedup and its verdict in words. The faster side is named first, whichever is the baseline."""

from paradnn.comparison.verdict import FEWEST_SHARED, Speedup, Verdict
from paradnn.text.wording import against, times
from paradnn.units import counted

# Sides that tie although they are this far apart are not alike. The evidence is just too weak.
NOTABLE_RATIO = 1.25


def work_of(speedup: Speedup) -> str:
    """`17 shared variants`"""
    return counted(speedup.count, f"shared {speedup.basis.singular}")


def setups_of(speedup: Speedup) -> str:
    """The precisions behind a ratio, and the chip counts if they differ."""
    dtypes, (there, here) = against(*speedup.dtypes[::-1]), speedup.chips
    if here and there and here != there:
        return f"{dtypes}, {here} {'chip' if here == '1' else 'chips'} against {there}"
    return dtypes


def why_inconclusive(speedup: Speedup) -> str:
    if speedup.count < FEWEST_SHARED:
        return f"A verdict takes at least {FEWEST_SHARED} shared {speedup.basis}."
    return "Most were timed on a shared device, or timed the host in the device's place."


def lead_sentence(speedup: Speedup) -> str:
    speedup = speedup.faster_first()
    both = f"{speedup.other} and {speedup.baseline}"
    lead = f"{times(speedup.ratio)} as fast as {speedup.baseline}"
    if not speedup.is_conclusive:
        return f"The comparison of {both} is inconclusive."
    if speedup.verdict != Verdict.TIE:
        return f"{speedup.other} is {lead}."
    if speedup.ratio < NOTABLE_RATIO:
        return f"{both} tie."
    return f"{speedup.other} averaged {lead}, but that lead is not sure."


def evidence_sentence(speedup: Speedup) -> str:
    """What follows its `lead_sentence`."""
    speedup, work = speedup.faster_first(), work_of(speedup)
    ahead = f"{speedup.other} was {times(speedup.ratio)} as fast on {work}"
    if speedup.interval is None:
        return f"{ahead}. {why_inconclusive(speedup)}"
    interval = "95% interval is {} to {}".format(*map(times, speedup.interval))
    if speedup.verdict != Verdict.TIE:
        return f"That is the geometric mean over {work}, and its {interval}."
    reason = f"its {interval}" if speedup.interval[0] <= 1 else "that is within the noise"
    if speedup.ratio < NOTABLE_RATIO:
        return f"{ahead}, but {reason}."
    return f"It counts as a tie on {work}, since {reason}."


def setup_sentence(speedup: Speedup) -> str:
    speedup = speedup.faster_first()
    is_unequal = all(speedup.chips) and len(set(speedup.chips)) > 1
    there, here = (
        f"in {dtype}" + (f" on {chips} {'chip' if chips == '1' else 'chips'}" if is_unequal else "")
        for dtype, chips in zip(speedup.dtypes, speedup.chips, strict=True)
    )
    if here == there:
        return "" if here == "in unknown" else f"Both ran {here}."
    text = f"{speedup.other} ran {here}, and {speedup.baseline} {there}."
    return text.replace(" in unknown", " in an unknown precision")


def speedup_sentence(speedup: Speedup) -> str:
    parts = lead_sentence(speedup), evidence_sentence(speedup), setup_sentence(speedup)
    return " ".join(filter(None, parts))
