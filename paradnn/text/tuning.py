"""What tuning chose, in words."""

from paradnn.store.records import Choice
from paradnn.text.wording import times


def describe_choice(choice: Choice) -> str | None:
    """None where the default stands and no candidate was rejected."""
    notes = [f"{name} was rejected, since {why}" for name, why in choice.rejected.items()]
    if (speedup := choice.speedups.get(choice.winner, 1)) > 1:
        notes.insert(0, f"{choice.winner} is {times(speedup)} as fast as the default")
    mode = "training" if choice.training else "inference"
    return f"{choice.kind}, {mode} in {choice.dtype}: {', and '.join(notes)}" if notes else None
