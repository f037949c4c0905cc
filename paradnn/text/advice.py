"""What `profile --advise` prints."""

import pandas as pd

from paradnn.table.encoding import plain_values
from paradnn.text.wording import aligned, times
from paradnn.units import duration, si


def advice_summary(table: pd.DataFrame) -> str:
    about = table.attrs
    memory = f", in {si(about['memory_bytes'], 'B')} of memory" if about["memory_bytes"] else ""
    lines = [f"{about['variant']}: {duration(about['step_seconds'])} per step{memory}", ""]
    if len(table):
        sizes = plain_values(table["memory_bytes"])
        columns = [
            ["change", *table["change"]],
            ["speedup per example", *map(times, table["speedup"])],
            ["memory", *(si(size, "B") if size else "" for size in sizes)],
            ["changes the model", *("yes" if each else "no" for each in table["changes_model"])],
        ]
        lines += [aligned(columns), ""]
    else:
        lines.append("No change helped.")
    if about["no_gain"]:
        changes = ", ".join(about["no_gain"])
        lines.append(f"These gained nothing beyond the noise of ±{about['noise']:.0%}: {changes}.")
    lines += [f"{change} could not be run: {why}" for change, why in about["failed"].items()]
    return "\n".join(lines).rstrip()
