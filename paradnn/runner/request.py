"""A run's checked arguments."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from paradnn.errors import InputError
from paradnn.hardware.catalogue import UserPeaks
from paradnn.runner.budget import Budget
from paradnn.spec.variant import Variant
from paradnn.stats import SAMPLING_SECONDS
from paradnn.store.source import RunSource
from paradnn.textfile import encodable
from paradnn.workers.multihost import Pod

LOOPS = ("auto", "host", "device")


@dataclass(frozen=True)
class Shard:
    """The `number`th of `count` parts, from 1."""

    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(
                f"--shard: cannot use {text!r}. Write I/N with I from 1 to N, as in 2/4."
            )
        return cls(int(found[1]), int(found[2]))

    def of(self, variants: list[Variant]) -> list[Variant]:
        """Each family's variants are dealt out in turn, so every shard is a fair sample too."""
        sizes = Counter(variant.family for variant in variants)
        # A family's deal starts where the last one's ends, which evens out the shards' sizes.
        turn = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
        mine = []
        for variant in variants:
            if turn[variant.family] % self.count == self.number - 1:
                mine.append(variant)
            turn[variant.family] += 1
        return mine


@dataclass(frozen=True)
class Request:
    sweep: str
    variants: list[Variant]
    folder: Path
    name: str | None
    device: str
    budget: Budget
    retry: frozenset[str]
    # Whether each model's batch sizes are climbed, and not all measured.
    has_ladders: bool = False
    # Whether it is a study, which each machine takes the part of that it has the devices for.
    is_study: bool = False
    model_flags: tuple[str, ...] = ()
    allow_mixed: bool = False
    new_platform: bool = False
    user_peaks: UserPeaks = field(default_factory=UserPeaks)
    adaptive: bool = False
    target_error: float | None = None
    rounds: int = 1
    sampling_seconds: float = SAMPLING_SECONDS
    formulations: bool = True
    loop: str = "auto"
    compile_jobs: int | None = None
    overlap: bool = False
    autotune_cache: bool = True
    in_process: bool | None = None
    mirror: Path | None = None
    resume_from: Sequence[RunSource] = ()
    shard: Shard | None = None
    cluster: str | None = None
    pod: Pod | None = None

    @property
    def folder_name(self) -> str:
        return encodable(self.folder.resolve().name)

    @property
    def places(self) -> str:
        """Where earlier results come from, in words."""
        others = [*filter(None, [self.mirror]), *(source.path for source in self.resume_from)]
        return f"{self.folder} (with {', '.join(map(str, others))})" if others else str(self.folder)

    @property
    def how_to_start_afresh(self) -> str:
        flags = "a new --out and a new --mirror" if self.mirror else "a new --out"
        flags += ", without --resume-from" if self.resume_from else ""
        if self.mirror or self.resume_from:
            return f"{flags}, since earlier results are restored (in the notebook, a new RUN_NAME)"
        return flags

    @property
    def nothing_left(self) -> str:
        return (
            f"Nothing is left to measure: {self.places} holds it all. "
            f"To measure it again, use {self.how_to_start_afresh}."
        )

    @property
    def most_devices(self) -> int | None:
        """The most devices that a variant uses. None is all of them."""
        counts = {variant["devices"] for variant in self.variants}
        return None if "all" in counts else max(counts, default=1)

    @property
    def settings(self) -> dict[str, str]:
        """The options that affect speed, where they are off their defaults."""
        settings = {} if self.formulations else {"formulations": "off"}
        settings |= {} if self.loop == "auto" else {"loop": self.loop}
        return settings | ({"overlap": "on"} if self.overlap else {})
