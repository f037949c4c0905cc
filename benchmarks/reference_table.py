"""Write the table of reference runs in the manual from the runs themselves."""

import re
from pathlib import Path

from paradnn.comparison.score import best_rungs, score_columns
from paradnn.diagnostics.reference_check import shortcomings
from paradnn.resources import reference_runs
from paradnn.store.results import read_runs
from paradnn.table.axes import finished
from paradnn.table.noise import measured_noise_floor
from paradnn.table.rows import to_table
from paradnn.units import si

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/reference-runs.md"
HEADINGS = ("Name", "Platform", "Software", "Sweep", "Finished", "Best rate", "Score", "Noise")
HEADINGS += ("Falls short",)


def cells(name, platform):
    table, header = to_table([platform]), platform.header
    score = score_columns(best_rungs(table))
    floor = measured_noise_floor(platform)
    return (
        f"`{name}`",
        platform.name,
        "imported" if header.imported_from else f"jax {header.software['jax']}",
        f"`{header.sweep}`" if header.sweep else "",
        f"{len(finished(table)):,}",
        si(table["flops_per_second"].max(), "FLOP/s"),
        si(score["score"], "FLOP/s") if score["complete"] else "",
        f"±{floor:.0%}" if floor else "",
        ", ".join(dict.fromkeys(found.kind for found in shortcomings(platform))),
    )


def table():
    rows = [HEADINGS]
    for name, folder in reference_runs().items():
        rows += [cells(name, platform) for platform in read_runs([folder]).platforms]
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(HEADINGS) + "|\n")
    return "".join(lines)


if __name__ == "__main__":
    old = r"(?m)^\| Name \| Platform \|.*\n(?:\|.*\n)*"
    text = re.sub(old, lambda _: table(), PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(text, encoding="utf-8")
