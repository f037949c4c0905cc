"""Where the shipped sweeps and reference runs are: inside a wheel, or at a checkout's root."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def shipped_sweeps() -> dict[str, Path]:
    """Sweep files by name."""
    return {path.stem: path for path in sorted(_ROOT.glob("sweeps/*.toml"))}


def reference_runs() -> dict[str, Path]:
    """Run folders by name."""
    files = sorted(_ROOT.glob("results/reference/*/*.jsonl"))
    return {path.parent.name: path.parent for path in files}
