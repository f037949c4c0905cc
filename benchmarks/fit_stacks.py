"""The constants of tuned stacks, from whole training runs and servers. See fit_estimates.py."""

from typing import NamedTuple

import numpy as np
import published_jobs as published
from solving import add, shippable, solve

from paradnn.estimation.datasheet.constants import Fitted, Software, Stack
from paradnn.estimation.datasheet.estimate import MARGIN_PER_DOUBLING, hosts_of
from paradnn.estimation.datasheet.kernel_sums import Sum
from paradnn.estimation.records.conformal import conformal_bound

TRAINING = ["matmul_factor", "attention_factor", "pass_factor", "link_overlap", "straggling"]
# No TPU's links were timed alone. XLA also hides some of the sums of tensor parallelism.
ON_TPUS = ["expert_factor", "sending_factor", "link_share"]
SERVING = ["expert_factor", "pass_factor", "launch_factor", "link_latency_factor"]
SERVING += ["step_overhead", "request_overhead"]


_SENDING = [Sum.SENDING_ACTIVATIONS, Sum.SENDING_WEIGHTS]


class Source(NamedTuple):
    software: Software
    backend: str
    jobs: object
    constants: list[str]


SOURCES = {
    "Training on GPUs": Source(Software.TRAINING, "gpu", published.gpu_training, TRAINING),
    "Training on TPUs": Source(
        Software.TRAINING, "tpu", published.tpu_training, [*TRAINING, *ON_TPUS]
    ),
    "Time per token on servers": Source(Software.SERVING, "gpu", published.servers, SERVING),
}


class Timings:
    """The jobs of one source, with the times of their kernels."""

    def __init__(self, source, fitted):
        self.source, self.jobs = source, source.jobs()
        self.sums = [job.plans.kernel_sums(job.chip, fitted) for job in self.jobs]
        self._link_shares = [fitted.constants(j.chip, "matrix")["link_share"] for j in self.jobs]
        self._links = fitted.stack(self.jobs[0].chip, Software.OURS)

    def per_row(self, value_of):
        return np.concatenate([np.full(len(j.measured), value_of(j)) for j in self.jobs])

    def estimated(self, constants, places=None, figure=None):
        stack, places = self._links | constants, places or range(len(self.jobs))

        def sums(n):
            found, share = self.sums[n].copy(), self._link_shares[n]
            found[:, _SENDING] *= share / constants.get("link_share", share)
            return found

        return np.concatenate([self.jobs[n].estimated(sums(n), stack, figure) for n in places])

    def measured(self, places=None):
        return np.concatenate([self.jobs[n].measured for n in places or range(len(self.jobs))])

    def fit(self, without=None):
        places = [n for n, job in enumerate(self.jobs) if job.model != without]
        return solve(
            self.source.constants, lambda c: self.estimated(c, places), self.measured(places)
        )

    def left_out_errors(self):
        """In logs, of each row by the constants that the other models give."""
        errors, models = np.log(self.measured()), self.per_row(lambda job: job.model)
        for model in set(models):
            own = models == model
            errors[own] = np.log(self.estimated(self.fit(without=model)))[own] - errors[own]
        return errors

    def widening(self):
        """What an interval has beyond that of one host."""
        doublings = self.per_row(lambda job: np.log2(hosts_of(job.chip, job.devices)))
        return MARGIN_PER_DOUBLING * doublings


def fit_stacks(fits):
    """The stacks, and the margin of each kind of software on models that its fit did not see."""
    stacks, misses = {}, {}
    for source in SOURCES.values():
        timings = Timings(source, Fitted(fits, stacks))
        found, chips = timings.fit(), {job.chip.name: job.chip for job in timings.jobs}
        if share := found.pop("link_share", None):
            for chip in chips.values():
                add(fits, chip, "matrix", {"link_share": share})
        stack = Stack(shippable(found), sorted(chips))
        stacks.setdefault(source.software, {})[source.backend] = stack
        beyond = np.abs(timings.left_out_errors()) - timings.widening()
        misses.setdefault(source.software, []).append(conformal_bound(beyond))
    return stacks, {software: round(float(max(each)), 3) for software, each in misses.items()}
