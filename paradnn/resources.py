"""Where the shipped sweeps and reference runs are, and what paradnn keeps between commands."""

import os
from pathlib import Path

from paradnn.version import __version__

_PACKAGE = Path(__file__).resolve().parent
# Inside a wheel, or at a checkout's root.
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def shipped_sweeps() -> dict[str, Path]:
    """Sweep files by name."""
    return {path.stem: path for path in sorted(_ROOT.glob("sweeps/*.toml"))}


def reference_runs() -> dict[str, Path]:
    """Run folders by name."""
    files = sorted(_ROOT.glob("results/reference/*/*.jsonl"))
    return {path.parent.name: path.parent for path in files}


def cache_folder() -> Path:
    """It holds only what can be worked out or measured again."""
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "paradnn" / __version__
