"""NVML readings and the busy-GPU check, on a stand-in for the driver's library."""

from types import SimpleNamespace

import pynvml
import pytest
from helpers import FC

import paradnn
from paradnn.hardware import host, nvml


@pytest.fixture
def used(monkeypatch):
    """The share of each GPU's memory that is in use. A test may change it."""
    shares = {"GPU-aa": 0.0, "GPU-bb": 0.0}

    def not_supported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    functions = {
        "Count": lambda: len(shares),
        "HandleByIndex": lambda number: list(shares)[number],
        "HandleByUUID": lambda uuid: uuid,
        "UUID": lambda handle: handle,
        "MemoryInfo": lambda handle: SimpleNamespace(used=shares[handle] * 100, total=100),
        "MigMode": lambda handle: [int(handle == "GPU-bb")] * 2,
        "PowerUsage": lambda _: 70_500,
        "ClockInfo": lambda _, which: 1590 if which == pynvml.NVML_CLOCK_SM else 5000,
        "Temperature": not_supported,
        "TotalEnergyConsumption": lambda _: 2500,
        "CurrentClocksEventReasons": not_supported,
        # Idle, power cap and thermal.
        "CurrentClocksThrottleReasons": lambda _: 0x01 | 0x04 | 0x20,
        "ComputeRunningProcesses": lambda _: ["one", "two"],
    }
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", function, raising=False)
    monkeypatch.setattr(host, "accelerator", lambda: "cuda")
    for name in ("CUDA_VISIBLE_DEVICES", "XLA_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)
    return shares


def test_readings_are_in_si_units_and_what_a_card_lacks_is_left_out(used):
    gpu = nvml.Gpu("GPU-aa")
    assert gpu.readings() == {"power_watts": 70.5, "clock_hertz": 1.59e9, "memory_clock_hertz": 5e9}
    assert (gpu.joules(), gpu.processes()) == (2.5, 2)
    assert gpu.throttle_reasons() == ["power_cap", "thermal"]


def test_a_mig_slice_is_not_charged_its_cards_energy(used):
    gpu = nvml.Gpu("GPU-bb")
    assert gpu.joules() is None
    assert set(gpu.readings()) == {"clock_hertz", "memory_clock_hertz"}


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, "ab"), ("1", "b"), ("1, 0", "ba"), ("GPU-a", "a"), ("", ""), ("-1", "")],
)
def test_cuda_visible_devices_takes_numbers_and_uuids(used, visible, expected):
    assert nvml.visible_uuids(visible) == [f"GPU-{2 * letter}" for letter in expected]


def test_a_busy_gpu_is_avoided_and_refuses_only_a_sweep_that_needs_it(used, fake, monkeypatch):
    def run(devices):
        paradnn.run(FC | {"devices": devices}, out="out", device="gpu", report=False)
        return fake.launch.variables.get("CUDA_VISIBLE_DEVICES")

    assert run(1) is None
    used["GPU-aa"] = 0.75
    assert run(1) == "GPU-bb"
    for devices in (2, "all"):
        with pytest.raises(paradnn.RunError, match=r"75%.*1 of 2 free.*FRACTION=0\.15"):
            run(devices)
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.15")
    assert run(2) is None
