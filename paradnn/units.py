"""Durations and sizes, as people write and read them."""

import math
import re

from paradnn.errors import InputError

SECONDS_PER_HOUR = 3600
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+\.?\d*|\.\d+)\s*(ms|sec|s|min|m|h|d)\s*"
_COUNTS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def parse_duration(value: str | float, name: str) -> float:
    """Seconds in `90`, `"45s"` or `"1h30m"`. `name` is the option to blame."""
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{_DURATION_PART})+", text):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text))
    else:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"{name}: {value!r} is not a positive duration. Write 45s, 30m or 1h30m.")
    return seconds


def parse_count(value: float | str, name: str) -> int:
    """The number in `4096`, `"1.5B"`, `"15T"` or `"2e9"`. `name` is the option to blame."""
    text = str(value).strip().lower()
    digits = text.rstrip("".join(_COUNTS)) if text[-1:] in _COUNTS else text
    try:
        count = float(digits) * _COUNTS.get(text[len(digits) :], math.nan)
    except ValueError:
        count = math.nan
    if not 1 <= count < 1e21 or abs(count - round(count)) > 1e-9 * count:
        raise InputError(f"{name}: {value!r} is not a number of tokens. Write 4096, 1B or 15T.")
    return round(count)


def dollars(amount: float) -> str:
    """`$0.0312`, `$1.48`, `$12,300`."""
    rounded = float(f"{amount:.3g}")
    return f"${rounded:,.{max(2 - math.floor(math.log10(rounded or 1)), 0)}f}"


def long_duration(seconds: float) -> str:
    """`40 minutes`, `3.5 hours`, `12 days`."""
    if seconds < _SECONDS["m"]:
        return duration(seconds)
    days = seconds / _SECONDS["d"]
    return f"{days:,.{int(days < 10)}f} days" if days >= 3 else rough_duration(seconds)


def duration(seconds: float) -> str:
    """`0.0021` as `2.1 ms`, `200` as `3m20s`."""
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"


def rough_duration(seconds: float) -> str:
    """For an estimate: `40 seconds`, `12 minutes`, `3.5 hours`."""
    if seconds < 115:
        return f"{max(5 * round(seconds / 5), 5)} seconds"
    if seconds < 2 * 3600:
        minutes = seconds / 60
        return f"{round(minutes * 2) / 2 if minutes < 10 else round(minutes):g} minutes"
    return f"{seconds / 3600:,.{int(seconds < 36_000)}f} hours"


def si(value: float, unit: str = "") -> str:
    """`1.5e12, "FLOP/s"` as `1.5 TFLOP/s`."""
    power = 0
    while abs(value) >= 999.5 and power < len(_PREFIXES) - 1:
        value, power = value / 1000, power + 1
    if 0 < abs(value) < 0.01:
        return (
            f"{value * 1e3:.3g} m{unit}"
            if abs(value) >= 0.9995e-3
            else f"{value * 1e6:.3g} µ{unit}"
        )
    return f"{value:.3g} {_PREFIXES[power]}{unit}".rstrip()


def counted(number: int, noun: str) -> str:
    """`1 variant`, `2,160 variants`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
