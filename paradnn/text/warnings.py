"""What each warning means, and what to try."""

from paradnn import stats
from paradnn.table.warnings import DRIFT, NOISY_SPREAD, OUTLIER_SHARE, WarningName

ADVICE: dict[str, str] = {
    WarningName.FAILED_ROUND: (
        "The variant failed in a later round, so its time is from fewer rounds. --retry all runs"
        " that round again."
    ),
    WarningName.NOISY: (
        f"The step time's interval is wider than ±{NOISY_SPREAD:.0%}. Close other programs and "
        "measure again."
    ),
    WarningName.DRIFTING: (
        f"The step time moved by over {DRIFT:.0%} while it was sampled. Check the cooling and "
        "other load, and measure again."
    ),
    WarningName.FEW_SAMPLES: (
        f"There was time for fewer than {stats.SAMPLES_FOR_CONFIDENCE} samples, so the interval "
        "is their range, with under 95% confidence. Repeat the run before you quote it."
    ),
    WarningName.OUTLIERS: (
        f"Over {OUTLIER_SHARE:.0%} of the samples lie far from the median. Look for a program "
        "that wakes now and then."
    ),
    WarningName.NON_FINITE: (
        "The loss or the logits overflowed, and hardware may run at another speed on such "
        "values. Try bfloat16 or float32."
    ),
    WarningName.OVER_PEAK: (
        "The rate is above the peak. Either the peak is too low (set it with --peak-tflops), or "
        "the library found a way with fewer multiplications than the model counts."
    ),
    WarningName.THROTTLED: (
        "The GPU held its clock down for power or heat. That is its sustained speed on this "
        "machine; check the cooling and the power limit before you blame the chip."
    ),
    WarningName.SHARED_GPU: (
        "Another process had the GPU open. End it (it may be a notebook's kernel) and measure "
        "again."
    ),
    WarningName.SHARED_CORES: (
        "Other processes used the cores meanwhile. End them and measure again."
    ),
    WarningName.HOST_BOUND: (
        "A call took little longer than the host needs to make it, so this may be the host's "
        "speed and not the device's. Use --loop auto, a batch on the device, or a larger one."
    ),
    WarningName.KERNEL_FAILED: (
        "A library's kernel failed on this software, so the step ran without it and "
        "may be slower than the device can be. Upgrade jax, with any cuDNN or libtpu."
    ),
    WarningName.SLOWER_PRECISION: (
        "On this device, a probe of this kind of step was faster in float32 than in these 16 "
        'bits. Measure it with dtype = "float32" too.'
    ),
    WarningName.FLOPS_UNKNOWN: (
        "The FLOPs could not be counted, so there is no utilisation. Give the family a flops "
        "method."
    ),
    WarningName.OLD_BYTES: (
        "The bytes are from an older model, which left out element-wise work, gathers and "
        "replicas, so the bound may be wrong. Measure it again."
    ),
    WarningName.FLOAT32_WEIGHTS: (
        "This inference step read float32 weights, as paradnn 0.1 did, and a step now holds them"
        " in its dtype. Measure it again before you compare the two."
    ),
    WarningName.VIRTUAL_DEVICES: (
        "The devices were virtual and shared one CPU, so this is no scaling result. Measure on a"
        " machine with several chips."
    ),
}
