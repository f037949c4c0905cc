"""`submit`."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from paradnn.api.common import announce, listed
from paradnn.api.report import report
from paradnn.errors import InputError, RunError, suggest
from paradnn.runner.signals import unwinding_on_termination
from paradnn.scratch import scratch_folder
from paradnn.sites import cells
from paradnn.sites.clients import CLIENTS, MOST_SECONDS, SETUP_SECONDS, Client
from paradnn.sites.following import Follower
from paradnn.sites.payload import MOST_BYTES, payload
from paradnn.spec.portable import portable_files
from paradnn.spec.sweep import SweepLike
from paradnn.store import jobs
from paradnn.store.files import write_whole
from paradnn.store.reader import read_folder
from paradnn.store.writer import RunWriter
from paradnn.units import parse_duration
from paradnn.workers.cpu_tasks import open_sweep

NOTEBOOK = "notebook"
TARGETS = (NOTEBOOK, *(f"{site}:{name}" for site in CLIENTS for name in CLIENTS[site].machines))
# Other spellings, such as the clients' own.
_SPELLINGS = {
    f"colab:{chip}{end}": f"colab:{chip}" for chip in ("v5e", "v6e") for end in ("1", "-1")
}


def submit(
    sweep: SweepLike | None = None,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    to: str | Iterable[str],
    out: str | os.PathLike[str] | None = None,
    budget: str | float | None = None,
) -> Path:
    """Run a sweep on Kaggle or Colab, or write a notebook that does.

    With `to="notebook"`, `out` is that notebook, which carries paradnn and the sweep. Otherwise
    `to` names machines, such as `["kaggle:tpu", "kaggle:t4"]`. Each gets a private job with the
    whole `budget`, their results go into the run folder `out`, and its report's path is returned.
    Calling it again picks up a job that is still going, and continues one that was cut short.
    `model` and `axes` are as for `plan`.
    """
    targets = _targets(to)
    seconds = math.inf if budget is None else parse_duration(budget, "--budget")
    time_allowed = budget if budget is None or isinstance(budget, str) else f"{seconds:.15g}s"
    grids = open_sweep(sweep, model=model, axes=axes)
    files = {f"{jobs.CARRIED_SWEEP}/{name}": code for name, code in portable_files(grids).items()}
    file_name = f"{grids.name}.toml"
    extras = {grid.plugin.extra for grid in grids.grids if grid.plugin and grid.plugin.extra}
    packed = partial(payload, extras=extras)
    if targets == [NOTEBOOK]:
        path = Path(f"{grids.name}.ipynb" if out is None else out)
        if path.suffix != ".ipynb":
            raise InputError(f"--out: {path} is no notebook's name. End it with .ipynb.")
        text = cells.notebook(file_name, time_allowed, packed(files, references=cells.REFERENCES))
        write_whole(path, _small_enough(text).encode())
        return path

    def start(client: Client, name: str, state: jobs.JobState) -> None:
        script = partial(cells.script, file_name, time_allowed, device=client.device)
        earlier = jobs.results_to_carry(run, state.platforms)
        code, after = script(packed(files | earlier)), None
        if client.is_detached and len(code) > MOST_BYTES:
            # The site attaches the last job's output instead.
            code, after = _small_enough(script(packed(files))), state.last
        client.start(name, code, min(seconds + SETUP_SECONDS, MOST_SECONDS), after)

    run = Path("results", grids.name) if out is None else Path(out)
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    follower = Follower(run, start, digest, announce)
    with unwinding_on_termination(), RunWriter(run):
        known = jobs.Jobs.of(run)
        states = {name: known.states.setdefault(name, jobs.JobState()) for name in targets}
        clients = {name: _client(name) for name in targets if states[name].finished != digest}
        for name, state in states.items():
            announce(f"{name}: {_intention(clients.get(name), state, grids.name, time_allowed)}")
        running = (name for name, state in known.states.items() if state.pending)
        left_over = {n: _client(n) for n in running if n.startswith("colab") and n not in clients}
        follower.follow(clients, left_over, known)
    page = report(run, out=run / "report") if read_folder(run, []) else None
    if follower.failures or page is None:
        lines = [f"{name}: {why}" for name, why in follower.failures.items()]
        kept = f"What was measured is in {page}." if page else "Nothing was measured."
        raise RunError("\n".join([*lines, kept]))
    return page


def _targets(to: str | Iterable[str]) -> list[str]:
    targets = []
    for given in listed(to):
        plain = given.strip().lower()
        if (target := _SPELLINGS.get(plain, plain)) not in TARGETS:
            raise InputError(f"--to: unknown place {given!r}. {suggest(given, TARGETS)}")
        targets.append(target)
    targets = list(dict.fromkeys(targets))
    if not targets or (NOTEBOOK in targets and len(targets) > 1):
        raise InputError("--to: name either notebook alone, or machines such as kaggle:t4.")
    return targets


def _client(target: str) -> Client:
    site, _, machine = target.partition(":")
    return CLIENTS[site](machine, Path(tempfile.mkdtemp(dir=scratch_folder())))


def _intention(client: Client | None, state: jobs.JobState, sweep: str, budget: str | None) -> str:
    if client is None:
        return f"{sweep} is finished there, so no job is started."
    if state.pending and client.is_detached:
        return f"picking up the job {state.pending}."
    cost = (
        "It counts against your quota, and goes on if you close this computer."
        if client.is_detached
        else "It is billed until it is stopped, which this command does when it ends."
    )
    return (
        f"starting a private job on {client.machines[client.machine][1]}, to "
        f"{'continue' if state.platforms else 'run'} {sweep} "
        f"{f'for up to {budget}' if budget else 'to its end'}. {cost}"
    )


def _small_enough(source: str) -> str:
    if len(source.encode()) > MOST_BYTES:
        raise InputError(
            f"With this sweep and its plug-ins, the code to send has {len(source):,} bytes. "
            f"The limit is {MOST_BYTES:,}, so move large tables out of the plug-ins."
        )
    return source
