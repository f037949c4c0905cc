"""`paradnn doctor`."""

import typer

import paradnn
from paradnn.cli import options


def doctor(device: options.Device = "auto") -> None:
    """Show what this machine has, what JAX can use, and how to fix any problem."""
    raise typer.Exit(1 if paradnn.doctor(device=device) else 0)
