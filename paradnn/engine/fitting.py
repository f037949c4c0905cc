"""A step through the real TPU compiler, on a machine without a TPU."""

from functools import cache
from typing import Any

from paradnn.engine.compiling import Program, finish, trace
from paradnn.protocol import Job


@cache
def _devices(topology: str) -> list[Any]:
    from jax.experimental import topologies

    return list(topologies.get_topology_desc(platform="tpu", topology_name=topology).devices)


def compile_for(job: Job, topology: str) -> Program:
    """The compiler refuses, with an out-of-memory error, what does not fit."""
    return finish(trace(job, _devices(topology)[: job.variant["devices"]]))


def memory_on(job: Job, topology: str) -> dict[str, Any]:
    return compile_for(job, topology).fields
