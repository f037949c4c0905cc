"""Regression weights in words."""

import pandas as pd

# A weight is worth a sentence from this size on, if its interval also excludes zero.
NOTABLE_WEIGHT = 0.25
_LARGE = {
    "batch_size": "large batches",
    "nodes": "wide layers",
    "layers": "deep models",
    "blocks": "deep models",
    "filters": "many filters",
    "embedding_size": "wide layers",
    "width": "wide layers",
    "length": "long sequences",
    "image_size": "large images",
}


def notable(weights: pd.DataFrame) -> pd.DataFrame:
    certain = weights["low"] * weights["high"] > 0
    return weights[certain & (weights["weight"].abs() >= NOTABLE_WEIGHT)]


def effects(weights: pd.DataFrame, if_positive: str, if_negative: str) -> str:
    """`Large batches favour A. Wide layers favour B.`"""
    return " ".join(
        f"{_subject(row.axis, row.term)} {if_positive if row.weight > 0 else if_negative}."
        for row in weights.itertuples()
    )


def _subject(axis: str, term: str) -> str:
    if term != axis:
        return f"Variants with {term}"
    return _LARGE[axis].capitalize() if axis in _LARGE else f"Large values of {axis}"
