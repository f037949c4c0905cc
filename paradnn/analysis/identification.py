"""What a watched job is like, among the records of one platform."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis import recognition
from paradnn.analysis.recognition import DESCRIPTIONS, LEAST_CONFIDENCE, UNKNOWN, Recogniser
from paradnn.spec.columns import public_names
from paradnn.store.records import Record

READINGS_PER_WINDOW = 10
# A job also loads and compiles, so only this share of its windows need look like some record.
FAMILIAR_SHARE = 0.3
# An unreliable name is given with the classes that had over this share of the records so called.
RIVAL_SHARE = 0.15
NEAREST, DECIDING = 3, 3


def identify_job(
    records: Sequence[Record], readings: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    """`records` all have telemetry, and `readings` fill at least one window."""
    windows = recognition.window_features(readings, READINGS_PER_WINDOW).dropna(axis="columns")
    features = recognition.record_features(records)
    features = features[[name for name in features if name in windows]]
    families = Recogniser(features, [record.family for record in records])
    answer: dict[str, Any] = {"family": UNKNOWN, "mode": UNKNOWN, "confidence": 0.0}
    answer |= {"candidates": [], "readings": [], "nearest": []}
    is_familiar = families.is_familiar(windows)
    if is_familiar.mean() < FAMILIAR_SHARE:
        strangest = _strangest(features, windows)
        detail = "Its telemetry is unlike that of any measured variant."
        return answer | {"readings": _readings(strangest, features, windows), "detail": detail}

    windows = windows[is_familiar]
    family, confidence, candidates, detail = _answer(families, windows)
    answer |= {"family": family, "confidence": confidence, "candidates": candidates}
    if len(set(modes := [str(record.variant["mode"]) for record in records])) > 1:
        answer["mode"] = _answer(Recogniser(features, modes), windows)[0]
    importance = families.forests[candidates[0]].feature_importances_
    deciding = [families.class_features[place] for place in np.argsort(-importance)[:DECIDING]]
    alike = features[families.labels == candidates[0]]
    distances = families.distances(windows, families.class_features).mean(axis=0)
    return answer | {
        "readings": _readings(deciding, alike, windows),
        "nearest": _nearest(records, distances, candidates, answer["mode"]),
        "detail": detail,
    }


def _answer(recogniser: Recogniser, windows: pd.DataFrame) -> tuple[str, float, list[str], str]:
    """The class or `UNKNOWN`, the confidence, the classes that it may be, and why."""
    votes = recogniser.votes(windows).mean().sort_values(ascending=False)
    best, confidence = str(votes.index[0]), round(float(votes.iloc[0]), 3)
    if confidence < LEAST_CONFIDENCE:
        rivals = votes.index[votes >= votes.iloc[0] / 2].tolist()
        return (
            UNKNOWN,
            confidence,
            rivals,
            f"No class is sure of it. It is most like {' or '.join(rivals)}.",
        )
    truths = Counter(recogniser.labels[recogniser.held_out == best])
    record = f"Of {truths.total()} held-out records that were called {best}, {truths[best]} were."
    if recogniser.is_reliable(best):
        return best, confidence, [best], record
    often = (name for name, count in truths.most_common() if count > RIVAL_SHARE * truths.total())
    rivals = list(dict.fromkeys([best, *often]))
    doubt = f"It is most like {' or '.join(rivals)}, but this telemetry cannot show that."
    return UNKNOWN, confidence, rivals, f"{doubt} {record}"


def _strangest(features: pd.DataFrame, windows: pd.DataFrame) -> list[str]:
    known, own = recognition.logs_of(features), recognition.logs_of(windows[features.columns])
    gaps = np.abs(own.mean(axis=0) - known.mean(axis=0)) / np.maximum(known.std(axis=0), 0.05)
    return list(features.columns[np.argsort(-gaps)[:DECIDING]])


def _readings(names: list[str], known: pd.DataFrame, windows: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"name": name, "meaning": DESCRIPTIONS[name], "value": float(windows[name].mean())}
        | {
            "records_low": float(known[name].quantile(0.1)),
            "records_high": float(known[name].quantile(0.9)),
        }
        for name in names
    ]


def _nearest(
    records: Sequence[Record], distances: Any, families: list[str], mode: str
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
