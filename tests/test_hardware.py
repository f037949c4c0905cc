import math
import sys

import pytest

import paradnn
from paradnn.error_text import cause_of, shorten
from paradnn.hardware import host, software
from paradnn.hardware.arithmetic import arithmetic_of
from paradnn.hardware.catalogue import UserPeaks, catalogue, chip_of_kind, compute_peak
from paradnn.hardware.chip_names import chip_called
from paradnn.runner.calibration import default_name
from paradnn.store.records import Cause, Device
from paradnn.workers.launch import plan_launch


def files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_catalogue_has_sources_and_matches_only_exactly():
    kinds = [kind for chip in catalogue() for kind in chip.kinds]
    assert len(kinds) == len(set(kinds))
    assert all(chip.sources for chip in catalogue())
    assert [chip_of_kind(kind).name for kind in ("TPU v5", "TPU v5 lite")] == ["TPU v5p", "TPU v5e"]
    assert chip_of_kind("NVIDIA L40") is None


def test_a_peak_is_the_users_and_then_the_catalogues():
    half, user = chip_of_kind("TPU v3"), UserPeaks.checked({"BF16": 100}, None)
    assert compute_peak(half, "bfloat16", user) == (50e12, "user")
    assert compute_peak(half, "bfloat16", UserPeaks()) == (61.5e12, "catalogue")
    assert compute_peak(None, "float32", user) is None


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("float32", "tpu"), ("bfloat16", False)),
        (("float16", "tpu"), ("bfloat16", True)),
        (("float32", "gpu", 8.0), ("tf32", False)),
        (("float32", "gpu", 8.0, True), ("float32", False)),
        (("float32", "gpu", 7.5), ("float32", False)),
        (("bfloat16", "gpu", 7.5), ("float32", True)),
        (("float16", "gpu", 7.5), ("float16", False)),
        (("bfloat16", "cpu"), ("float32", True)),
    ],
)
def test_the_arithmetic_that_really_runs(arguments, expected):
    assert arithmetic_of(*arguments) == expected


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage"),
    [
        ("0::/a/b", "a", "memory.max", "memory.current"),
        ("4:memory:/a/b", "memory/a", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    ],
)
def test_a_containers_limit_binds_even_on_a_parent_group(tmp_path, line, folder, limit, usage):
    group = {limit: "1000000", usage: "700000", "memory.stat": "inactive_file 200000\nanon 5"}
    files(tmp_path, {f"sys/fs/cgroup/{folder}/{name}": text for name, text in group.items()})
    memory = host.Memory(files(tmp_path, {"proc/self/cgroup": line}))
    assert (memory.total, memory.available()) == (1_000_000, 500_000)


