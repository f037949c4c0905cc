import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import record, variant, write_run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

import paradnn
from paradnn import stats
from paradnn.engine.timing.conditions import Sampler
from paradnn.engine.timing.timer import Rules, time_steps
from paradnn.hardware import telemetry
from paradnn.protocol import Failure
from paradnn.store.records import Conditions


class Steps:
    """A clock that only steps move."""

    def __init__(self, seconds):
        self.seconds, self.now, self.count = seconds, 0.0, 0

    def time(self, limit=math.inf, between=lambda: None):
        return time_steps(self.run, Rules(), limit, between, lambda: self.now)

    def run(self, count):
        self.count += count
        self.now += sum(itertools.islice(self.seconds, count))


def test_the_warm_up_is_left_out_and_blocks_last_20_ms():
    timing = Steps(itertools.chain([0.9], itertools.repeat(1e-4))).time()
    assert timing.samples == pytest.approx([1e-4] * len(timing.samples))
    assert 200 <= timing.steps_per_sample < 300
    assert 0.5 <= sum(timing.samples) * timing.steps_per_sample < 0.6


def test_noise_is_sampled_until_time_is_up_and_a_slow_step_three_times():
    noisy = Steps(itertools.cycle([0.03, 0.05, 0.07, 0.09]))
    assert sum(noisy.time().samples) == pytest.approx(3, abs=0.1)
    assert Steps(itertools.repeat(60)).time().samples == [60] * 3


def test_a_step_too_slow_for_the_limit_is_given_up_after_one():
    steps = Steps(itertools.repeat(10))
    with pytest.raises(Failure, match="too slow"):
        steps.time(limit=25)
    assert steps.count == 1


def test_what_happens_between_blocks_is_in_no_sample():
    steps = Steps(itertools.repeat(0.03))
    timing = steps.time(between=lambda: setattr(steps, "now", steps.now + 0.01))
    assert timing.samples == pytest.approx([0.03] * len(timing.samples))


@given(st.integers(6, 250))
def test_the_interval_is_the_tightest_with_95_percent_coverage(count):
    found, law = stats.estimate(range(count)), scipy_stats.binom(count, 0.5)
    assert found.median == np.median(range(count))
    assert found.high == count - 1 - found.low
    assert 1 - 2 * law.cdf(found.low) >= 0.95 > 1 - 2 * law.cdf(found.low + 1)


@given(st.lists(st.integers(0, 1000), min_size=3, max_size=40, unique=True))
def test_a_series_summary_matches_scipy(values):
    found = stats.summarise_series(values)
    expected = {
        "mean": np.mean(values),
        "deviation": np.std(values, ddof=1),
        "p95": np.percentile(values, 95),
    }
    expected |= {"skew": scipy_stats.skew(values), "kurtosis": scipy_stats.kurtosis(values)}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert "skew" not in stats.summarise_series([0.1] * 3)


@pytest.mark.parametrize(
    ("seconds", "fields", "warnings"),
    [
        (1.0, {}, ""),
        ([1.0, 1.5] * 6, {}, "noisy"),
        ([1 + n / 400 for n in range(40)], {}, "drifting"),
        ([1.0] * 3, {}, "few_samples"),
        ([1, 1.001, 3, 1.002, 0.2, 1.003] * 10, {}, "outliers"),
        (1.0, {"finite": False}, "non_finite"),
        (1e-12, {}, "over_peak;host_bound"),
        (1.0, {"flops": None}, "flops_unknown"),
        (1.0, {"conditions": Conditions(throttled={"power_cap": 0.9})}, "throttled"),
        (
            1.0,
            {"conditions": Conditions(other_gpu_processes=1, other_cpu_share=0.9)},
            "shared_gpu;shared_cores",
        ),
    ],
)
def test_warnings_are_derived_from_records(seconds, fields, warnings):
    write_run("run", [record(variant("fc", 1, 8, 8, 8, 8), seconds, **fields)])
    (row,) = paradnn.load("run").itertuples()
    assert row.warnings == warnings
    assert (row.utilization > 1) == ("over_peak" in warnings)


@pytest.mark.parametrize(
    ("seconds", "counted", "watts"), [(3.0, 250, 500), (2.0, 250, None), (3.0, 300, None)]
)
def test_energy_needs_a_long_window_in_which_both_methods_agree(seconds, counted, watts):
    clock = SimpleNamespace(now=0.0)
    gpu = SimpleNamespace(
        joules=lambda: 1000 + counted * clock.now,
        # At first the driver's mean still shows an idle card.
        readings=lambda: {"power_watts": 240 if clock.now >= 1 else 70, "clock_hertz": 1e9},
        throttle_reasons=lambda: ["thermal"] if clock.now > seconds / 2 else [],
        processes=lambda: 2,
    )
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    sampler = Sampler([device] * 2, [gpu] * 2, clock=lambda: clock.now)
    for clock.now in np.linspace(0, seconds, 4):
        sampler()
    found = sampler.finish()
    assert (found.mean_watts, found.throttled, found.other_gpu_processes) == (
        watts,
        {"thermal": 0.5},
        1,
    )
    means = {name: s["mean"] for name, s in found.series.items() if name not in telemetry.SERIES}
    assert means == {"power_watts": 480, "clock_hertz": 1e9}
    assert ("cpu_cores" in found.series) == telemetry.is_supported()
    write_run("run", [record(variant("fc", 1, 8, 8, 8, 10), 0.1, conditions=found)])
    assert paradnn.load("run")["joules_per_example"].fillna(0)[0] == (watts or 0) / 100


def test_a_stall_while_blocks_are_sized_does_not_leave_them_short():
    steps, waits = Steps(itertools.repeat(50e-6)), iter([0, 0.025])

    def run(count):
        steps.run(count)
        steps.now += next(waits, 60e-6)

    timing = time_steps(run, Rules(), clock=lambda: steps.now)
    assert timing.samples == pytest.approx([50e-6] * len(timing.samples), rel=0.01)


def test_few_rounds_get_students_interval_and_never_a_tighter_one_than_their_samples():
    def interval(*rounds):
        of = variant("fc", 1, 8, 8, 8, 8)
        records = [record(of, samples, round=n) for n, samples in enumerate(rounds, 1)]
        row = paradnn.load(write_run(f"r{len(rounds)}", records)).iloc[0]
        return [row["step_seconds_low"], row["step_seconds_high"]]

    expected = scipy_stats.ttest_1samp(np.log([1, 1.1, 1.21]), 0).confidence_interval()
    assert interval(1.0, 1.1, 1.21) == pytest.approx(np.exp(expected))
    assert interval([0.9, 1, 1.1], [0.9, 1, 1.1])[1] == pytest.approx(1.1 ** (2**-0.5))
    assert interval(*map(float, range(1, 7))) == [1, 6]


def test_a_newer_measurement_is_not_outvoted_by_an_older_ones_rounds():
    of = variant("fc", 1, 8, 8, 8, 8)
    write_run("a", [record(of, 1.0, round=n, finished=f"2026-01-0{n}") for n in (1, 2, 3)])
    write_run("a", [record(of, 0.5, finished="2026-02-01")], created="2100")
    assert list(paradnn.load("a").loc[0, ["step_seconds", "rounds"]]) == [0.5, 1]
