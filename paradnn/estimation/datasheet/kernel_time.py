"""How long one kernel takes on a chip. Every function takes arrays of kernels.

A shape is (batch, rows, inner, columns), and rates are those of one device.
"""

import numpy as np

from paradnn.arrays import Floats, Words
from paradnn.estimation.datasheet.constants import Constants
from paradnn.hardware.catalogue import GIGA, Chip

_GPU_TILES = ((128, 128), (128, 64), (64, 64), (64, 32), (32, 32))
# Wide loads need rows of a multiple of this many elements.
ALIGNMENT = 8
# A GPU streams a large matrix past a few rows without tiles, as in decoding. On every GPU that was
# timed so, the bandwidth limits that kernel, so its arithmetic takes at most a share of its time.
FEW_ROWS, LARGE_MATRIX_ELEMENTS, STREAMING_COMPUTE_SHARE = 8, 2**21, 0.7
# For a message between hosts. No such link was timed, so this is the usual figure for RDMA.
NETWORK_LATENCY = 10e-6


def _geometry(chip: Chip) -> tuple[tuple[tuple[int, int], ...], int]:
    """The tiles of a result that one core works on, either way round, and the inner step."""
    if chip.backend == "tpu":
        return ((chip.matrix_side, 8),), chip.matrix_side
    return (_GPU_TILES, 8) if chip.backend == "gpu" else (((16, 4),), 1)


def _matmul_waste(shape: Floats, chip: Chip, fit: Constants) -> Floats:
    """A matmul's time over that of its FLOPs at the sustained rate, with the best size of tile.

    Tiles are padded, small ones reuse less, and the last wave of them leaves cores idle.
    """
    batch, rows, inner, columns = shape
    tiles, step = _geometry(chip)
    cores, best = chip.cores / chip.devices_per_chip, np.inf
    largest = 1 / tiles[0][0] + 1 / tiles[0][1]
    for height, width in {*tiles, *(tile[::-1] for tile in tiles)}:
        waves = batch * np.ceil(rows / height) * np.ceil(columns / width) / cores
        # With less than one wave, splitting the inner dimension puts some idle cores to work.
        paid = np.where(
            waves < 1,
            waves ** fit["split_power"],
            waves + fit["last_wave"] * (np.ceil(waves) - waves),
        )
        loading = 1 + fit["tile_overhead"] * (1 / height + 1 / width - largest)
        best = np.minimum(best, paid * cores * height * width * loading)
    depth = np.ceil(inner / step) * step + fit["prologue"]
    is_ragged = (inner % ALIGNMENT > 0) | (columns % ALIGNMENT > 0)
    padded = best * depth / (batch * rows * inner * columns)
    return np.asarray(padded * np.where(is_ragged, fit["ragged"], 1))


def matmul(
    shape: Floats, flops: Floats, moved: Floats, rate: float, chip: Chip, fit: Constants
) -> tuple[Floats, Floats]:
    """The seconds of its arithmetic, and those of its memory traffic."""
    compute = flops * _matmul_waste(shape, chip, fit) / (rate * fit["rate_share"])
    memory = moved / (chip.bytes_per_second * fit["bandwidth_share"])
    if chip.backend == "gpu":
        batch, rows, inner, columns = shape
        streamed = np.maximum(flops / (rate * fit["rate_share"]), STREAMING_COMPUTE_SHARE * memory)
        # A smaller matrix takes at most as long as the smallest that is streamed.
        streamed *= np.maximum(LARGE_MATRIX_ELEMENTS / (batch * inner * columns), 1)
        compute = np.where(rows <= FEW_ROWS, np.minimum(compute, streamed), compute)
    return compute, memory


def convolution(
    shape: Floats, flops: Floats, moved: Floats, rate: float, chip: Chip, fit: Constants
) -> tuple[Floats, Floats]:
    """The same for a convolution, as the matmul of its patches."""
    compute, memory = matmul(shape, flops, moved, rate, chip, fit)
    compute = compute * fit["convolution"]
    if chip.backend == "cpu":
        return compute, memory
    # One channel at a time is no work for a matrix unit, and has a kernel of its own.
    is_depthwise = (shape[0] > 1) & (shape[1:].min(axis=0) <= 1)
    by_channel = flops / (chip.vector_rate * fit["depthwise_share"])
    return np.where(is_depthwise, by_channel, compute), memory * fit["convolution_traffic"]


def fused_attention(
    shape: Floats, flops: Floats, moved: Floats, rate: float, chip: Chip, fit: Constants
) -> tuple[Floats, Floats]:
    """The same for attention. It takes a long sequence to reach the rate."""
    _, _, head_dim, keys = shape
    side = chip.matrix_side if chip.backend == "tpu" else 1
    padding = np.ceil(head_dim / side) * side / head_dim
    compute = flops * padding * (1 + fit["attention_ramp"] / keys) / (rate * fit["attention_share"])
    return compute, moved / (chip.bytes_per_second * fit["attention_bandwidth_share"])


def overlapped(first: Floats, second: Floats, power: float) -> Floats:
    """Between their sum, at a power of 1, and the longer of the two."""
    longer = np.maximum(np.maximum(first, second), 1e-30)
    return longer * (1 + (np.minimum(first, second) / longer) ** power) ** (1 / power)


def collective(names: Words, shape: Floats, chip: Chip, fit: Constants) -> tuple[Floats, Floats]:
    """The seconds of sending its bytes, and of waiting. `shape` is (devices, stride, bytes, 0).

    It goes round the devices that are linked, and then each one's part crosses the network.
    """
    devices, stride, size, _ = shape
    linked = np.clip(chip.linked_devices / stride, 1, devices)
    groups, rounds = devices / linked, np.where(names == "all-reduce", 2, 1)
    by_link, by_network = (linked - 1) / linked, (groups - 1) / devices
    is_exchange, is_shift = names == "all-to-all", names == "collective-permute"
    by_link = np.select([is_exchange, is_shift], [(linked - 1) / devices, groups == 1], by_link)
    by_network = np.select([is_exchange, is_shift], [1 - 1 / groups, groups > 1], by_network)
    per_gigabyte = by_link / chip.link_gbs + by_network / chip.network_gbs
    sending = rounds * size * per_gigabyte / GIGA * chip.devices_per_chip / fit["link_share"]
    hops = np.where(is_shift, 1, rounds * (linked - 1))
    waiting = fit["link_latency"] + hops * fit["hop_latency"]
    return sending, waiting + rounds * np.log2(groups) * NETWORK_LATENCY
