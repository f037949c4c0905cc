"""A trace's operation events, and each one's share of the time."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

WINDOW = "paradnn_steps"


class Event(NamedTuple):
    """Times are in nanoseconds."""

    name: str
    start: float
    end: float


def read_events(trace: Any) -> tuple[list[Event], tuple[float, float]]:
    """The first device's operations in a `ProfileData`, and the start and end of the steps."""
    planes = {plane.name: plane for plane in trace.planes}
    devices = sorted(name for name in planes if re.fullmatch(r"/device:(GPU|TPU):\d+", name))
    host = planes.get("/host:CPU")
    events = list(_operations(planes[devices[0]] if devices else host))
    marks = [e for line in (host.lines if host else ()) for e in line.events if e.name == WINDOW]
    ends = [time for e in marks for time in (e.start_ns, e.start_ns + e.duration_ns)]
    # The device's clock is only roughly the host's, so the window is widened to hold every event.
    ends += [time for event in events for time in (event.start, event.end)]
    return events, (min(ends, default=0), max(ends, default=0))


def _operations(plane: Any) -> Iterator[Event]:
    for line in plane.lines if plane else ():
        on_tpu, on_gpu = "TPU" in plane.name, "GPU" in plane.name
        if (on_tpu and line.name != "XLA Ops") or (on_gpu and not line.name.startswith("Stream")):
            continue
        for event in line.events:
            if on_tpu:
                name = event.name.partition(" = ")[0].lstrip("%")
            else:
                name = dict(event.stats).get("hlo_op") or (event.name if on_gpu else None)
            if name and event.duration_ns > 0:
                yield Event(str(name), event.start_ns, event.start_ns + event.duration_ns)


def share_time(events: list[Event], containers: Collection[str]) -> Counter[str]:
    """Nanoseconds by name, adding up to the time in which anything ran.

    Concurrent events split their time evenly. A container's time belongs to what runs inside it.
    """
    edges = [
        (time, change, event.name)
        for event in events
        if event.name not in containers
        for time, change in ((event.start, 1), (event.end, -1))
    ]
    shares: Counter[str] = Counter()
    running: Counter[str] = Counter()
    last = 0.0
    for time, change, name in sorted(edges):
        for active in running:
            shares[active] += (time - last) / len(running)  # type: ignore[assignment]
        running[name] += change
        running, last = +running, time
    return shares
