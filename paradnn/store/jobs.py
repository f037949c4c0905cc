"""The files of a job on another machine, and what a run folder remembers of its jobs."""

import uuid
from pathlib import Path

from pydantic import BaseModel, Field

from paradnn.errors import InputError
from paradnn.store.files import encode_file, write_closed, write_whole
from paradnn.store.reader import missing_from, read_files, read_folder
from paradnn.store.source import locate

# What a job leaves in its working folder. The first is renewed while it runs.
JOB_RESULTS, JOB_OUTCOME = "paradnn-results.zip", "paradnn-outcome.json"
# The folders of a notebook's payload that hold the sweep, and the results that a job continues.
CARRIED_SWEEP, CARRIED_RESULTS = "sweep", "results"


class Outcome(BaseModel):
    """A job that the site cut short leaves none."""

    unmeasured: int = 0
    error: str | None = None


class JobState(BaseModel):
    """Of the jobs for one machine of one site. It holds no credential, and no user's name."""

    # The name of the one that was started, and whose results have not been fetched.
    pending: str | None = None
    # The last that gave results, and the platforms that they were stored under.
    last: str | None = None
    platforms: list[str] = []
    # Digests of the sweep that the last job was given, and of the one that has been finished.
    sweep: str | None = None
    finished: str | None = None


class Jobs(BaseModel):
    """By the value of `--to`."""

    states: dict[str, JobState] = Field(default_factory=dict)

    @classmethod
    def of(cls, run: Path) -> "Jobs":
        file = run / "jobs.json"
        try:
            return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()
        except ValueError:
            raise InputError(
                f"{file}: damaged. Delete it, and stop any of this run's jobs on the site itself."
            ) from None

    def save(self, run: Path) -> None:
        write_whole(run / "jobs.json", self.model_dump_json(indent=1).encode())


def new_job_name(machine: str) -> str:
    return f"paradnn-{machine}-{uuid.uuid4().hex[:8]}"


def add_fetched(run: Path, fetched: Path) -> list[str]:
    """Store the records that the run lacks, and return the names of the zip's platforms."""
    # A line that was being written when the zip was made is in the next one.
    files = list(read_files(locate(fetched), notices=[]))
    for file in missing_from(read_folder(run, []), files):
        write_closed(run, file.header, file.records)
    return [file.header.platform for file in files]


def results_to_carry(run: Path, platforms: list[str]) -> dict[str, bytes]:
    files = (file for file in read_folder(run, []) if file.header.platform in platforms)
    return {
        f"{CARRIED_RESULTS}/{number}.jsonl": encode_file(file.header, file.records)
        for number, file in enumerate(missing_from([], files))
    }
