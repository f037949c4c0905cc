"""The range of each of the estimator's constants, and the fit of some of them."""

import numpy as np
from scipy.optimize import least_squares

from paradnn.estimation.datasheet.constants import Fit

# Each constant's least, first and greatest value. A kernel that is timed alone may find its
# operands in a cache, which a whole step would not, so its share of the bandwidth may not pass 1.
RANGES = {
    "rate_share": (0.05, 0.8, 1.1),
    "bandwidth_share": (0.05, 0.8, 1),
    "latency": (2e-7, 4e-6, 2e-4),
    "overlap": (1, 2, 6),
    "tile_overhead": (1, 15, 300),
    "split_power": (0.05, 0.5, 1),
    "last_wave": (0.02, 0.5, 1),
    "prologue": (1, 30, 2000),
    "ragged": (1, 1.1, 4),
    "convolution": (0.2, 1, 8),
    "convolution_traffic": (1, 1.2, 8),
    "depthwise_share": (0.005, 0.1, 1),
    "convolution_latency": (1e-7, 2e-5, 1e-2),
    "stream_share": (0.05, 0.8, 2.0),
    "reduction_share": (0.02, 0.6, 2.0),
    "attention_share": (0.05, 0.6, 1.2),
    "attention_bandwidth_share": (0.1, 0.8, 1),
    "attention_ramp": (1, 300, 5000),
    "link_share": (0.02, 0.5, 1),
    "link_latency": (1e-6, 5e-6, 1e-4),
    "hop_latency": (1e-7, 1e-6, 1e-4),
    # Of a tuned stack. No factor may take a matmul beyond what was timed of it alone.
    "matmul_factor": (1, 1.05, 3),
    "expert_factor": (1, 1.2, 8),
    "attention_factor": (1, 1.2, 4),
    "pass_factor": (0.1, 1, 8),
    "sending_factor": (0.1, 1, 4),
    "link_latency_factor": (0.1, 0.9, 2),
    "launch_factor": (0.1, 0.9, 4),
    "link_overlap": (1, 2, 8),
    "straggling": (1e-3, 0.01, 0.1),
    "step_overhead": (1e-5, 1e-3, 1e-2),
    "request_overhead": (1e-7, 1e-5, 1e-3),
    # These belong to the timings, and are not shipped.
    "attention_latency": (1e-6, 1e-5, 1e-4),
    "cudnn_latency": (1e-6, 1e-5, 1e-4),
    "host_seconds": (1e-4, 2e-3, 1e-2),
    "host_seconds_per_example": (1e-8, 1e-6, 1e-4),
    "host_seconds_per_input": (1e-11, 1e-9, 1e-7),
}
NOT_SHIPPED = list(RANGES)[-5:]
# A weak pull towards the first values settles the constants that the data says nothing about.
PULL = 0.3


def solve(names, seconds_of, measured):
    """The constants with the least absolute log error."""
    low, first, high = np.log([RANGES[name] for name in names]).T

    def named(logs):
        return dict(zip(names, np.exp(logs).tolist(), strict=True))

    def residuals(logs):
        return np.append(np.log(seconds_of(named(logs)) / measured), PULL * (logs - first))

    options = dict(bounds=(low, high), loss="soft_l1", f_scale=0.05, ftol=1e-4)
    return named(least_squares(residuals, first, **options).x)


def shippable(constants):
    return {n: float(f"{value:.4g}") for n, value in constants.items() if n not in NOT_SHIPPED}


def add(fits, chip, units, found):
    """Give a chip's fit some more constants, or the chip a fit of those alone."""
    new = Fit.of(chip, units, shippable(found))
    if known := next((fit for fit in fits if fit.traits == new.traits), None):
        known.constants.update(new.constants)
    else:
        fits.append(new)
