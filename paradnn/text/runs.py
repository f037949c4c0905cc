"""What `run` prints when it ends."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from paradnn.table.axes import failed, finished
from paradnn.table.warnings import WarningName, warned, warning_names
from paradnn.text.platform_findings import tally
from paradnn.text.tokens import token_findings
from paradnn.text.warnings import ADVICE
from paradnn.text.wording import aligned, causes
from paradnn.units import counted, si


def run_summary(table: pd.DataFrame) -> str:
    return "\n".join(_run_lines(table))


def _run_lines(table: pd.DataFrame) -> Iterator[str]:
    for platform, unmeasured in table.attrs["unmeasured"].items():
        yield from _platform_lines(platform, table[table["platform"] == platform], unmeasured)
        yield from table.attrs["placement"].get(platform, ())
    yield from table.attrs.get("notes", ())
    yield f"Results: {table.attrs['out']}"
    if table.attrs["report"]:
        yield f"Report:  {table.attrs['report']}"


def _platform_lines(platform: str, table: pd.DataFrame, unmeasured: int) -> Iterator[str]:
    yield f"{platform}: {tally(table)} ok"
    rows = [("family", "ok", "failed", "best rate", "median utilisation", "best")]
    for family, members in table.groupby("family", sort=False):
        rated = members.dropna(subset="utilization")
        figures = ("", "", "")
        if len(rated):
            median, best = (f"{share:.1%}" for share in rated["utilization"].agg(["median", "max"]))
            figures = (si(rated["flops_per_second"].max(), "FLOP/s"), median, best)
        rows.append((family, str(len(finished(members))), str(len(failed(members))), *figures))
    if len(table):
        yield aligned(list(zip(*rows, strict=True)))
    for family, members in table.groupby("family", sort=False):
        yield from (f"{family}: {finding}" for finding in token_findings(members))
    if failures := failed(table)["status"].value_counts().to_dict():
        yield f"Failures: {causes(failures)}. The report lists them."
        if "timeout" in failures:
            yield "A longer --budget or --timeout tries the time-outs again."
        if retried := sorted(failures.keys() - {"timeout", "invalid"}):
            yield f"--retry {','.join(retried)} tries those again."
    names = Counter(name for joined in table["warnings"] for name in warning_names(joined))
    for name, count in names.most_common():
        scope = counted(count, "variant")
        if name == WarningName.SLOWER_PRECISION:
            families = table.loc[warned(table["warnings"], WarningName(name)), "family"]
            scope += f" of {', '.join(families.unique())}"
        yield f"Warning {name} on {scope}: {ADVICE.get(name, '')}"
    if unmeasured:
        yield f"Not measured: {counted(unmeasured, 'variant')}. The same command resumes."
