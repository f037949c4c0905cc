"""The paper's findings, and what some runs show of each, in words."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from paradnn.comparison.effects import Effect, Outcome
from paradnn.comparison.paper import (
    FINDINGS,
    MOST_DEPTH_EFFECT,
    Claim,
    Doubt,
    Evidence,
    Finding,
    Needs,
    Test,
)
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import FEWEST_SHARED, Verdict
from paradnn.text.wording import listing, times
from paradnn.units import counted

FOUND = {
    "batch-and-width": "Larger batches and wider layers raise an accelerator's utilisation.",
    "depth": "More layers do not raise utilisation.",
    "cnn-utilisation": "CNNs use more of the peak than fully connected or recurrent models.",
    "memory-bound": "Memory bandwidth limits many models, some CNNs too.",
    "input-feed": "Feeding batches from the host costs a fast model much of its step.",
    "precision": "16 bits speed up training.",
    "communication": (
        "Several chips lose time to exchanging gradients. Fully connected models lose more than "
        "CNNs, and large batches lose less."
    ),
    "tpu-large-batch": "On fully connected models, a TPU's lead over a GPU grows with the batch.",
    "gpu-large-fc": "On fully connected models, wide layers favour the GPU.",
    "tpu-cnn": "The TPU wins on CNNs, and most on large ones.",
    "tpu-rnn": "The TPU wins on RNNs.",
    "cpu-largest": (
        "The largest fully connected models fit only a CPU, and more fit a GPU than a TPU."
    ),
    "software": "A newer software stack is faster on the same chip.",
}
_ON_KAGGLE = "paradnn submit paper --to kaggle:tpu --to kaggle:t4 --out results/paper"
_HOW_TO_TEST = {
    Needs.ACCELERATOR: ["On a GPU or a TPU, run: paradnn run paper"],
    Needs.SEVERAL_CHIPS: ["On a machine with several chips, run: paradnn run paper"],
    Needs.TPU_AND_GPU: [f"It needs the same models on a TPU and a GPU. Run: {_ON_KAGGLE}"],
    Needs.CPU_TOO: [
        f"It needs a TPU, a GPU and a CPU. For the first two, run: {_ON_KAGGLE}",
        "Then add the CPU: paradnn run paper --device cpu",
    ],
    Needs.TWO_STACKS: [
        "It needs two software stacks on one chip. First run: paradnn run paper",
        "Then upgrade jax, and run: paradnn run paper --new-platform",
    ],
}
_UTILISATION = "{} have {} the utilisation of {}"
_SPEED = "{} has {} the speed of {}"
_SLOWDOWN = "{} slow down {} as much on several chips as {}"
# For a figure's row, a label. Then a sentence, the side that the paper favours, and the other.
_CLAIMS = {
    Claim.BATCH: ("larger batch", _UTILISATION, "the largest batches", "the smallest batches"),
    Claim.WIDTH: ("wider layers", _UTILISATION, "the widest models", "the narrowest models"),
    Claim.DEPTH: ("more layers", _UTILISATION, "the deepest models", "the shallowest models"),
    Claim.DEPTH_WHEN_BUSY: (
        "more layers, device busy",
        f"where even the shallowest kept the device busy, {_UTILISATION}",
        *("the deepest models", "the shallowest models"),
    ),
    Claim.CNN_OVER_FC: ("cnn over fc", _UTILISATION, "CNNs", "fully connected models"),
    Claim.CNN_OVER_RNN: ("cnn over rnn", _UTILISATION, "CNNs", "RNNs"),
    Claim.MEMORY: (
        *("more FLOPs per byte", _UTILISATION),
        *("the models with more FLOPs per byte", "the models with fewer FLOPs per byte"),
    ),
    Claim.FEED: ("batch on the device", _SPEED, "a step with its batch in place", "a fed step"),
    Claim.PRECISION: ("16 bits", _SPEED, "training in 16 bits", "training in float32"),
    Claim.CHIPS_LOSE: ("one chip alone", _SPEED, "one chip alone", "one chip among several"),
    Claim.FC_LOSES_MORE: ("fc loses more", _SLOWDOWN, "fully connected models", "CNNs"),
    Claim.SMALL_BATCH_LOSES_MORE: (
        *("small batches lose more", _SLOWDOWN, "small batches", "large batches"),
    ),
    Claim.TPU_GAINS_WITH_BATCH: (
        *("TPU gains with batch", "{} favour the TPU {} as much as {}"),
        *("the largest batches", "the smallest batches"),
    ),
    Claim.GPU_GAINS_WITH_WIDTH: (
        *("GPU gains with width", "{} favour the GPU {} as much as {}"),
        *("the widest models", "the narrowest models"),
    ),
    Claim.TPU_LEADS: ("TPU over GPU", _SPEED, "the TPU", "the GPU"),
    Claim.TPU_GAINS_WITH_SIZE: (
        *("TPU gains with size", "{} favour the TPU {} as much as {}"),
        *("the widest CNNs", "the narrowest CNNs"),
    ),
    Claim.NEWER_IS_FASTER: ("newer software", _SPEED, "the newer stack", "the older stack"),
}
# These count the models for the claim and against it.
_COUNTS = {
    Claim.MEMORY_OF_CNNS: ("memory-bound CNNs", "Of the CNNs, {} are memory-bound and {} are not."),
    Claim.FITS_ONLY_CPU: (
        "fits only the CPU",
        "Models that fit only the CPU: {}. Models that fit an accelerator but not the CPU: {}.",
    ),
    Claim.GPU_FITS_MORE: (
        "fits the GPU, not the TPU",
        "Models that fit the GPU but not the TPU: {}. The other way round: {}.",
    ),
}
_FAR_ENDS = {
    Claim.TPU_GAINS_WITH_BATCH: "At the largest batches",
    Claim.GPU_GAINS_WITH_WIDTH: "On the widest models",
}
_DOUBTS = {
    Doubt.FEW_ARE_MEMORY_BOUND: "But under a fifth of the steps are bound by memory.",
    Doubt.NO_AXIS_MATTERS: "But batch and width are not shown to raise it either.",
}


def label_of(claim: Claim) -> str:
    return (_CLAIMS | _COUNTS)[claim][0]


def platforms_of(test: Test) -> str:
    return " and ".join(platform.name for platform in test.platforms)


def evidence_paragraphs(finding: Finding) -> list[str]:
    """One for each test, and how to test the finding if none could."""
    paragraphs = [" ".join(_sentences(test)) for test in finding.tests]
    if finding.outcome == Outcome.NOT_TESTED:
        paragraphs += _HOW_TO_TEST[FINDINGS[finding.name][0]]
    return paragraphs


def paper_tally(study: Study) -> Iterator[str]:
    """For the runs that set out to retest the paper."""
    if study.ran_paper:
        counts = Counter(finding.outcome for finding in study.paper)
        parts = (f"{counts[each]} “{each}”" for each in Outcome if counts[each])
        yield f"The verdicts on the paper's {len(study.paper)} findings are {listing(parts)}."


def findings_table(findings: list[Finding]) -> pd.DataFrame:
    rows = [
        (each.name, each.outcome.value, "\n".join(evidence_paragraphs(each))) for each in findings
    ]
    return pd.DataFrame(rows, columns=["finding", "verdict", "evidence"])


def _sentences(test: Test) -> Iterator[str]:
    if test.counts_for_the_finding:
        is_open = test.outcome == Outcome.INCONCLUSIVE
        yield f"On {platforms_of(test)}, this {'is ' if is_open else ''}{test.outcome}."
    else:
        agreement = {Outcome.HOLDS: "agrees", Outcome.DOES_NOT_HOLD: "disagrees"}
        is_cpu = test.platforms[0].header.device.backend == "cpu"
        yield (
            f"{platforms_of(test)} is {'a CPU' if is_cpu else 'no known accelerator'}, so it "
            f"cannot settle this. Its own result {agreement.get(test.outcome, 'is inconclusive')}."
        )
    for evidence in test.evidence:
        if evidence.effect:
            yield _effect_sentence(evidence.claim, evidence.effect)
            yield from _board_and_chip(evidence, test.chips)
        elif evidence.counts:
            yield _COUNTS[evidence.claim][1].format(*evidence.counts)
        else:
            yield f"These runs do not test this part: {label_of(evidence.claim)}."
        if evidence.claim == Claim.DEPTH and evidence.outcome == Outcome.HOLDS:
            yield f"A gain below {MOST_DEPTH_EFFECT:g}× counts as none."
        if evidence.doubt:
            yield _DOUBTS[evidence.doubt]
    if test.outcome != Outcome.HOLDS:
        caveats = ((each.name, each.header.caveat) for each in test.platforms)
        yield from (f"The run of {name} was {caveat}." for name, caveat in caveats if caveat)


def _effect_sentence(claim: Claim, effect: Effect) -> str:
    _, sentence, *sides = _CLAIMS[claim]
    speedup = effect.speedup.faster_first()
    first, second = sides if effect.speedup.ratio >= 1 else reversed(sides)
    basis = counted(speedup.count, "pair")
    if interval := speedup.interval:
        basis += f", 95% interval {times(interval[0])} to {times(interval[1])}"
        basis += ", within the noise" if speedup.verdict == Verdict.TIE else ""
    elif speedup.count < FEWEST_SHARED:
        basis += f", and a verdict takes {FEWEST_SHARED}"
    else:
        basis += ", most of them timed on a shared device or bound by the host"
    text = sentence.format(first, times(speedup.ratio), second)
    return f"{text[0].upper()}{text[1:]} ({basis})."


def _board_and_chip(evidence: Evidence, chips: tuple[float, ...]) -> Iterator[str]:
    """`chips` are the TPU's and the GPU's."""
    if evidence.tpu_lead is None:
        return

    def lead(ratio: float) -> str:
        first, second = ("the TPU", "the GPU") if ratio >= 1 else ("the GPU", "the TPU")
        return _SPEED.format(first, times(max(ratio, 1 / ratio)), second)

    if evidence.claim in _FAR_ENDS:
        yield f"{_FAR_ENDS[evidence.claim]}, {lead(evidence.tpu_lead)}."
    if abs(chips[0] - chips[1]) > 0:
        yield (
            f"That sets the TPU's {chips[0]:g} chips against the GPU's {chips[1]:g}. "
            f"Chip for chip, {lead(evidence.tpu_lead * chips[1] / chips[0])}."
        )
