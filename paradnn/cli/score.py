"""`paradnn score`."""

import json
import sys

import paradnn
from paradnn.cli import options


def score(runs: options.Runs, format: options.TableFormat = "table") -> None:
    """Rank platforms, with their scores on the core suite."""
    from paradnn.cli.tables import print_table
    from paradnn.table.encoding import plain_rows

    table = paradnn.score(runs)
    if format == "table":
        print(table.attrs["summary"])
        return
    rows = plain_rows(table)
    for row in rows:
        row["workloads"] = [w for w in table.attrs["workloads"] if w["platform"] == row["platform"]]
    for note in table.attrs["notes"]:
        print(note, file=sys.stderr)
    if format == "json":
        print(json.dumps(rows, indent=1))
    else:
        print_table(table, format)
