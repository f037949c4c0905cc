"""The forms that attention runs in, and which of them a device uses."""

from collections.abc import Collection, Iterable
from enum import Enum

CUDNN, PALLAS, IN_BLOCKS = "cudnn-attention", "pallas-attention", "blocked-attention"
# These are libraries' kernels, which fail on some software stacks.
KERNELS = frozenset({CUDNN, PALLAS})

# What an imported result is taken to have used, unless it says otherwise.
ASSUMED_KERNEL = "assumed-fused-attention"
_FIRST_CUDNN_CAPABILITY = 8.0
_WIDEST_CUDNN_HEAD = 128
# Pallas's kernel takes lengths that are multiples of this.
PALLAS_TILE = 128
# A block of queries or keys: large enough to keep a device busy, and small enough for a TPU's
# vector memory.
BLOCK = 512
# From this length on, a sequence's scores outweigh all else that a layer stores.
LONG_SEQUENCE = 2048


class AttentionForm(Enum):
    PLAIN = "plain"
    # It skips the blocks that a causal mask hides, and holds one block of scores at a time.
    BLOCKS = "blocks"
    # It skips them too, and its scores never reach the device's memory.
    FUSED = "fused"

    @classmethod
    def of(cls, formulations: Iterable[str | None]) -> "AttentionForm":
        used = set(formulations)
        if used & {*KERNELS, ASSUMED_KERNEL}:
            return cls.FUSED
        return cls.BLOCKS if IN_BLOCKS in used else cls.PLAIN

    @property
    def skips_masked(self) -> bool:
        return self != AttentionForm.PLAIN


def block_for(window: int) -> int:
    """A row of blocks reaches one block beyond its window, so a short window gets small ones."""
    return min(max(1 << (window.bit_length() - 1), PALLAS_TILE), BLOCK) if window else BLOCK


def choose_attention(
    backend: str,
    capability: float | None,
    dtype: str,
    lengths: Collection[int],
    head_dims: Collection[int],
    without: Collection[str] = (),
) -> str | None:
    """The best formulation for whole sequences.

    `lengths` are those of the queries and the keys, and `head_dims` of the keys and the values.
    """
    head_dim = max(head_dims)
    is_possible = {
        CUDNN: (capability or 0) >= _FIRST_CUDNN_CAPABILITY
        and dtype in ("bfloat16", "float16")
        and head_dim == min(head_dims)
        and head_dim % 8 == 0
        and head_dim <= _WIDEST_CUDNN_HEAD,
        PALLAS: backend == "tpu"
        and dtype in ("bfloat16", "float32")
        and all(length % PALLAS_TILE == 0 for length in lengths),
        IN_BLOCKS: min(lengths) >= LONG_SEQUENCE,
    }
    return next((name for name, can in is_possible.items() if can and name not in without), None)
