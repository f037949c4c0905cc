"""Whether a variant fits: its weights and activations, against what has fitted and what has not."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import expit, ndtr

from paradnn.analysis.axes import axes_of, numbers
from paradnn.costs.closed_forms import state_bytes
from paradnn.costs.step import MASTER_BYTES, OPTIMIZER_SLOTS
from paradnn.number_formats import NUMBER_FORMATS
from paradnn.spec.variant import Variant

FEWEST_SIZES = 5
LEAST_DEVIATION = 0.05
# The grids that the boundary is sought on: bytes per activation, and how sharp it is in log size.
_BYTES_PER_ACTIVATION = np.geomspace(0.05, 200, 40)
_SHARPNESS = (3.0, 8.0, 20.0)


def _parts(table: pd.DataFrame) -> Any:
    """On one device: the bytes of the weights and their state, and the activations kept."""
    training = (table["mode"] == "train").to_numpy()
    slots = numbers(table["optimizer"].map(OPTIMIZER_SLOTS))
    sizes = {name: row.bits / 8 for name, row in NUMBER_FORMATS.items()}
    served = np.nan_to_num(numbers(table["dtype"].map(sizes)), nan=MASTER_BYTES)
    served = np.where(table["quantization"] == "none", served, 1)
    state = numbers(table["params"]) * np.where(training, MASTER_BYTES * (1 + slots), served)
    depth = np.maximum(numbers(table["products"]), 1)
    # Inference keeps a layer's activations only until the next. Recomputation keeps those at √n
    # places, and those of the √n matmuls that it is redoing.
    kept = np.select([~training, table["remat"].isin([True])], [3 / depth, 2 / np.sqrt(depth)], 1)
    activations = np.nan_to_num(numbers(table["activations"]) * np.minimum(kept, 1))
    devices = np.nan_to_num(numbers(table["devices"]), nan=1)
    shards = np.where(table["parallelism"] == "data", 1, devices)
    state = state / shards
    # These hold a cache, or tables without optimizer state, which their parameters do not show.
    names = axes_of(table)
    for place in np.flatnonzero(table["family"].isin(["llm", "dlrm"])):
        row = table.iloc[place]
        axes = row[[name for name in names if pd.notna(row[name])]].to_dict()
        state[place] = state_bytes(Variant.of(row["family"], **axes)) or state[place]
    return np.column_stack([state, activations / devices])


def fit_probability(measured: pd.DataFrame, variants: pd.DataFrame) -> Any:
    """For each of `variants`, from the records of one platform, dtype and device count.

    NaN where they say nothing. A variant that was tried has its own outcome.
    """
    tried = measured[~measured["inferred"]].drop_duplicates("variant_id").set_index("variant_id")
    known = numbers(variants["variant_id"].map(tried["status"].map({"ok": 1.0, "oom": 0.0})))
    return np.where(np.isnan(known), _estimate(measured, variants), known)


def _estimate(measured: pd.DataFrame, variants: pd.DataFrame) -> Any:
    measured = measured[measured["params"].notna()]
    status = measured["status"]
    failed = (status == "oom").to_numpy()
    fitted = (status == "ok").to_numpy()
    known, wanted = _parts(measured), _parts(variants)
    needs, capacity = (
        numbers(measured["memory_bytes"]),
        numbers(measured["device_memory_bytes"].dropna()),
    )
    sized = needs > 0
    if sized.sum() >= FEWEST_SIZES and len(capacity):
        return _by_compiler(known[sized], needs[sized], capacity.max(), wanted)
    if failed.any() and fitted.any():
        return _by_boundary(known[failed | fitted], fitted[failed | fitted], wanted)
    covered = np.zeros(len(wanted), dtype=bool)
    for state, activations in known[fitted]:
        covered |= (wanted[:, 0] <= state) & (wanted[:, 1] <= activations)
    return np.where(covered, 1.0, np.nan)


def _by_compiler(known: Any, needs: Any, capacity: float, wanted: Any) -> Any:
    """Where records hold the compiler's own account of their memory, that is what is learnt."""
    weights = nnls(known / needs[:, None], np.ones(len(needs)))[0]
    errors = np.log(np.maximum(known @ weights, 1) / needs)
    deviation = max(float(np.sqrt(np.mean(errors**2))), LEAST_DEVIATION)
    return ndtr(np.log(capacity / np.maximum(wanted @ weights, 1)) / deviation)


def _by_boundary(known: Any, fitted: Any, wanted: Any) -> Any:
    """A logistic boundary in log size, averaged over all boundaries by how well they explain."""
    sign = np.where(fitted, 1, -1)
    candidates = []
    for ratio in _BYTES_PER_ACTIVATION:
        sizes = np.log(known @ (1, ratio))
        limits = np.linspace(sizes[~fitted].min() - 1, sizes[fitted].max() + 1, 80)
        for sharpness in _SHARPNESS:
            evidence = -np.logaddexp(0, -sharpness * sign * (limits[:, None] - sizes)).sum(axis=1)
            candidates += [
                (e, ratio, sharpness, limit) for e, limit in zip(evidence, limits, strict=True)
            ]
    best = sorted(candidates, reverse=True)[:200]
    weights = np.exp([candidate[0] - best[0][0] for candidate in best])
    chances = [
        expit(sharpness * (limit - np.log(wanted @ (1, ratio))))
        for _, ratio, sharpness, limit in best
    ]
    return np.average(chances, axis=0, weights=weights)
