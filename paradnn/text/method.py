"""A paragraph on how these very runs were made, and the citations, for a paper to quote."""

from collections.abc import Iterator

import pandas as pd

from paradnn.comparison.study import Study
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished
from paradnn.table.noise import ASSUMED_NOISE_FLOOR, measured_noise_floor
from paradnn.text.caveats import framework_notes, import_note
from paradnn.text.wording import day, listing, noise_in_words
from paradnn.units import counted
from paradnn.version import __version__

CITATIONS = f"""\
@misc{{paradnn,
  title = {{paradnn: a parameterized {{DNN}} benchmark suite}},
  note  = {{Version {__version__}}}
}}
@inproceedings{{wang2020systematic,
  title     = {{A Systematic Methodology for Analysis of Deep Learning Hardware and Software Platforms}},
  author    = {{Wang, Yu Emma and Wei, Gu-Yeon and Brooks, David}},
  booktitle = {{Proceedings of Machine Learning and Systems}},
  year      = {{2020}}
}}"""  # noqa: E501


def method_paragraphs(study: Study) -> list[str]:
    """One for each platform that finished anything, and one for the analysis."""
    done = finished(study.table)
    paragraphs = [
        " ".join(_of_platform(platform, rows))
        for platform in study.platforms
        if len(rows := done[done["platform"] == platform.name])
    ]
    return [*paragraphs, " ".join(_of_analysis(study, done))] if paragraphs else []


def _of_platform(platform: Platform, rows: pd.DataFrame) -> Iterator[str]:
    header = platform.header
    dtypes = listing(rows["dtype"].dropna().unique()) or "an unknown precision"
    work = f"{counted(len(rows), 'variant')} of {listing(rows['family'].unique())} in {dtypes}"
    if header.imported_from:
        yield f"The results of {platform.name} are {work}, imported from {header.imported_from}."
        yield from filter(None, [header.credit, import_note(platform)])
        return
    versions = listing(dict.fromkeys(each.paradnn_version for each in platform.headers))
    first, last = day(platform.headers[0].created), day(header.created)
    when = f"on {last}" if first == last else f"between {first} and {last}"
    jax = listing(rows["jax"].dropna().unique())
    software = f" and jax {jax}" if jax else ""
    yield f"On {platform.name}, {work} were timed {when}, with paradnn {versions}{software}."
    fed = int((rows["feed"] == "host").sum())
    yield "Inputs were synthetic, and " + (
        f"the host fed them in {counted(fed, 'variant')}." if fed else "stayed on the device."
    )
    rounds = f" in each of up to {rows['rounds'].max()} rounds" * bool((rows["rounds"] > 1).any())
    yield f"A step time is the median of repeated timings{rounds}, without compiling or warm-up."
    if floor := measured_noise_floor(platform):
        scope = " in its noisiest run" if len(platform.runs) > 1 else ""
        noise = noise_in_words(floor)
        yield f"Repeating one variant gave a 95% bound on the noise of {noise}{scope}."
    else:
        yield f"It was too short a run to show its noise, so ±{ASSUMED_NOISE_FLOOR:.0%} is assumed."
    yield from framework_notes([platform])


def _of_analysis(study: Study, done: pd.DataFrame) -> Iterator[str]:
    yield f"The results were analysed with paradnn {__version__}."
    if done["flops"].notna().any():
        yield "Rates count the FLOPs of each model's matmuls and convolutions."
        yield "Bytes are modelled, and were not measured."
    ceilings = done.loc[done["peak_source"] == "measured", "platform"].unique()
    if len(ceilings):
        yield (
            f"No peak is published for {listing(ceilings)}, so utilisation there is a share of the "
            "best matmul rate that was measured."
        )
    if study.pairs:
        yield (
            "A speedup is a geometric mean over the work that both sides finished, and measures "
            "hardware and software together. Two sides tie if it is within their noise, or if its "
            "95% interval includes 1."
        )
