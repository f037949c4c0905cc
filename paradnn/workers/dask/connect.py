"""Reaching a Dask scheduler, or starting a local one."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from paradnn.errors import InputError, RunError
from paradnn.hardware import nvml
from paradnn.workers.launch import on_free_gpus, own_cores, plan_launch

CONNECT_SECONDS = 20


@contextmanager
def connect(address: str, device: str) -> Iterator[Any]:
    """A client of the scheduler at `address`. `local` starts one, with a worker for each GPU."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--cluster needs Dask. Install it with: pip install 'dask[distributed]'"
        ) from None
    with ExitStack() as stack:
        target: Any = address
        if address.lower() == "local":
            # Dask leaves its workers' settings in this process, where they would slow later runs.
            stack.callback(_remove_added, set(os.environ))
            target = stack.enter_context(_local(distributed, device))
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise InputError(f"--cluster: {error}. Write tcp://HOST:PORT, or local.") from None
        except OSError as error:
            raise RunError(f"--cluster: {error}. Check that a Dask scheduler runs there.") from None
        yield stack.enter_context(client)


def _remove_added(before: set[str]) -> None:
    for name in set(os.environ) - before:
        del os.environ[name]


def environments_for(gpus: list[str]) -> list[dict[str, str]]:
    """Each GPU's worker has cores of its own, so that its compiling disturbs no other's timing."""
    return [
        {"CUDA_VISIBLE_DEVICES": uuid} | own_cores(number, len(gpus))
        for number, uuid in enumerate(gpus)
    ] or [{}]


def _local(distributed: Any, device: str) -> Any:
    launch = on_free_gpus(plan_launch(device), needed=1)
    visible = launch.variables.get("CUDA_VISIBLE_DEVICES")
    gpus = nvml.visible_uuids(visible) if launch.platform == "cuda" else []
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Dask's own limit would count the isolated worker's memory against the wrong process.
    options = loopback | {"nthreads": 1, "memory_limit": 0}
    scheduler = loopback | {"port": 0, "dashboard": False}
    return distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": scheduler},
        workers={
            number: {
                "cls": distributed.Nanny,
                "options": options | {"env": variables, "silence_logs": logging.ERROR},
            }
            for number, variables in enumerate(environments_for(gpus))
        },
        silence_logs=logging.ERROR,
    )
