"""The result files of the original ParaDnn: an object of parallel lists."""

import json
import math
import re
from typing import Any

from paradnn.errors import InputError
from paradnn.spec.axes import SIZE, Value
from paradnn.store.importing.entry import Entry, Notes, parse_axis
from paradnn.store.records import Status
from paradnn.textfile import encodable

# For each family, the words of its labels and the axes that they stand for.
_LABELS = {
    "fc": {
        "layer": "layers",
        "node": "nodes",
        "input": "input_size",
        "output": "output_size",
        "bs": "batch_size",
    },
    "cnn": {
        "block": "blocks",
        "filtersz": "filters",
        "input": "image_size",
        "output": "output_size",
        "batchsize": "batch_size",
    },
    "rnn": {
        "layer": "layers",
        "maxlength": "length",
        "vocabsize": "vocab_size",
        "embeddingsize": "embedding_size",
        "batchsize": "batch_size",
    },
}
_MISSING_AXIS = {"cnn": "block", "rnn": "cell"}


def read_original(text: str, name: str, notes: Notes) -> list[Entry]:
    """Only the labels and `step_per_sec` are trusted: the file's FLOPs may cover one core."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: broken JSON: {error}. Fix it, or copy the file again.") from None
    if not isinstance(document, dict) or "labels" not in document:
        raise InputError(
            f"{name}: not an original ParaDnn file, which is an object with the lists labels and "
            "step_per_sec. For other results, import a CSV table."
        )
    entries = []
    for place, label, rate in _paired(document, "labels", "step_per_sec", name):
        with notes.row():
            if type(rate) not in (int, float) or not 0 < rate < math.inf:
                raise InputError(
                    f"{place}: step_per_sec is {rate!r}. It must be a positive number."
                )
            entries.append(Entry(place, *_variant(label, place), "ok", {"step_seconds": 1 / rate}))
    for place, label, state in _paired(document, "err_jobs", "states", name):
        status: Status = "oom" if str(state).strip().upper() == "OOM" else "error"
        with notes.row():
            facts = {"detail": encodable(f"the file says: {state}")}
            entries.append(Entry(place, *_variant(label, place), status, facts))
    return entries


def _paired(
    document: dict[str, Any], first: str, second: str, name: str
) -> list[tuple[str, Any, Any]]:
    labels, values = document.get(first, []), document.get(second, [])
    if not isinstance(labels, list) or not isinstance(values, list) or len(labels) != len(values):
        raise InputError(f"{name}: {first} and {second} must be lists of one length. Fix the file.")
    pairs = enumerate(zip(labels, values, strict=True), 1)
    return [(f"{name}, entry {number} of {first}", *pair) for number, pair in pairs]


def _variant(label: object, place: str) -> tuple[str, dict[str, Value | None]]:
    parts = [
        re.fullmatch(r"([a-z]+)_([0-9]{1,18})", p) for p in str(label).strip().lower().split("-")
    ]
    sizes = {part[1]: int(part[2]) for part in parts if part}
    for family, words in _LABELS.items():
        if len(sizes) == len(parts) and sizes.keys() == words.keys():
            axes: dict[str, Value | None] = (
                {_MISSING_AXIS[family]: None} if family in _MISSING_AXIS else {}
            )
            return family, axes | {
                axis: parse_axis(SIZE, sizes[word], f"{place}, {word}")
                for word, axis in words.items()
            }
    forms = " or ".join("-".join(f"{word}_N" for word in words) for words in _LABELS.values())
    raise InputError(f"{place}: cannot read the label {label!r}. Write it as {forms}.")
