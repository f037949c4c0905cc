"""Kaggle's and Colab's own clients, called as programs. Several of their failures exit with 0."""

import json
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from paradnn.errors import RunError
from paradnn.runner.signals import uninterrupted
from paradnn.store.jobs import JOB_OUTCOME, JOB_RESULTS

# Installing comes before a job's budget starts. No site lets a job last over twelve hours.
SETUP_SECONDS, MOST_SECONDS = 1800, 12 * 3600


class Client(ABC):
    """One job on one machine. `name` is the job's name on the site."""

    program: str
    package: str
    # By our name for a machine: the client's name for it, and ours in full. The clients check no
    # name, and rent another machine in place of one that they do not know.
    machines: dict[str, tuple[str, str]]
    # Whether a job goes on without this command.
    is_detached: bool

    def __init__(self, machine: str, folder: Path) -> None:
        self.machine, self.folder = machine, folder
        self.device = "tpu" if "TPU" in self.machines[machine][1] else "gpu"
        if not shutil.which(self.program):
            raise RunError(f"`{self.program}` was not found. Run `pip install {self.package}`.")

    def _call(self, *arguments: str, expect: str = "") -> re.Match[str]:
        """The match of `expect` in what the client printed. It never gets to ask a question."""
        command, said = [self.program, *arguments], "it gave no answer in ten minutes"
        try:
            ended = subprocess.run(command, input=b"", capture_output=True, timeout=600)
        except subprocess.TimeoutExpired:
            pass
        else:
            said = (ended.stdout + ended.stderr).decode(errors="replace").strip()
            if not ended.returncode and (found := re.search(expect, said)):
                return found
        raise RunError(f"`{' '.join(command[:3])}` failed: {said[-600:]}")

    @abstractmethod
    def start(self, name: str, script: str, seconds: float, after: str | None) -> None:
        """`after` is an earlier job whose results this one needs."""

    @abstractmethod
    def progress(self, name: str) -> str | None:
        """What the job is doing, or None once it has ended."""

    @abstractmethod
    def fetch(self, name: str) -> None:
        """Bring the job's files into `folder`, with its log as a `.log`."""

    def stop(self, name: str) -> str | None:
        """Give up a machine that would be billed, and say how that went."""
        return None


def _counts(log: str) -> str:
    found = re.findall(r"\[(\d+/\d+, \d+ failed)", log)
    return f"running, {found[-1]}" if found else "running"


class Kaggle(Client):
    program, package, is_detached = "kaggle", "kaggle", True
    machines = {  # noqa: RUF012
        "t4": ("NvidiaTeslaT4", "two NVIDIA T4s"),
        "tpu": ("TpuV5E8", "a TPU v5e of eight chips"),
    }

    def __init__(self, machine: str, folder: Path) -> None:
        super().__init__(machine, folder)
        try:
            self._user = self._call("config", "view", expect=r"username: (?!None\b)(\S+)")[1]
        except RunError as error:
            raise RunError(f"{error}\nIf it is not logged in, run `kaggle auth login`.") from None

    def start(self, name: str, script: str, seconds: float, after: str | None) -> None:
        about = dict(id=f"{self._user}/{name}", title=name, code_file="job.py", language="python")
        flags = {"is_private": True, "enable_internet": True, f"enable_{self.device}": True}
        sources = {"kernel_sources": [f"{self._user}/{after}"] if after else []}
        metadata = json.dumps({**about, "kernel_type": "script", **flags, **sources})
        (self.folder / "kernel-metadata.json").write_text(metadata)
        (self.folder / "job.py").write_text(script, encoding="utf-8")
        limit = ["-t", f"{seconds:.0f}"] if seconds < MOST_SECONDS else []
        push = ["-p", str(self.folder), "--accelerator", self.machines[self.machine][0], *limit]
        self._call("kernels", "push", *push, expect="successfully pushed")

    def progress(self, name: str) -> str | None:
        job = f"{self._user}/{name}"
        state = self._call("kernels", "status", job, expect=r"KernelWorkerStatus\.(\w+)")[1]
        if state == "RUNNING":
            with suppress(RunError):
                return _counts(self._call("kernels", "logs", job).string)
            return "running"
        return {"QUEUED": "queued", "NEW_SCRIPT": "queued", "CANCEL_REQUESTED": "ending"}.get(state)

    def fetch(self, name: str) -> None:
        wanted = ["-p", str(self.folder), "--file-pattern", f"{JOB_RESULTS}|{JOB_OUTCOME}"]
        self._call("kernels", "output", f"{self._user}/{name}", *wanted, "--force")


class Colab(Client):
    program, package, is_detached = "colab", "google-colab-cli", False
    machines = {name.lower(): (name, f"an NVIDIA {name}") for name in ("T4", "L4", "A100", "H100")}  # noqa: RUF012
    machines |= {"g4": ("G4", "an NVIDIA RTX PRO 6000")}
    machines |= {name: (f"{name}1", f"a TPU {name} of one chip") for name in ("v5e", "v6e")}
    _running: "subprocess.Popen[bytes] | None" = None

    def start(self, name: str, script: str, seconds: float, after: str | None) -> None:
        machine = f"--{self.device}", self.machines[self.machine][0]
        # It keeps the terminal, since it may ask the user to log in.
        if subprocess.run(["colab", "new", "-s", name, *machine]).returncode:
            raise RunError("`colab new` failed, for the reason above.")
        (code := self.folder / "job.py").write_text(script, encoding="utf-8")
        command = ["colab", "exec", "-s", name, "-f", str(code), "--timeout", f"{seconds:.0f}"]
        with (self.folder / "job.log").open("wb") as log:
            self._running = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def progress(self, name: str) -> str | None:
        if self._running is None or self._running.poll() is not None:
            return None
        return _counts((self.folder / "job.log").read_text(errors="replace"))

    def fetch(self, name: str) -> None:
        for file in (JOB_RESULTS, JOB_OUTCOME):
            # The outcome is there only at the end, and a machine that was lost has neither.
            with suppress(RunError):
                self._call("download", "-s", name, f"/content/{file}", str(self.folder / file))

    def stop(self, name: str) -> str | None:
        if self._running:
            self._running.kill()
            self._running.wait()
        try:
            with uninterrupted():
                said = self._call("stop", "-s", name).string
        except RunError as error:
            remedy = f"It may still be billed. Run `colab stop -s {name}`."
            raise RunError(f"{error}\n{remedy}") from None
        # The client forgets a machine on some errors, without giving it up.
        unsure = (
            "the client knows no such machine. Check with `colab sessions` that none is billed."
        )
        return "the machine is stopped" if "Session terminated" in said else unsure


CLIENTS: dict[str, type[Client]] = {"kaggle": Kaggle, "colab": Colab}
