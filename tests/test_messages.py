"""Awkward paths, bytes and moments end in a message, never in a traceback."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, FC, cli, stored, write_sweep

import paradnn
from paradnn.protocol import Failure
from paradnn.store.records import Cause

RUN, LONG, STRAY = "cpu-paper-cnn", "x" * 300, os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pack", RUN, "--out", "."], "is a folder"),
        (["export", RUN, "--out", "."], "is a folder"),
        (["export", RUN, "--out", "t.xlsx"], "cannot write .xlsx"),
        (["export", RUN, "--out", LONG], "too long"),
        (["export", LONG], "neither a folder"),
        (["plan", LONG], "neither a sweep file"),
        (["run", "--out", LONG], "too long"),
        (["run", "--mirror", LONG], "too long"),
        (["import", LONG, "--out", "run"], "too long"),
        (["run", "--name", STRAY], "not UTF-8"),
        (["probe", "--name", STRAY], "not UTF-8"),
        (["import", "t.csv", "--out", "run", "--name", STRAY], "not UTF-8"),
    ],
)
def test_bad_places_and_names(arguments, words):
    assert words in cli(*arguments, status=2).stderr


def test_an_unreadable_folder_is_not_taken_for_an_empty_one(monkeypatch):
    def denied(_):
        raise PermissionError(errno.EACCES, "Permission denied")

    Path("run").mkdir()
    with monkeypatch.context() as patch, pytest.raises(paradnn.InputError, match="its permissions"):
        patch.setattr(os, "scandir", denied)
        paradnn.load("run")


def test_stray_bytes_in_an_error_or_a_file_name_are_stored_as_escapes(fake):
    fake.outcome = lambda v: Failure(Cause.MODEL_ERROR, STRAY)
    paradnn.run(write_sweep(f"{STRAY}.toml", FC), out=STRAY, quiet=True)
    assert stored(STRAY)[0].detail == "caf\\xe9"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["export", RUN]])
def test_a_full_disk_on_standard_output(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: the output: No space left")
    assert len(done.stderr.splitlines()) == 1


def test_ctrl_c_while_the_libraries_are_imported():
    code = """
import signal, sys
from paradnn.__main__ import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, details):
    if event == "import" and details[0] == "typer":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
