"""What a watched job is like, among the records of one platform."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.arrays import Floats
from paradnn.recognition.forests import (
    DESCRIPTIONS,
    LEAST_CONFIDENCE,
    UNKNOWN,
    Recogniser,
    logs_of,
    record_features,
    window_features,
)
from paradnn.spec.columns import public_names
from paradnn.store.records import Record

READINGS_PER_WINDOW = 10
# A job also loads and compiles, so only this share of its windows need look like some record.
FAMILIAR_SHARE = 0.3
# An unreliable name is given with the classes that had over this share of the records so called.
RIVAL_SHARE = 0.15
NEAREST, DECIDING = 3, 3


class Naming(NamedTuple):
    """A job's family or mode. `name` is `UNKNOWN` unless one class is sure and reliable."""

    name: str
    confidence: float
    # The classes that it may be, the likeliest first. A job that is like no record has none.
    candidates: list[str]
    # How many held-out records got the likeliest name, and how many of those rightly. They are
    # not counted if no class is sure.
    called: int | None = None
    rightly: int | None = None


class Identification(NamedTuple):
    family: Naming
    mode: str
    readings: list[dict[str, Any]]
    nearest: list[dict[str, Any]]


def identify_job(
    records: Sequence[Record], readings: Sequence[Mapping[str, float]]
) -> Identification:
    """`records` all have telemetry, and `readings` fill at least one window."""
    windows = window_features(readings, READINGS_PER_WINDOW).dropna(axis="columns")
    features = record_features(records)
    features = features[[name for name in features if name in windows]]
    families = Recogniser(features, [record.family for record in records])
    is_familiar = families.is_familiar(windows)
    if is_familiar.mean() < FAMILIAR_SHARE:
        strangest = _readings(_strangest(features, windows), features, windows)
        return Identification(Naming(UNKNOWN, 0.0, []), UNKNOWN, strangest, [])

    windows = windows[is_familiar]
    family, mode = _name(families, windows), UNKNOWN
    if len(set(modes := [str(record.variant["mode"]) for record in records])) > 1:
        mode = _name(Recogniser(features, modes), windows).name
    importance = families.forests[family.candidates[0]].feature_importances_
    deciding = [families.class_features[place] for place in np.argsort(-importance)[:DECIDING]]
    alike = features[families.labels == family.candidates[0]]
    distances = families.distances(windows, families.class_features).mean(axis=0)
    nearest = _nearest(records, distances, family.candidates, mode)
    return Identification(family, mode, _readings(deciding, alike, windows), nearest)


def _name(recogniser: Recogniser, windows: pd.DataFrame) -> Naming:
    votes = recogniser.votes(windows).mean().sort_values(ascending=False)
    best, confidence = str(votes.index[0]), round(float(votes.iloc[0]), 3)
    if confidence < LEAST_CONFIDENCE:
        return Naming(UNKNOWN, confidence, votes.index[votes >= votes.iloc[0] / 2].tolist())
    truths = Counter(recogniser.labels[recogniser.held_out == best])
    if recogniser.is_reliable(best):
        return Naming(best, confidence, [best], truths.total(), truths[best])
    often = (name for name, count in truths.most_common() if count > RIVAL_SHARE * truths.total())
    rivals = list(dict.fromkeys([best, *often]))
    return Naming(UNKNOWN, confidence, rivals, truths.total(), truths[best])


def _strangest(features: pd.DataFrame, windows: pd.DataFrame) -> list[str]:
    known, own = logs_of(features), logs_of(windows[features.columns])
    gaps = np.abs(own.mean(axis=0) - known.mean(axis=0)) / np.maximum(known.std(axis=0), 0.05)
    return list(features.columns[np.argsort(-gaps)[:DECIDING]])


def _readings(names: list[str], known: pd.DataFrame, windows: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "meaning": DESCRIPTIONS[name],
            "value": float(windows[name].mean()),
            "records_low": float(known[name].quantile(0.1)),
            "records_high": float(known[name].quantile(0.9)),
        }
        for name in names
    ]


def _nearest(
    records: Sequence[Record], distances: Floats, families: list[str], mode: str
) -> list[dict[str, Any]]:
    def mismatch(place: int) -> tuple[bool, bool, float]:
        record = records[place]
        return (
            record.family not in families,
            mode not in (UNKNOWN, record.variant["mode"]),
            distances[place],
        )

    found = []
    for place in sorted(range(len(records)), key=mismatch)[:NEAREST]:
        variant = records[place].variant
        axes = {name: value for name, value in variant.workload.items() if value is not None}
        found.append(
            {"variant_id": variant.id, "family": variant.family, "axes": public_names(axes)}
            | {"distance": round(float(distances[place]), 3)}
        )
    return found


def as_sweep(nearest: list[dict[str, Any]]) -> str:
    """JSON writes these names and values as TOML does."""
    grids = []
    for each in nearest:
        grid = "[[grid]]\n"
        for name, value in {"family": each["family"], **each["axes"]}.items():
            grid += f"{json.dumps(name)} = {json.dumps(value, ensure_ascii=False)}\n"
        grids.append(grid)
    return "\n".join(grids)
