"""What the page's script needs: the records by column, its modules, and its two libraries."""

import base64
import gzip
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from paradnn.comparison.study import Study
from paradnn.errors import RunError
from paradnn.figures import style
from paradnn.table.axes import axes_of, is_numeric, levels, numbers, unused_axes
from paradnn.table.encoding import plain_values
from paradnn.table.noise import ASSUMED_NOISE_FLOOR
from paradnn.table.warnings import is_virtual
from paradnn.text.tokens import model_names
from paradnn.text.wording import CAUSES

SCRIPTS = Path(__file__).with_name("scripts")
# Each one's heading, and the unit that the script writes it in.
_MEASURES = {
    "step_seconds": ("step time", "s"),
    "utilization": ("share of peak", "%"),
    "share_of_ceiling": ("share of measured ceiling", "%"),
    "flops_per_second": ("rate", "FLOP/s"),
    "examples_per_second": ("examples/s", ""),
    "tokens_per_second": ("tokens/s", ""),
    "time_to_first_token": ("first token", "s"),
    "time_per_output_token": ("per output token", "s"),
    "bandwidth_utilization": ("share of peak bandwidth", "%"),
    "share_of_measured_bandwidth": ("share of measured bandwidth", "%"),
    "intensity": ("FLOPs per byte", ""),
    "params": ("parameters", ""),
    "flops": ("work per step", "FLOP"),
    "memory_bytes": ("memory", "B"),
    "joules_per_example": ("energy per example", "J"),
    "compute_seconds": ("compute part", "s"),
    "memory_seconds": ("memory part", "s"),
    "overhead_seconds": ("overhead part", "s"),
}
_LABELS = {"series": "platform", "variant_id": "variant_id", "family": "family"}
_LABELS |= {"open_model": "open model", "status": "status", "bound": "bound"}
_LABELS |= {"warnings": "warnings", "detail": "detail"}


def packed_data(study: Study) -> str:
    table = study.table
    # A measured ceiling is easier to approach than a published peak. In columns of their own,
    # the two kinds of share are never sorted, filtered or plotted together.
    of_ceiling = table["peak_source"].isin(["measured"])
    of_measured = table["peak_bytes_per_second"] == table["ceiling_bytes_per_second"]
    table = table.assign(
        intensity=numbers(table["flops"]) / numbers(table["bytes"].replace(0, None)),
        share_of_ceiling=table["utilization"].where(of_ceiling),
        utilization=table["utilization"].mask(of_ceiling),
        share_of_measured_bandwidth=table["bandwidth_utilization"].where(of_measured),
        bandwidth_utilization=table["bandwidth_utilization"].mask(of_measured),
    )
    # A plug-in may have an axis called open_model, so this column is not put into the table.
    labels = {name: model_names(table) if name == "open_model" else table[name] for name in _LABELS}
    unused = unused_axes(table)
    axes = [axis for axis in axes_of(table) if axis not in unused]
    columns = [
        *(_labelled(name, _LABELS[name], "label", column) for name, column in labels.items()),
        *(_labelled(f"axis.{axis}", axis, "axis", table[axis]) for axis in axes),
        *(_measured(name, *about, table[name]) for name, about in _MEASURES.items()),
    ]
    colours = style.platform_colours(study.series)
    data = {
        "rows": len(table),
        "columns": columns,
        "platforms": [_platform(study, name) | {"colour": colours[name]} for name in study.series],
        "palette": list(style.CATEGORIES + style.WIDE_PALETTE),
        "baseline": study.pairs[0].baseline if study.pairs else None,
        "causes": CAUSES,
    }
    return _packed(json.dumps(data, separators=(",", ":")).encode())


def _labelled(key: str, title: str, kind: str, column: pd.Series) -> dict[str, Any]:
    """Each distinct value is stored once, and a row has its number, or -1."""
    codes, found = pd.factorize(column)
    distinct = pd.Series(found, dtype=object)
    known = distinct[distinct != ""]
    values = known.tolist() if kind == "label" else levels(known)
    places = np.append(pd.Index(values, dtype=object).get_indexer(distinct), -1)[codes]
    about = {"key": key, "title": title, "kind": kind, "numeric": is_numeric(known)}
    extent = {"isEmpty": not values, "isConstant": len(np.unique(places)) <= 1}
    return about | extent | {"levels": values, "codes": places.tolist()}


def _measured(key: str, title: str, unit: str, column: pd.Series) -> dict[str, Any]:
    """`isEmpty` and `isConstant` save the script a scan of every row whenever the view changes."""
    codes, found = pd.factorize(column)
    rounded = [float(f"{v:.6g}") if isinstance(v, float) else v for v in plain_values(found)]
    values = np.array([*rounded, None], dtype=object)[codes].tolist()
    about = {"key": key, "title": title, "kind": "measure", "numeric": True, "unit": unit}
    extent = {"isEmpty": not rounded, "isConstant": len(np.unique(codes)) <= 1}
    return about | extent | {"values": values}


def _platform(study: Study, series: str) -> dict[str, Any]:
    rows = study.rows_of(series)
    peak, bandwidth, floor = plain_values(
        rows[["peak_flops_per_second", "peak_bytes_per_second", "noise_floor"]].max()
    )
    return {
        "name": series,
        "fullName": study.full_names[series],
        "dtype": next(iter(rows["dtype"].dropna()), "unknown precision"),
        "peak": peak,
        "bandwidth": bandwidth,
        "noise": floor or ASSUMED_NOISE_FLOOR,
        "hasMeasuredPeak": bool((rows["peak_source"] == "measured").any()),
        "isVirtual": bool(is_virtual(rows).any()),
        "price": study.prices.get(series),
    }


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()


def _bundle(package: str, name: str) -> bytes:
    """A file of an installed package, which is slow to import and need not be."""
    found = find_spec(package)
    if not (found and found.origin):
        raise RunError(f"The report needs {package}. The results are safe: pip install {package}")
    return Path(found.origin).parent.joinpath(name).read_bytes()


@cache
def assets() -> dict[str, Any]:
    """An import map gives the modules their names, so that they import each other as usual."""
    modules = {path.stem: path.read_bytes() for path in sorted(SCRIPTS.glob("*.js"))}
    modules["datatables"] = _bundle("itables", "html/dt_bundle.js")
    addresses = {
        name: f"data:text/javascript;base64,{base64.b64encode(code).decode()}"
        for name, code in modules.items()
    }
    return {
        "import_map": {"imports": addresses},
        "plotly": _packed(_bundle("plotly", "package_data/plotly.min.js")),
        "table_css": _bundle("itables", "html/dt_bundle.css").decode(),
    }
