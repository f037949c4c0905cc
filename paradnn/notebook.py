"""What the notebook needs of Colab and Kaggle.

Nothing here imports JAX, so the device stays free.
"""

import html
import importlib
import subprocess
import sys
from pathlib import Path
from typing import Any

from paradnn.hardware import software
from paradnn.reporting.inline import frame
from paradnn.store.source import called, find_runs

KAGGLE_INPUT = Path("/kaggle/input")
DRIVE = Path("/content/drive")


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
