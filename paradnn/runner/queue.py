"""The variants that a platform still lacks, in the order in which to measure them."""

from collections import deque
from collections.abc import Iterable, Sequence

from paradnn.spec.variant import Key, Variant


class Queue:
    """A fixed order. Several workers may take from it at once."""

    def __init__(self, variants: Iterable[Variant]) -> None:
        self._ready = deque(variants)
        # The variants that a model picked, which are no fair test of that model.
        self.chosen: set[Key] = set()

    def __len__(self) -> int:
        return len(self._ready)

    def unmeasured(self) -> int:
        """The most variants that it has yet to hand out."""
        return len(self)

    def refill(self) -> None:
        """Called when a worker has finished all that it took. A fixed order has nothing to add."""

    def take(self) -> Variant | None:
        try:
            return self._ready.popleft()
        except IndexError:
            return None

    def put_back(self, variants: Sequence[Variant]) -> None:
        self._ready.extendleft(reversed(variants))
