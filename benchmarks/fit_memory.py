"""Fit the memory model's weights to some of the samples in memory/, and judge them on the others.

compiled_memory.py writes them all. This takes about two minutes, most of it to trace the plug-ins.
"""

import json

import numpy as np
from compiled_memory import compiled_bytes, sample
from scipy.optimize import least_squares

from paradnn.costs.closed_forms import forward_pass
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.tracing.counting import Count
from paradnn.estimation import memory
from paradnn.estimation.memory_sizes import phases_of

TOLERANCE = 0.15
# The sample of llm-forms takes its 21 grids in turn. The first five turns are fitted.
FITTED_FORMS, HELD_OUT_FORMS = slice(5 * 21), slice(5 * 21, None)


def compiled_steps(name, part=slice(None)):
    """Each one's chip, variant and forward pass, and the compiler's bytes."""
    compiled = compiled_bytes(name)
    for chip, variant in list(sample(name))[part]:
        forward = forward_pass(variant) or Count(variant, build_model(variant)).forward
        yield chip, variant, forward, compiled[chip.name, *variant.key]


def fit(steps):
    """The weights with the least log error, where an outlier's pull is bounded."""
    phases = [phases_of(chip, variant, forward) for chip, variant, forward, _ in steps]
    held = np.array([memory.counted_bytes(variant, forward) for _, variant, forward, _ in steps])
    compiled = np.array([step[-1] for step in steps])
    names = list({name: None for each in phases for sizes in each.values() for name in sizes})

    def errors(values):
        weights = dict(zip(names, values, strict=True))
        return np.log((held + [memory.working_bytes(each, weights) for each in phases]) / compiled)

    options = dict(bounds=(0, np.inf), loss="cauchy", f_scale=TOLERANCE)
    found = least_squares(errors, np.full(len(names), 0.7), **options).x
    return dict(zip(names, found.round(3).tolist(), strict=True))


def errors_on(name, part=slice(None)):
    """By family, the relative error of each estimate."""
    errors = {}
    for chip, variant, forward, compiled in compiled_steps(name, part):
        estimate = sum(memory.estimate_memory(chip, variant, forward))
        errors.setdefault(variant.family, []).append(estimate / compiled - 1)
    return errors


def main():
    steps = [*compiled_steps("fitted"), *compiled_steps("llm-forms", FITTED_FORMS)]
    weights = {
        "train": fit([step for step in steps if step[1]["mode"] == "train"]),
        "infer": fit([step for step in steps if step[1]["mode"] != "train"]),
    }
    memory.FILE.write_text(json.dumps(weights, indent=1) + "\n")
    for name in ("held-out", "unseen"):
        print_errors(errors_on(name))
    print_errors(errors_on("llm-forms", HELD_OUT_FORMS))


def print_errors(by_family):
    by_family["all"] = [error for errors in by_family.values() for error in errors]
    for family, errors in by_family.items():
        sizes = np.abs(errors)
        print(
            f"{family}: {(sizes <= TOLERANCE).sum()} of {len(sizes)} within {TOLERANCE:.0%}, "
            f"median error {np.median(sizes):.1%}"
        )


if __name__ == "__main__":
    main()
