import pytest

from paradnn.hardware import host, stack
from paradnn.hardware.arithmetic import arithmetic_of
from paradnn.hardware.catalogue import UserPeaks, catalogue, chip_of_kind, compute_peak
from paradnn.protocol import brief, is_out_of_memory
from paradnn.runner.environment import plan_launch


def files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_catalogue_has_sources_and_matches_only_exactly():
    kinds = [kind for chip in catalogue() for kind in chip.kinds]
    assert len(kinds) == len(set(kinds)) and all(chip.sources for chip in catalogue())
    assert [chip_of_kind(kind).name for kind in ("TPU v5", "TPU v5 lite")] == ["TPU v5p", "TPU v5e"]
    assert chip_of_kind("NVIDIA L40") is None


def test_a_peak_is_the_users_then_the_catalogues_then_the_measured_one():
    half, user = chip_of_kind("TPU v3"), UserPeaks.checked({"BF16": 100}, None)
    assert compute_peak(half, "bfloat16", user, 1.0) == (50e12, "user")
    assert compute_peak(half, "bfloat16", UserPeaks(), 1.0) == (61.5e12, "catalogue")
    assert compute_peak(half, "float32", user, 1.0) == (1.0, "measured")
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


def test_googles_network_card_is_no_tpu(tmp_path):
    def pci(number, device):
        place = f"sys/bus/pci/devices/{number}"
        return files(tmp_path, {f"{place}/vendor": "0x1ae0\n", f"{place}/device": device})

    assert host.accelerator(pci(1, "0x0042")) is None
    assert host.accelerator(files(tmp_path, {"dev/nvidiactl": ""})) == "cuda"
    assert host.accelerator(pci(2, "0x0063")) == "tpu"


def test_auto_insists_on_an_accelerator_or_says_what_hides_it(monkeypatch):
    monkeypatch.setattr(host, "accelerator", lambda: "cuda")
    launch = plan_launch("auto", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"})
    assert (
        launch.variables["JAX_PLATFORMS"] == "cuda"
        and "XLA_CLIENT_MEM_FRACTION" not in launch.variables
    )
    assert "--device cpu" in str(launch.cannot_start("no plug-in"))
    assert (
        "CUDA_VISIBLE_DEVICES hides it" in plan_launch("auto", {"CUDA_VISIBLE_DEVICES": ""}).notice
    )
    monkeypatch.setattr(host, "accelerator", lambda: "tpu")
    launch = plan_launch("auto", {})
    assert "TPU_SKIP_MDS_QUERY" not in launch.variables
    assert "restart the kernel" in str(launch.cannot_start("already in use by process with pid 7"))


def test_the_broken_pair_is_mended_with_jax_pinned():
    (clash,) = stack.clashes({"jax": "0.11.1", "jaxlib": "0.11.1", "flax": "0.11.2"})
    assert clash.requirements == ("--upgrade", "flax>=0.12", "jax==0.11.1", "jaxlib==0.11.1")
    assert not stack.clashes({"jax": "0.7.2", "jaxlib": "0.7.2", "flax": "0.11.2"})
    assert stack.site({"COLAB_RELEASE_TAG": "", "KAGGLE_KERNEL_RUN_TYPE": ""}) == "Kaggle"


def test_out_of_memory_is_known_by_its_text_and_messages_lose_their_folders():
    assert is_out_of_memory("ValueError: RESOURCE_EXHAUSTED: hbm")
    assert not is_out_of_memory("Autotuning failed: no valid configuration")
    assert (
        brief("in /home/someone/work/m.py and /opt/x/y.so: 3 GB/s")
        == "in .../m.py and .../y.so: 3 GB/s"
    )