def test_a_cpu_quota_limits_the_cores(tmp_path):
    assert (
        host.cores(
            files(tmp_path, {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"})
        )
        == 1
    )


def test_googles_network_card_and_display_are_no_tpus(tmp_path):
    def pci(number, device):
        place = f"sys/bus/pci/devices/{number}"
        return files(tmp_path, {f"{place}/vendor": "0x1ae0\n", f"{place}/device": device})

    assert host.accelerator(pci(1, "0x0042")) is None
    assert host.accelerator(pci(3, "0xa002")) is None
    assert host.accelerator(files(tmp_path, {"dev/nvidiactl": ""})) == "cuda"
    assert host.accelerator(pci(2, "0x0063")) == "tpu"


def test_auto_insists_on_an_accelerator_or_says_what_hides_it(monkeypatch):
    monkeypatch.setattr(host, "accelerator", lambda: "cuda")
    monkeypatch.setattr(software, "has_plugin", lambda _: True)
    launch = plan_launch("auto", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"})
    assert launch.variables["JAX_PLATFORMS"] == "cuda"
    assert "XLA_CLIENT_MEM_FRACTION" not in launch.variables
    assert "--device cpu" in str(launch.cannot_start("no plug-in"))
    assert (
        "CUDA_VISIBLE_DEVICES hides it" in plan_launch("auto", {"CUDA_VISIBLE_DEVICES": ""}).notice
    )
    monkeypatch.setattr(host, "accelerator", lambda: "tpu")
    launch = plan_launch("auto", {})
    assert "TPU_SKIP_MDS_QUERY" not in launch.variables
    assert "restart the kernel" in str(launch.cannot_start("already in use by process with pid 7"))


def test_the_broken_pair_is_fixed_with_jax_pinned():
    (clash,) = software.clashes({"jax": "0.11.1", "jaxlib": "0.11.1", "flax": "0.11.2"})
    assert clash.requirements == ("--upgrade", "flax>=0.12", "jax==0.11.1", "jaxlib==0.11.1")
    assert not software.clashes({"jax": "0.7.2", "jaxlib": "0.7.2", "flax": "0.11.2"})
    assert software.site({"COLAB_RELEASE_TAG": "", "KAGGLE_KERNEL_RUN_TYPE": ""}) == "Kaggle"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("ValueError: RESOURCE_EXHAUSTED: hbm", Cause.DEVICE_MEMORY),
        ("INTERNAL: CUDA_ERROR_OUT_OF_MEMORY", Cause.DEVICE_MEMORY),
        ("Autotuning failed: Failed to allocate 2 GiB", Cause.DEVICE_MEMORY),
        ("Autotuning failed: no valid configuration uses this memory layout", None),
        ("RESOURCE_EXHAUSTED: Shared memory size limit exceeded", Cause.KERNEL_LIMIT),
        ("RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem", Cause.KERNEL_LIMIT),
        ("RESOURCE_EXHAUSTED: would exceed memory (size=9) :: space=vmem", Cause.KERNEL_LIMIT),
        ("Autotuning failed: an illegal memory access was encountered", Cause.KERNEL_LIMIT),
        ("MemoryError: std::bad_alloc", Cause.HOST_MEMORY),
        ("open(/dev/vfio/0): Device or resource busy", Cause.DEVICE_BUSY),
    ],
)
def test_an_error_is_classified_by_its_text(message, cause):
    assert cause_of(message) == cause


def test_messages_lose_their_folders():
    assert (
        shorten("in /home/someone/work/m.py and /opt/x/y.so: 3 GB/s")
        == "in .../m.py and .../y.so: 3 GB/s"
    )


@pytest.mark.parametrize(("library", "found"), [("libcuda.so.1", "cuda"), ("libd3d12.so", None)])
def test_wsl2_has_a_cuda_gpu_if_it_has_nvidias_library(tmp_path, library, found):
    assert (
        host.accelerator(files(tmp_path, {"dev/dxg": "", f"usr/lib/wsl/lib/{library}": ""}))
        == found
    )


@pytest.mark.parametrize("present", ["cuda", "rocm"])
def test_without_a_plug_in_only_auto_outside_a_notebook_takes_the_cpu(monkeypatch, present):
    monkeypatch.setattr(host, "accelerator", lambda: present)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    launch = plan_launch("auto", {})
    assert launch.platform == "cpu"
    assert "plug-in for it is not installed" in launch.notice
    assert plan_launch("gpu", {}).platform == plan_launch("CUDA", {}).platform == present
    monkeypatch.setenv("COLAB_RELEASE_TAG", "some")
    assert plan_launch("auto", {}).platform == present


def test_a_post_release_of_a_plug_in_is_no_clash():
    versions = {"jax": "0.11.0", "jaxlib": "0.11.0"}
    assert not software.clashes(versions | {"jax-rocm7-plugin": "0.11.0.post1"})
    assert software.clashes(versions | {"jax-rocm7-plugin": "0.10.0"})


def test_an_mi250_never_gets_the_mi250xs_peak():
    def peak(kind):
        return compute_peak(chip_of_kind(f"AMD Instinct {kind}"), "float16", UserPeaks())

    assert (peak("MI250").value, peak("MI250X").value) == (181e12, 191.5e12)
    assert peak("MI250X/MI250") is None


def test_an_apple_chip_has_its_own_name(monkeypatch):
    monkeypatch.setattr(host.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(host.subprocess, "check_output", lambda *_, **__: "Apple M2 Pro\n")
    assert host.cpu_model() == "Apple M2 Pro"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("AMD EPYC", "AMD EPYC (family 25 model 1, 2 cores)"),
        (
            "Intel(R) Xeon(R) CPU @ 2.20GHz",
            "Intel(R) Xeon(R) CPU @ 2.20GHz (family 25 model 1, 2 cores)",
        ),
        ("AMD EPYC 7B12", "AMD EPYC 7B12 (2 cores)"),
    ],
)
def test_a_processor_without_a_model_number_is_named_by_its_generation(kind, name):
    assert default_name(Device(kind=kind, cores=2, generation="cpu family 25, model 1")) == name


def test_a_library_upgraded_in_a_live_kernel_is_seen(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for version in ("0.11.2", "0.12.0"):
        files(tmp_path, {"flax.dist-info/METADATA": f"Name: flax\nVersion: {version}\n"})
        assert software.installed()["flax"] == version


@pytest.mark.parametrize(
    "name", ["TPU v4 lite", "TPU 7", "TPU 8i", "TPU 8t", "B300", "GB200", "GB300", "RTX A6000"]
)
def test_the_newer_chips_are_in_the_catalogue(name):
    assert name.split()[-1] in chip_called(name).name


def test_eight_tpu_chips_are_put_in_the_order_of_their_ring(monkeypatch):
    from paradnn.engine.step import placement

    class Chip:
        platform, device_kind, core_on_chip, slice_index = "tpu", "TPU v5 lite", 0, 0

        def __init__(self, number):
            self.id, self.coords = number, (number % 2, number // 2, 0)

    monkeypatch.setattr(placement, "Mesh", lambda grid, names: [each.id for each in grid.flat])
    assert placement.mesh_of(list(map(Chip, range(8)))) == [0, 1, 2, 3, 7, 6, 5, 4]


def test_an_unknown_rate_gives_no_estimate_and_says_so():
    grid = dict(config="llama-3-8b", mode="infer", length=2048, batch_size=1, quantization="int8")
    table = paradnn.predict(sweep=grid, on=["4090", "5090", "B300"])
    older, newer, unknown = table["step_seconds"]
    assert newer < older
    assert math.isnan(unknown)
    assert any("B300: its int8 rate is unknown" in note for note in table.attrs["notes"])
