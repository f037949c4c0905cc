"""Steps whose batch comes from the host each time, sent ahead while earlier steps run."""

import itertools
from collections import deque
from typing import Any

import jax
import numpy as np

from paradnn.engine.step.build import BATCH, Step
from paradnn.engine.step.values import put
from paradnn.engine.timing.timer import Stepper

PREFETCH = 2


class FedStepper(Stepper):
    def __init__(self, step: Step, resident: Stepper) -> None:
        super().__init__(resident.function, resident.carried, resident.fixed)
        leaves = jax.tree_util.tree_leaves_with_path(step.fixed)
        fed = {n: leaf for n, (path, leaf) in enumerate(leaves) if path[0].key in BATCH}
        self._shardings = {n: leaf.sharding for n, leaf in fed.items()}
        batch = {n: _on_host(self.fixed[n]) for n in fed}
        # More copies than are in flight, so that no transfer reads the memory that the last did.
        ring = [{n: part.copy() for n, part in batch.items()} for _ in range(PREFETCH + 1)]
        self._batches = itertools.cycle(ring)
        self._queue = deque(self._send() for _ in range(PREFETCH))

    def _send(self) -> list[Any]:
        fixed = list(self.fixed)
        for index, part in next(self._batches).items():
            fixed[index] = put(part, self._shardings[index])
        return fixed

    def run_and_wait(self, steps: int) -> None:
        carried = self.carried
        for _ in range(steps):
            carried = self.function(carried, self._queue.popleft())
            self._queue.append(self._send())
        # A block pays for as many transfers as steps. Else one would go on, untimed, after it.
        self.carried = jax.block_until_ready((carried, list(self._queue)))[0]


def _on_host(array: jax.Array) -> Any:
    """Of an array over several hosts, only this host's part is filled, and only that is sent."""
    whole = np.zeros(array.shape, array.dtype)
    for shard in array.addressable_shards:
        whole[shard.index] = shard.data
    return whole
