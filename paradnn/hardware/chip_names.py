"""Which chip of the catalogue a name means, as people type it."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

from paradnn.errors import InputError, suggest
from paradnn.hardware.catalogue import Chip, catalogue

_MEMORY = re.compile(r"(?<![a-z0-9])(\d+) ?gi?b\b")


def rated_chips() -> list[Chip]:
    return [chip for chip in catalogue() if chip.tflops]


def chips_called(name: str) -> list[Chip]:
    """Every chip that the name could mean."""
    words = _words(name)
    matches = [chip for chip in catalogue() if _is_full_name(chip, words)]
    matches = matches or [chip for chip in rated_chips() if _has_words(chip, words)]
    usual = [c for c in matches if c.short_name and c.short_name.lower() in "".join(words)]
    return [_with_memory_named(chip, name) for chip in usual or matches]


def chip_called(name: str | None) -> Chip | None:
    """The chip, if the name means just one."""
    matches = chips_called(name or "")
    return matches[0] if len(matches) == 1 else None


def find_chip(name: str, flag: str) -> Chip:
    """The one chip that a user has named."""
    matches = chips_called(name)
    if not matches:
        known = [chip.name for chip in rated_chips()]
        raise InputError(f"{flag}: unknown chip {name!r}. {suggest(name, known)}")
    if len(matches) > 1:
        listed = ", ".join(chip.name for chip in matches)
        raise InputError(f"{flag}: {name!r} could be any of {listed}. Name one of them.")
    return matches[0]


def find_chips(names: Iterable[str]) -> list[Chip]:
    """Each name of `--on` is one chip, or `all`."""
    found: dict[str, Chip] = {}
    for name in names:
        chips = rated_chips() if _words(name) == ["all"] else [find_chip(name, "--on")]
        found |= {chip.name: chip for chip in chips}
    return list(found.values())


def _words(name: str) -> list[str]:
    """The socket's generation is left out, since no chip comes in two."""
    plain = _MEMORY.sub(r"\1gb", re.sub(r"sxm\d\b", "sxm", name.lower()))
    return re.findall(r"[a-z0-9]+", plain)


def _is_full_name(chip: Chip, words: list[str]) -> bool:
    return words in map(_words, (chip.name, *chip.kinds))


def _has_words(chip: Chip, words: list[str]) -> bool:
    """Spaces may be left out, as in rtx4090, and the maker and the memory may be added."""
    always = {chip.name.split()[0].lower(), f"{chip.memory_gb:g}gb"}
    for full_name in (chip.name, *chip.kinds):
        own = _words(full_name)
        joined = {"".join(own[a:b]) for a, b in itertools.combinations(range(len(own) + 1), 2)}
        if joined.intersection(words) and set(words) <= joined | always:
            return True
    return False


def _with_memory_named(chip: Chip, name: str) -> Chip:
    """One entry stands for boards that differ only in their memory, as the V100's do."""
    named = _MEMORY.search(name.lower())
    if named is None or int(named[1]) <= chip.memory_gb:
        return chip
    return replace(chip, name=f"{chip.name} {named[1]}GB", memory_gb=int(named[1]))
