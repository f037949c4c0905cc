"""A trace's operation events, and each one's share of the time."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

WINDOW = "paradnn_steps"
# Nanoseconds by which a device's clock may differ from the host's.
CLOCK_SLACK = 20e6


class Event(NamedTuple):
    """Times are in nanoseconds. From `handed_on` it ran on other threads, until `end` at most."""

    name: str
    start: float
    end: float
    handed_on: float = math.inf


def read_events(trace: Any) -> tuple[list[Event], tuple[float, float]]:
    """The first device's operations in a `ProfileData`, and the start and end of the steps."""
    planes = {plane.name: plane for plane in trace.planes}
    devices = sorted(name for name in planes if re.fullmatch(r"/device:(GPU|TPU):\d+", name))
    host = planes.get("/host:CPU")
    events = list(_operations(planes[devices[0]] if devices else host))
    marks = [e for line in (host.lines if host else ()) for e in line.events if e.name == WINDOW]
    ends = [time for e in marks for time in (e.start_ns, e.start_ns + e.duration_ns)]
    events = [event for event in events if event.start >= min(ends, default=0) - CLOCK_SLACK]
    ends += [time for event in events for time in (event.start, event.end)]
    return events, (min(ends, default=0), max(ends, default=0))


def _operations(plane: Any) -> Iterator[Event]:
    if plane is None:
        return
    on_tpu, on_gpu = "TPU" in plane.name, "GPU" in plane.name
    wanted = "XLA Ops" if on_tpu else "Stream" if on_gpu else ""
    events = [
        (e, dict(e.stats))
        for line in plane.lines
        if line.name.startswith(wanted)
        for e in line.events
    ]
    # On a CPU an operation may hand its work to other threads and return. A marker has
    # its real end.
    ends = {stats.get("_c"): e.start_ns for e, stats in events if e.name.startswith("end: ")}
    for event, stats in events:
        if on_tpu:
            name = event.name.partition(" = ")[0].lstrip("%")
        else:
            name = stats.get("hlo_op") or (event.name if on_gpu else None)
        returned = event.start_ns + event.duration_ns
        end = max(returned, ends.get(stats.get("_p", ""), 0))
        if name and end > event.start_ns:
            yield Event(str(name), event.start_ns, end, returned)


def ended_by_users(events: list[Event], needs: Mapping[str, Collection[str]]) -> list[Event]:
    """`events`, each over by the time that another starts on its result.

    A CPU thread runs what an operation has unblocked before it marks that operation's end.
    """
    events, latest = sorted(events, key=lambda event: event.start), dict[str, int]()
    for number, event in enumerate(events):
        for name in latest.keys() & needs.get(event.name, ()):
            source = events[latest[name]]
            end = min(source.end, max(event.start, source.handed_on))
            events[latest[name]] = source._replace(end=end)
        latest[event.name] = number
    return events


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
