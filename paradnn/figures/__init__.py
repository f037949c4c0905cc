"""The report's figures, as functions of the table that `paradnn.load` returns.

Each gives a `Chart`, which a notebook shows inline.
"""

from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.figures.energy_plot import energy
from paradnn.figures.heat_maps import heat_map
from paradnn.figures.maps import fit_map, winner_map
from paradnn.figures.operations import probes, profile
from paradnn.figures.rooflines import roofline
from paradnn.figures.scaling_plots import pipeline_efficiency, scaling
from paradnn.figures.serving_plot import serving
from paradnn.figures.speedups import speedup_by_size, speedup_distribution
from paradnn.figures.weights import sensitivity

__all__ = [
    "Chart",
    "NothingToDraw",
    "energy",
    "fit_map",
    "heat_map",
    "pipeline_efficiency",
    "probes",
    "profile",
    "roofline",
    "scaling",
    "sensitivity",
    "serving",
    "speedup_by_size",
    "speedup_distribution",
    "winner_map",
]
