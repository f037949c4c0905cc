"""Naming a job's family from its telemetry, after Taxonomist (Ates and others, Euro-Par 2018).

Each class has a random forest that tells it from all the others. A job that no forest is sure of,
or that is far from every record, is unknown.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from paradnn.arrays import Flags, Floats, Words
from paradnn.hardware import telemetry
from paradnn.store.records import Record

UNKNOWN = "unknown"
TREES, FOLDS = 100, 5
# A class is named only with this share of its forest's votes.
LEAST_CONFIDENCE = 0.6
# Nine records in ten have a neighbour within some distance. A job that has none within this many
# times that distance is a stranger.
STRANGER_FACTOR = 1.5
# A name is reliable if so many held-out records got it, and this share of them rightly.
FEWEST_NAMED, LEAST_PRECISION = 4, 0.9
# The number of idle threads says more about how a job was started than about its model.
DESCRIPTIONS = {name: words for name, words in telemetry.SERIES.items() if name != "threads"} | {
    "gpu_utilization": "the share of the time that the GPU was busy",
    "gpu_memory_utilization": "the share of the time that the GPU's memory was busy",
    "power_watts": "the GPU's watts",
}
# A worker keeps the memory of earlier variants, so it holds more and faults less than a job of the
# same model that is new. These series can show a stranger, but would mislead about the class.
_MEMORY_SERIES = ("resident_bytes", "faults_per_second")
# Below these, a difference is noise. The other series are counts, for which it is 1.
_LEAST = {"resident_bytes": 1e7, "faults_per_second": 100, "sleeps_per_second": 10}
_LEAST_SHARE = 0.02


def record_features(records: Sequence[Record]) -> pd.DataFrame:
    """The mean of each series that all the records have."""
    means = [
        {name: summary["mean"] for name, summary in record.conditions.series.items()}
        for record in records
        if record.conditions
    ]
    return pd.DataFrame(means, columns=list(DESCRIPTIONS), dtype=float).dropna(axis="columns")


def window_features(readings: Sequence[Mapping[str, float]], per_window: int) -> pd.DataFrame:
    """The same means, for each whole window of a watched job's readings."""
    table = pd.DataFrame(readings[: len(readings) // per_window * per_window], dtype=float)
    return table.groupby(np.arange(len(table)) // per_window).mean()


def logs_of(features: pd.DataFrame) -> Floats:
    least = [
        _LEAST.get(name, _LEAST_SHARE if name.endswith(("cores", "utilization")) else 1)
        for name in features
    ]
    return np.asarray(np.log(features.to_numpy().clip(min=0) + least))


class Recogniser:
    """Of one label, such as the family."""

    def __init__(self, features: pd.DataFrame, labels: Sequence[str]) -> None:
        self.features, self.labels = features, np.array(labels, dtype=object)
        self.class_features = [name for name in features if name not in _MEMORY_SERIES]
        self.forests = {
            name: RandomForestClassifier(TREES, class_weight="balanced", random_state=0).fit(
                logs_of(features[self.class_features]), self.labels == name
            )
            for name in sorted(set(labels))
        }

    def votes(self, features: pd.DataFrame) -> pd.DataFrame:
        """For each row and class, the share of that class's trees that claim it."""
        logs = logs_of(features[self.class_features])
        votes = {name: forest.predict_proba(logs)[:, -1] for name, forest in self.forests.items()}
        return pd.DataFrame(votes, index=features.index)

    def distances(self, features: pd.DataFrame, series: list[str]) -> Floats:
        """From each row to each record, in deviations of the records."""
        known = logs_of(self.features[series])
        scale = np.maximum(known.std(axis=0), 0.05)
        gaps = (logs_of(features[series])[:, None] - known) / scale
        return np.asarray(np.sqrt((gaps**2).mean(axis=2)))

    def is_familiar(self, features: pd.DataFrame) -> Flags:
        series = list(self.features)
        among = self.distances(self.features, series) + np.diag(np.full(len(self.labels), np.inf))
        limit = STRANGER_FACTOR * np.quantile(among.min(axis=1), 0.9)
        return np.asarray(self.distances(features, series).min(axis=1) <= limit)

    def names(self, features: pd.DataFrame) -> Words:
        """Each row's class, or `UNKNOWN`."""
        votes = self.votes(features)
        is_sure = (votes.max(axis="columns") >= LEAST_CONFIDENCE) & self.is_familiar(features)
        return np.where(is_sure, votes.idxmax(axis="columns"), UNKNOWN)

    @cached_property
    def held_out(self) -> Words:
        """What each record is called by forests that have not seen it."""
        found = np.empty(len(self.labels), dtype=object)
        for seen, unseen in KFold(FOLDS, shuffle=True, random_state=0).split(self.features):
            others = Recogniser(self.features.iloc[seen], self.labels[seen])
            found[unseen] = others.names(self.features.iloc[unseen])
        return found

    def is_reliable(self, name: str) -> bool:
        """Whether the held-out records that were called `name` mostly were."""
        truths = self.labels[self.held_out == name]
        return len(truths) >= FEWEST_NAMED and np.mean(truths == name) >= LEAST_PRECISION
