"""What the page says of a term where it appears. docs/glossary.md has each of them too."""

import re

TERMS = {
    "speed": (
        "Platforms are compared on the work that both finished, by the geometric mean of the "
        "ratios of their step times. They tie if the difference could be noise."
    ),
    "score": (
        "The geometric mean of the best rate on each of the ten workloads of the suite core. "
        "Twice the score is twice the speed on the same work."
    ),
    "rate": (
        "The model's useful arithmetic per second, in floating-point operations. "
        "1 TFLOP/s is 1,000 GFLOP/s."
    ),
    "of peak": "The rate as a share of the highest that the maker states for that precision.",
    "of measured ceiling": (
        "No peak is published for this device, so the rate is a share of its fastest measured "
        "matmul. That is easier to approach than a published peak."
    ),
    "most time in": (
        "The kind of operation that takes the largest share of a step, as a profile measured it. "
        "A share with ~ was not measured on this variant, but scaled or modelled."
    ),
    "workload": "One model in one mode, such as training, at the batch size that suits it best.",
    "geometric mean": "The average that suits ratios: 2× faster and 2× slower average out to 1.",
    "variant": "One model at one size and batch size.",
    "cost": "The price of the same work, from each platform's speed and its price per hour.",
    "trust": (
        "High means that no caveat applies. Medium means that a caveat could move the figure by "
        "some tens of percent. Low means that the figure could be off by a factor of two or more."
    ),
}


def split_terms(sentence: str) -> list[str]:
    """Every second part is a term that running text should explain."""
    return re.split(r"\b(variant|workload|geometric mean|score)(?=s?\b)", sentence)
