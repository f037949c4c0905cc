"""The report's figures, as functions of the table that `paradnn.load` returns.

Each gives a `Chart`, which a notebook shows inline.
"""

from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.figures.heat_maps import heat_map
from paradnn.figures.maps import fit_map, winner_map
from paradnn.figures.rooflines import roofline
from paradnn.figures.speedups import speedup_by_size, speedup_distribution
from paradnn.figures.weights import sensitivity

__all__ = [
    "Chart",
    "NothingToDraw",
    "fit_map",
    "heat_map",
    "roofline",
    "sensitivity",
    "speedup_by_size",
    "speedup_distribution",
    "winner_map",
]
