"""A seeded order of a sweep's variants in which every prefix is a fair sample.

Families take turns, and so do the grids of one family. Within a grid each axis shows all of its
values before it repeats one, and among those it prefers the value that has least often met the
values already chosen for the other axes. A ladder gives its smallest batches first.
A study of comparisons keeps the order that its author gave it.
"""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from paradnn.errors import InputError
from paradnn.spec.sweep import Grid, Sweep, distinct
from paradnn.spec.variant import Variant

# Past this many points of a grid, a plain shuffle is as even and far cheaper.
BALANCED_POINTS = 512
ATTEMPTS = 8


def check_sample(sample: int | None) -> None:
    if sample is not None and sample < 1:
        raise InputError(f"--sample: {sample} is too few. Ask for 1 or more variants.")


def sampled(sweep: Sweep, sample: int | None = None, seed: int = 0) -> Iterator[Variant]:
    """The first `sample` variants of the space-filling order, or all of them."""
    check_sample(sample)
    most = None if sample is None else min(sample, 2**62)
    if sweep.is_study:
        return itertools.islice(sweep, most)
    families: dict[str, list[Iterator[Variant]]] = {}
    for grid in sweep.grids:
        families.setdefault(grid.family, []).append(_grid_order(grid, seed))
    turns = _take_turns(distinct(_take_turns(grids)) for grids in families.values())
    return itertools.islice(turns, most)


def _take_turns(streams: Iterable[Iterator[Variant]]) -> Iterator[Variant]:
    turns = itertools.chain.from_iterable(itertools.zip_longest(*streams))
    # A stream that has ended fills its later turns with None.
    return filter(None, turns)


def _grid_order(grid: Grid, seed: int) -> Iterator[Variant]:
    if grid.ladder is not None:
        yield from sorted(grid, key=lambda variant: variant["batch_size"])
        return
    # NumPy freezes RandomState's streams, so every machine draws the same sample and runs pair up.
    random = np.random.RandomState(zlib.crc32(f"{seed} {grid.family}".encode()))
    size = math.prod(grid.shape)
    shuffled = random.permutation(size)
    taken = np.zeros(size, dtype=bool)
    balance = _Balance(grid.shape, random)
    for _ in range(min(size, BALANCED_POINTS)):
        for attempt in range(ATTEMPTS):
            point = balance.propose(mind_pairs=attempt == 0)
            if not taken[np.ravel_multi_index(point, grid.shape)]:
                break
        else:
            free = shuffled[~taken[shuffled]][0]
            point = tuple(int(index) for index in np.unravel_index(free, grid.shape))
        taken[np.ravel_multi_index(point, grid.shape)] = True
        balance.add(point)
        yield grid.at(point)
    rest = np.unravel_index(shuffled[~taken[shuffled]], grid.shape)
    yield from map(grid.at, zip(*(indices.tolist() for indices in rest), strict=True))


class _Balance:
    """How often each value, and each pair of values of two axes, has been used."""

    def __init__(self, shape: tuple[int, ...], random: np.random.RandomState) -> None:
        self._shape = shape
        self._random = random
        self._uses = {axis: np.zeros(size) for axis, size in enumerate(shape) if size > 1}
        self._meetings = {
            (a, b): np.zeros((shape[a], shape[b])) for a, b in itertools.combinations(self._uses, 2)
        }

    def propose(self, mind_pairs: bool) -> tuple[int, ...]:
        point = [0] * len(self._shape)
        for axis, uses in self._uses.items():
            candidates = np.flatnonzero(uses == uses.min())
            cost = self._random.random_sample(len(candidates))
            for earlier in self._uses:
                if mind_pairs and earlier < axis:
                    cost += self._meetings[earlier, axis][point[earlier], candidates]
            point[axis] = int(candidates[cost.argmin()])
        return tuple(point)

    def add(self, point: tuple[int, ...]) -> None:
        for axis, uses in self._uses.items():
            uses[point[axis]] += 1
        for (a, b), meetings in self._meetings.items():
            meetings[point[a], point[b]] += 1
