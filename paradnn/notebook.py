"""What the notebook needs of Colab and Kaggle.

Nothing here imports JAX, so the device stays free.
"""

import html
import importlib
import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import paradnn
from paradnn.errors import ParadnnError
from paradnn.hardware import software
from paradnn.reporting.inline import frame
from paradnn.store import jobs
from paradnn.store.files import write_whole
from paradnn.store.source import called, find_runs, folder_source, pack_run

KAGGLE_INPUT = Path("/kaggle/input")
DRIVE = Path("/content/drive")
PACK_EVERY_SECONDS = 20


def mend() -> None:
    """Install what fixes a clash among the runtime's libraries. jax itself stays as it is."""
    for clash in software.clashes(software.installed()):
        print(f"{clash.problem} Fixing that.")
        command = [sys.executable, "-m", "pip", "install", "--quiet", *clash.requirements]
        subprocess.run(command, check=True)
    importlib.invalidate_caches()


def storage(name: str, drive: bool = True) -> dict[str, Any]:
    """The arguments of `paradnn.run` with which a run called `name` outlives this runtime."""
    out = {"out": Path("results", name), "new_platform": True}
    if software.site() == "Kaggle":
        found = list(find_runs(KAGGLE_INPUT)) if KAGGLE_INPUT.is_dir() else []
        earlier = sorted({run.path for run in called(found, name, sweep=name)})
        return out | {
            "mirror": Path("/kaggle/working/paradnn-mirror", name),
            "resume_from": earlier,
        }
    if software.site() == "Colab" and drive:
        importlib.import_module("google.colab.drive").mount(str(DRIVE))
        return out | {"mirror": DRIVE / "MyDrive/paradnn-mirror" / name}
    return out


def sweep(name: str) -> str | Path:
    """The sweep of this name that the notebook carries, or else the name as it is."""
    carried = os.getenv("PARADNN_CARRIED")
    file = Path(carried or "", jobs.CARRIED_SWEEP, name)
    return file if carried and file.is_file() else name


def run_job(name: str, device: str, budget: str | None) -> None:
    """What `paradnn submit` runs on a site. It leaves its two files in the working folder."""
    out = Path(os.environ["PARADNN_CARRIED"], jobs.CARRIED_RESULTS)
    has_ended, outcome = threading.Event(), None

    def pack() -> None:
        if any(out.glob("*.jsonl")):
            write_whole(Path(jobs.JOB_RESULTS), pack_run(folder_source(out)))

    def keep_packing() -> None:
        while not has_ended.wait(PACK_EVERY_SECONDS):
            pack()

    (packer := threading.Thread(target=keep_packing, daemon=True)).start()
    try:
        mend()
        # The device is named, so that a machine without it fails and does not time its CPU.
        table = paradnn.run(
            sweep(name),
            out=out,
            device=device,
            budget=budget,
            report=False,
            new_platform=True,
            resume_from=sorted(KAGGLE_INPUT.rglob(jobs.JOB_RESULTS)),
        )
        outcome = jobs.Outcome(unmeasured=sum(table.attrs["unmeasured"].values()))
    except Exception as error:
        is_ours = isinstance(error, ParadnnError)
        outcome = jobs.Outcome(error=str(error) if is_ours else traceback.format_exc(limit=-3))
        raise
    finally:
        has_ended.set()
        packer.join()
        pack()
        if outcome:
            write_whole(Path(jobs.JOB_OUTCOME), outcome.model_dump_json().encode())


def show(page: str | Path, height: int = 900) -> None:
    """Show a report in the notebook."""
    _display(frame(Path(page), height))


def download(file: str | Path) -> None:
    """Hand a file to the browser on Colab. Elsewhere, link to it."""
    if software.site() == "Colab":
        importlib.import_module("google.colab.files").download(str(file))
    else:
        link = html.escape(str(file))
        _display(f'<a href="{link}" download>{link}</a>')


def _display(markup: str) -> None:
    display = importlib.import_module("IPython.display")
    display.display(display.HTML(markup))
