"""`paradnn score`."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import paradnn
from paradnn.cli import options
from paradnn.units import counted, si

Row = dict[str, Any]


def score(runs: options.Runs, format: options.TableFormat = "table") -> None:
    """Rate each platform on the core suite."""
    from paradnn.analysis.export import plain_rows
    from paradnn.cli.tables import print_table

    table = paradnn.score(runs)
    rows, notes = plain_rows(table), table.attrs["notes"]
    for row in rows:
        row["workloads"] = [w for w in table.attrs["workloads"] if w["platform"] == row["platform"]]
    if format == "table":
        blocks = ["\n".join(_platform_lines(row)) for row in rows]
        blocks += filter(None, ["\n".join([*_speedup_lines(rows), *notes])])
        print(*blocks, sep="\n\n")
        return
    for note in notes:
        print(note, file=sys.stderr)
    if format == "json":
        print(json.dumps(rows, indent=1))
    else:
        print_table(table, format)


def _platform_lines(row: Row) -> Iterator[str]:
    from paradnn.analysis.score import groups, headline
    from paradnn.analysis.wording import percent
    from paradnn.cli.tables import aligned

    yield f"{row['platform']}: {headline(row)}"
    parts = {group: row[f"score_{group}"] for group in groups()}
    if known := [f"{group} {si(rate)}" for group, rate in parts.items() if rate]:
        yield f"Sub-scores: {', '.join(known)}"
    lines: list[tuple[Any, ...]] = [
        ("workload", "FLOP/s", "utilisation", "batch", "precision", "bound", "ended by")
    ]
    for best in row["workloads"]:
        share = percent(best["utilization"]) if best["utilization"] else ""
        setup = (best[name] for name in ("batch_size", "dtype", "bound", "ended_by"))
        lines.append((best["workload"], si(best["rate"]), share, *setup))
    if row["workloads"]:
        yield aligned(list(zip(*lines, strict=True)))


def _speedup_lines(rows: list[Row]) -> Iterator[str]:
    from paradnn.analysis.wording import times

    for row in rows:
        if row["speedup"]:
            low, high = row["speedup_low"], row["speedup_high"]
            interval = f" (95% interval {times(low)} to {times(high)})" if low else ""
            yield (
                f"{row['platform']} has {times(row['speedup'])} the speed of {row['baseline']} on "
                f"{counted(row['shared_workloads'], 'shared workload')}, {row['setups']}{interval}."
            )
