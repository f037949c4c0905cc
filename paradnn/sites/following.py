"""Starting jobs, following them to their end, and bringing their results into one run."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from paradnn.errors import ParadnnError, RunError
from paradnn.sites.clients import Client
from paradnn.store import jobs

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 2, 30
# A laptop that wakes up has no network at first.
MOST_FAILED_LOOKS = 8


@dataclass
class Follower:
    """`start` takes a client, the name of its new job, and what is known of its earlier ones."""

    run: Path
    start: Callable[[Client, str, jobs.JobState], None]
    sweep_digest: str
    announce: Callable[[str], None]
    # By target, why its job failed.
    failures: dict[str, str] = field(default_factory=dict)

    def follow(
        self, clients: Mapping[str, Client], left_over: Mapping[str, Client], known: jobs.Jobs
    ) -> None:
        """`left_over` are machines that a killed command left running, and that are not wanted."""
        self._known, self._said, self._failed_looks = known, dict[str, str](), dict[str, int]()
        for target, client in left_over.items():
            self._stop(target, client)
        with ExitStack() as ends:
            active = {}
            for target, client in clients.items():
                ends.callback(self._stop, target, client)
                if self._attempt(self._begin, target, client):
                    active[target] = client
            wait = FIRST_WAIT_SECONDS
            while active := {t: c for t, c in active.items() if self._attempt(self._look, t, c)}:
                time.sleep(wait)
                wait = min(2 * wait, LONGEST_WAIT_SECONDS)

    def _attempt(self, step: Callable[[str, Client], bool], target: str, client: Client) -> bool:
        """One job's failure must not cost another its results."""
        try:
            return step(target, client)
        except ParadnnError as error:
            self.failures[target] = str(error)
            # If that fails, it is tried once more at the end.
            with suppress(ParadnnError):
                self._stop(target, client)
            return False

    def _begin(self, target: str, client: Client) -> bool:
        state = self._known.states[target]
        self._stop(target, client)
        if state.pending:
            return True
        name, state.sweep = jobs.new_job_name(client.machine), self.sweep_digest
        if not client.is_detached:
            # Noted first, so that its machine is stopped even if this process is killed.
            self._note(state, name)
        self.start(client, name, state)
        self._note(state, name)
        return True

    def _look(self, target: str, client: Client) -> bool:
        """Whether the job is still going."""
        state = self._known.states[target]
        try:
            progress = client.progress(str(state.pending))
            if progress is None or not client.is_detached:
                self._fetch(client, state)
        except RunError as error:
            self._failed_looks[target] = self._failed_looks.get(target, 0) + 1
            if self._failed_looks[target] < MOST_FAILED_LOOKS:
                return True
            raise RunError(
                f"{error}\nThe same command picks the job up again. If it no longer exists, "
                f"delete {self.run / 'jobs.json'}, which costs no results."
            ) from None
        self._failed_looks[target] = 0
        if progress is None:
            self._release(target, client)
            progress = self._conclude(client, state)
        if progress != self._said.get(target):
            self._said[target] = progress
            self.announce(f"{target}: {progress}")
        return state.pending is not None

    def _fetch(self, client: Client, state: jobs.JobState) -> None:
        client.fetch(str(state.pending))
        if (fetched := client.folder / jobs.JOB_RESULTS).exists():
            platforms = [*state.platforms, *jobs.add_fetched(self.run, fetched)]
            state.last, state.platforms = state.pending, sorted(set(platforms))
            self._known.save(self.run)

    def _conclude(self, client: Client, state: jobs.JobState) -> str:
        file = client.folder / jobs.JOB_OUTCOME
        outcome = jobs.Outcome.model_validate_json(file.read_bytes()) if file.exists() else None
        has_results = state.last == state.pending
        if outcome and not (outcome.error or outcome.unmeasured):
            state.finished = state.sweep
        self._note(state, None)
        if outcome and outcome.error:
            raise RunError(f"The job failed: {outcome.error}")
        if not (outcome or has_results):
            log = "".join(each.read_text(errors="replace") for each in client.folder.glob("*.log"))
            raise RunError(f"The job ended without results. Its log ends: {log[-600:].strip()}")
        if state.finished == self.sweep_digest:
            return "finished"
        why = "it ended with variants left" if outcome else "the site cut it short"
        return f"{why}. The same command continues it."

    def _stop(self, target: str, client: Client) -> None:
        """A job that depends on this command gives up its results and its machine."""
        state = self._known.states[target]
        if state.pending and not client.is_detached:
            try:
                self.announce(f"{target}: fetching its results, and stopping the machine")
                self._fetch(client, state)
            finally:
                self._release(target, client)
            self._note(state, None)
            (client.folder / jobs.JOB_OUTCOME).unlink(missing_ok=True)

    def _release(self, target: str, client: Client) -> None:
        if said := client.stop(str(self._known.states[target].pending)):
            self.announce(f"{target}: {said}")

    def _note(self, state: jobs.JobState, pending: str | None) -> None:
        state.pending = pending
        self._known.save(self.run)
