"""Progress on standard error: a bar in a terminal or notebook, plain lines elsewhere."""

import importlib
import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from paradnn.spec.variant import Variant
from paradnn.store.records import Record
from paradnn.units import duration

# Drawing competes with a CPU that is being timed, so it is rare and has no thread of its own.
REDRAW_SECONDS = 1.0


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        # Rich's own live display needs ipywidgets in a notebook. An output that is
        # updated does not.
        self._cell: Any = None
        fitted = Column(ratio=1, no_wrap=True, overflow="ellipsis")
        self._bar = Progress(
            BarColumn(bar_width=12),
            TextColumn("{task.fields[counts]}", markup=False),
            TextColumn("{task.description}", markup=False, table_column=fitted),
            console=self._console,
            auto_refresh=False,
            transient=True,
            expand=True,
            disable=not self._live or self._console.is_jupyter,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("starting", total=None, counts="")
        self._total = self._done = self._failed = 0
        self._ended = False
        self._drawn = self._started = time.monotonic()
        self._budget_left: Callable[[], float] = lambda: math.inf

    def __enter__(self) -> Self:
        self._bar.start()
        if self._live and self._console.is_jupyter:
            self._cell = importlib.import_module("IPython.display").display(
                self._bar.make_tasks_table(self._bar.tasks), display_id=True
            )
        return self

    def __exit__(self, *exception: object) -> None:
        if self._cell:
            # A notebook keeps the bar, so it must not look busy.
            self._ended = True
            self.working_on("(ended)")
        elif self._live:
            self._bar.stop()

    def announce(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def expect(self, variants: int, budget_left: Callable[[], float]) -> None:
        """Add to the work to do."""
        if not self._total:
            self._started = time.monotonic()
        self._total += variants
        self._budget_left = budget_left

    def drop(self, variants: int) -> None:
        """Take from the work to do."""
        self._total -= variants

    def working_on(self, what: Variant | str) -> None:
        self._bar.update(self._task, description=str(what))
        self._draw()

    def finished(self, record: Record, ends_climb: bool = False) -> None:
        self._done += 1
        self._failed += record.status != "ok" and not ends_climb
        if self._live or record.was_skipped:
            return
        if record.status == "ok":
            outcome = f"{duration(median(record.samples))} per step"
        else:
            outcome = f"{record.status}: {record.detail}"
        self.announce(f"[{self._counts()}] {record.variant}: {outcome}")

    def tick(self) -> None:
        if time.monotonic() - self._drawn >= REDRAW_SECONDS:
            self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if self._live and self._total:
            self._bar.update(self._task, total=self._total, completed=self._done)
            self._bar.update(self._task, counts=self._counts())
        self._bar.refresh()
        if self._cell:
            self._cell.update(self._bar.make_tasks_table(self._bar.tasks))

    def _counts(self) -> str:
        left = self._budget_left()
        if self._done:
            pace = (time.monotonic() - self._started) / self._done
            left = min(left, pace * (self._total - self._done))
        counts = f"{self._done}/{self._total}, {self._failed} failed"
        if left == math.inf or self._ended or self._done == self._total:
            return counts
        return f"{counts}, {duration(max(round(left), 1))} left"
