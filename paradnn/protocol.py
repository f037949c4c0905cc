"""What the parent and its worker say to each other.

The parent sends `(task name, arguments)`. The worker answers with any number of `Progress`
messages, then with the task's result or a `Failure`.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from paradnn.spec.variant import Variant
from paradnn.stats import SAMPLING_SECONDS
from paradnn.store.records import Device, Status

DETAIL_LENGTH = 500
# How the detail ends when the parent had to kill its worker.
HOST_SHORTAGE = "as the host's memory ran low"

_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|CUDA_ERROR_OUT_OF_MEMORY|out of memory|bad_alloc|MemoryError"
    r"|_ALLOC_FAILED|autotun.*memory",
    re.IGNORECASE | re.DOTALL,
)
_FOLDERS = re.compile(r"(?<![\w/:)\]])~?/(?:[^\s/'\",]+/)+|(?<=:)/(?:[^\s/'\",]+/)+")
_HOME = re.compile(r"(?<!\w)/(?:home|Users)/[^\s/'\",]+")


@dataclass(frozen=True)
class Hello:
    """A worker's first message: what it found."""

    device: Device
    software: dict[str, str]
    settings: dict[str, str]
    host: dict[str, str | int]
    # The 16-bit types that the processor has instructions for.
    cpu_units: list[str]
    full_float32: bool


@dataclass(frozen=True)
class Job:
    """One variant to measure."""

    variant: Variant
    seconds: float = math.inf
    # Refuse the variant, before allocating, if it needs more. None allocates whatever it needs.
    memory_bytes: int | None = None
    # No step runs faster than this, so a hopeless variant need not be started.
    best_flops_per_second: float = math.inf
    best_bytes_per_second: float = math.inf
    formulations: bool = True
    # The most steps in a loop on the device.
    steps_per_call: int = 1
    sampling_seconds: float = SAMPLING_SECONDS


@dataclass(frozen=True)
class Progress:
    """The stage that a task has reached, and the record's fields known so far."""

    stage: str
    fields: dict[str, Any] = field(default_factory=dict)


class Failure(Exception):
    """A task that gave no result. `clean` means that the worker is none the worse for it."""

    def __init__(self, status: Status, detail: str, clean: bool = False) -> None:
        super().__init__(status, detail, clean)
        self.status, self.detail, self.clean = status, detail, clean

    def __str__(self) -> str:
        return self.detail


def is_out_of_memory(message: str) -> bool:
    """JAX has no exception type for it: even a `ValueError` may be one."""
    return bool(_OUT_OF_MEMORY.search(message))


def without_folders(text: str) -> str:
    """`text` with each path cut down to its last part, since folders carry user names."""
    return _FOLDERS.sub(".../", _HOME.sub("~", text))


def brief(message: str) -> str:
    """An error's message, made fit to store."""
    text = " ".join(without_folders(message).split())
    return text if len(text) <= DETAIL_LENGTH else text[: DETAIL_LENGTH - 3] + "..."
