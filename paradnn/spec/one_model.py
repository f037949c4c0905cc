"""`--model` and `--axis`: a sweep of one model, without a file."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.spec.columns import public_names
from paradnn.spec.families import FAMILIES
from paradnn.spec.grid_values import as_python
from paradnn.spec.model_config import HUB_ID, fits_llm
from paradnn.spec.open_models import OPEN_MODELS
from paradnn.spec.plugin import HUGGINGFACE, KERAS_APPLICATIONS, Describe, installed_families
from paradnn.spec.sweep import NOTHING_ASSUMED, Assumed, Sweep, read_grid
from paradnn.spec.variant import Variant
from paradnn.textfile import encodable

# Without a batch size, a run climbs these for as long as the rate rises.
BATCH_SIZES = [1, 4, 16, 64, 256, 1024]
LLM_LENGTH = 512
# In recorded flags, it stands for what cannot be typed.
PLACEHOLDER = "..."


def axis_values(text: str) -> list[Any]:
    """The values of `--axis NAME=64,128`. What is no number or truth value is text."""

    def value(word: str) -> Any:
        try:
            parsed = json.loads(word)
        except (ValueError, RecursionError):
            return word
        return parsed if isinstance(parsed, bool | int | float | str) else word

    return [value(word.strip()) for word in text.split(",")]


def read_model(
    model: Any, axes: Mapping[str, Any], describe: Describe, known: Assumed = NOTHING_ASSUMED
) -> Sweep:
    """`model` is whatever a grid's `family` or `config` can be.

    `known` are assumed too, but need no notice.
    """
    if "family" in axes:
        raise InputError("--axis: the family is no axis. Name it with --model.")
    table = _named(model)
    assumed: dict[str, Any] = {"length": LLM_LENGTH} if table["family"] == "llm" else {}
    if not {*axes, *known} & {"batch_size", "paradnn.batch_size"}:
        assumed["batch_size"] = BATCH_SIZES
    name = _short_name(model)
    try:
        sweep = read_grid(
            name, table | dict(axes), f"--model {name}", describe, assumed | dict(known)
        )
    except InputError as error:
        message = re.sub(r"Give each a value.*", "Give each as --axis NAME=VALUE.", str(error))
        raise InputError(message) from None
    first, notices = sweep.grids[0], list(sweep.notices)
    defaults = [
        f"{axis}={first.values[axis][0]}"
        for axis in ("mode", "length")
        if axis in first.values and axis not in {*axes, *known}
    ]
    if "batch_size" in assumed:
        defaults.append(f"batch sizes from 1 to {BATCH_SIZES[-1]}")
        sweep = replace(sweep, grids=tuple(replace(grid, ladder=name) for grid in sweep.grids))
    if defaults:
        notices.append(f"Assuming {', '.join(defaults)}. Set others with --axis NAME=VALUE.")
    return replace(sweep, notices=tuple(notices), model_flags=_flags(model, axes))


def _flags(model: Any, axes: Mapping[str, Any]) -> tuple[str, ...]:
    """A class of a notebook, or a range, cannot be typed, and gets a placeholder."""
    flags = ["--model", str(model) if isinstance(model, str | os.PathLike) else PLACEHOLDER]
    for axis, given in axes.items():
        flags += ["--axis", f"{axis}={_typed(as_python(given))}"]
    return tuple(map(encodable, flags))


def _typed(given: Any) -> str:
    """The inverse of `axis_values`."""
    if isinstance(given, Mapping | range):
        return PLACEHOLDER
    if isinstance(given, list):
        return ",".join(map(_typed, given))
    return json.dumps(given) if isinstance(given, bool) else str(given)


def axis_flag(variant: Variant, axis: str) -> str:
    """What follows `--axis` to give an axis the value that it has in `variant`."""
    names = dict(zip(variant.axes, public_names(variant.axes), strict=True))
    return f"{names[axis]}={_typed(variant[axis])}"


def _named(model: Any) -> dict[str, Any]:
    """The lines of a grid that name it."""
    if not isinstance(model, str | os.PathLike):
        return {"family": model}
    text = str(model).strip()
    families = [*FAMILIES, HUGGINGFACE, *map(str.lower, installed_families())]
    if text.lower() in families:
        return {"family": text}
    if text.lower().endswith(".py"):
        raise InputError(f"--model: {text} names no class or function. Write it as {text}:Net.")
    if not os.path.exists(text):
        if ":" in text or text.startswith(f"{KERAS_APPLICATIONS}."):
            return {"family": text}
        is_config = text.lower() in OPEN_MODELS or HUB_ID.fullmatch(text) or "/" in text
        if not (is_config or text.lower().endswith(".json")):
            raise InputError(
                f"--model: unknown model {text!r}. {suggest(text, [*families, *OPEN_MODELS])} "
                "Or give a hub id such as OWNER/MODEL, a config.json, or your own as net.py:Net."
            )
    try:
        return {"family": "llm" if fits_llm(text, Path()) else HUGGINGFACE, "config": text}
    except InputError as error:
        raise InputError(f"--model: {error}") from None


def _short_name(model: Any) -> str:
    """For the run's folder."""
    text = str(getattr(model, "__name__", "") or model).strip()
    path = Path(text.rpartition(":")[2])
    if path.suffix.lower() == ".json":
        path = path.resolve().parent if path.stem == "config" else path.with_suffix("")
    return re.sub(r"[^\w.-]+", "-", path.name).strip(".-") or "model"
