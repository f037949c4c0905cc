"""What `run` prints when it ends."""

from collections import Counter
from collections.abc import Iterator, Mapping

import pandas as pd

from paradnn.comparison.study import Study
from paradnn.comparison.trust import NOTABLE_SHARE
from paradnn.table.axes import failed, finished
from paradnn.table.warnings import WarningName, warned, warning_names
from paradnn.text.causes import cause_sentence
from paradnn.text.caveats import framework_notes, noise_warning
from paradnn.text.overview import next_step, result_of
from paradnn.text.platform_findings import tally
from paradnn.text.standing import (
    health_sentences,
    ranked_workloads,
    standing_sentences,
    throughput,
)
from paradnn.text.tokens import token_findings
from paradnn.text.warnings import ADVICE
from paradnn.text.wording import causes
from paradnn.units import counted, si

# Each of these can make a figure wrong, and the first is the worst. The others only blur it.
_SERIOUS = (
    *(WarningName.SHARED_GPU, WarningName.SHARED_CORES, WarningName.VIRTUAL_DEVICES),
    *(WarningName.NON_FINITE, WarningName.KERNEL_FAILED, WarningName.OVER_PEAK),
    *(WarningName.THROTTLED, WarningName.HOST_BOUND, WarningName.SLOWER_PRECISION),
    *(WarningName.FAILED_ROUND, WarningName.FLOPS_UNKNOWN),
)
LABEL_WIDTH = 9


def run_summary(
    studies: Mapping[str, Study], unmeasured: Mapping[str, int], folder: str, page: str | None
) -> str:
    """Each study has one platform. `unmeasured` counts the variants that the run did not reach."""
    lines = [line for n, study in studies.items() for line in _platform_lines(study, unmeasured[n])]
    lines += [_labelled("Results", folder), _labelled("Report", page) if page else ""]
    if any(unmeasured.values()):
        lines.append(_labelled("Next", "Give the same command again, and it measures the rest."))
    elif step := next(filter(None, map(_next_step, studies.values())), None):
        lines.append(_labelled("Next", step))
    return "\n".join(filter(None, lines))


def placement_sentences(study: Study) -> list[str]:
    if finished(study.table).empty:
        return []
    result = f"It {result_of(study.table, study.own_rungs)}."
    others = [*standing_sentences(study.placement), *health_sentences(study.placement)]
    return list(filter(None, [result, *others, _main_warning(study), _next_step(study)]))


def _labelled(label: str, text: str) -> str:
    return f"{label and f'{label}:':{LABEL_WIDTH}}{text}"


def _platform_lines(study: Study, unmeasured: int) -> Iterator[str]:
    (platform,), table = study.platforms, study.table
    yield f"{platform.name}: {tally(table)} finished."
    if failures := failed(table)["status"].value_counts().to_dict():
        yield _labelled("Failed", f"{causes(failures)}. {_retry_advice(set(failures))}".strip())
    if unmeasured:
        yield _labelled("Left", f"{counted(unmeasured, 'variant')} not measured.")
    if finished(table).empty:
        return
    best = study.own_rungs
    workloads = ranked_workloads(table, best)
    yield _labelled("Result", f"It {result_of(table, best)}.")
    served = [] if len(best) else [_first_sentence(each) for each in token_findings(table)]
    if served or len(workloads) > 1:
        yield _labelled("Fastest", " ".join(served) or _reaches(workloads.iloc[0]))
    cause = cause_sentence(workloads.iloc[-1])
    if len(workloads) > 1:
        yield _labelled("Slowest", f"{_reaches(workloads.iloc[-1])} {cause}".strip())
    elif cause:
        yield _labelled("Cause", cause)
    references = len(study.placement.standings)
    standings = standing_sentences(study.placement)
    for place, sentence in enumerate(standings[:references][:1] + standings[references:][:1]):
        yield _labelled("" if place else "Others", sentence)
    if warning := _main_warning(study):
        yield _labelled("Warning", warning)
    yield from (_labelled("Note", note) for note in framework_notes([platform]))


def _next_step(study: Study) -> str:
    if finished(study.table).empty:
        return ""
    best = study.own_rungs
    return next_step(study.platforms[0], ranked_workloads(study.table, best), best)


def _first_sentence(text: str) -> str:
    return f"{text.partition('. ')[0].rstrip('.')}."


def _reaches(row: pd.Series) -> str:
    rate = si(row["rate"], "FLOP/s") if row["rate"] > 0 else ""
    return f"{row['workload']} reaches {' and '.join(filter(None, [rate, throughput(row)]))}."


def _retry_advice(statuses: set[str]) -> str:
    advice = ["A longer --budget or --timeout tries the time-outs again."] * ("timeout" in statuses)
    if retried := sorted(statuses - {"timeout", "invalid"}):
        advice.append(f"Adding --retry {','.join(retried)} tries those again.")
    return " ".join(advice)


def _main_warning(study: Study) -> str | None:
    """A serious warning on many variants, a faulty chip, noise, and only then any other."""
    done = finished(study.table)
    counts = Counter(name for joined in done["warnings"] for name in warning_names(joined))

    def sentence(name: str) -> str:
        families = done.loc[warned(done["warnings"], WarningName(name)), "family"].unique()
        scope = f"{counted(counts[name], 'variant')} of {', '.join(families)}"
        return f"{name} on {scope}. {ADVICE[name]}"

    serious = [name for name in _SERIOUS if counts[name]]
    common = [name for name, count in counts.most_common() if count > NOTABLE_SHARE * len(done)]
    is_faulty = any(each.is_faulty for each in study.placement.health)
    candidates = [
        *(sentence(name) for name in serious if name in common),
        *(health_sentences(study.placement) if is_faulty else ()),
        noise_warning(study.platforms[0]),
        *map(sentence, serious),
        *(sentence(name) for name in common if name in ADVICE),
    ]
    return next(filter(None, candidates), None)
