"""A run that outlives its runtime: mirrors, earlier outputs, and accidents to its folders."""

import shutil
from pathlib import Path

import pytest
from helpers import FC, header, record, stored, variant, write_run

import paradnn
from paradnn import notebook
from paradnn.protocol import Failure
from paradnn.spec.plugin import Plugin
from paradnn.store.mirror import EVERY_SECONDS, Mirror
from paradnn.store.reader import ResultsFile
from paradnn.store.records import Cause
from paradnn.workers import cpu_tasks

THREE = FC | {"nodes": [8, 16, 32]}
HEADER = header()


def run(sweep=THREE, **options):
    return paradnn.run(sweep, **{"out": "out", "report": False} | options)


def copy(mirror, number):
    mirror.add(ResultsFile("", HEADER, [record(variant("fc", 1, number, 8, 8, 8), 1.0)]))
    mirror.flush()


@pytest.fixture
def mirrored():
    """A mirror that has one earlier record, and the list of its messages."""
    write_run("drive/run", [record(variant("fc", 2, 8, 8, 8, 8), 1.0)], "A")
    messages = []
    return Mirror(Path("drive/run"), messages.append), messages


@pytest.mark.slow
def test_twelve_hours_never_leave_more_than_sixty_files(mirrored):
    mirror, messages = mirrored
    flushes = 12 * 3600 // EVERY_SECONDS
    for number in range(1, flushes + 1):
        copy(mirror, number)
        assert len(list(Path("drive/run").iterdir())) <= 60
    assert (len(paradnn.load("drive/run")), messages) == (flushes + 1, [])


def test_an_emptied_mirror_gets_everything_back(mirrored):
    mirror, messages = mirrored
    copy(mirror, 1)
    shutil.rmtree("drive/run")
    copy(mirror, 2)
    assert len(stored("drive/run")) == 3
    assert "had lost results" in messages[0]


def test_a_missing_drive_is_waited_for_and_never_made_locally(mirrored, fake):
    mirror, messages = mirrored
    Path("drive").rename("unmounted")
    copy(mirror, 1), copy(mirror, 2)
    assert not Path("drive").exists()
    assert ["no longer mounted" in message for message in messages] == [True]
    Path("unmounted").rename("drive")
    mirror.flush()
    assert len(stored("drive/run")) == 3
    with pytest.raises(paradnn.InputError, match="/mnt/no-such-drive is not there"):
        run(mirror="/mnt/no-such-drive/run")


@pytest.mark.parametrize("packed", [False, True])
def test_kaggle_resumes_from_its_last_output_however_it_comes_back(fake, monkeypatch, packed):
    run(out="working/results/sweep", mirror="working/paradnn-mirror/sweep", sample=2)
    write_run("working/results/other", [record(variant("fc", 9, 9, 9, 9, 9), 1.0)])
    if packed:
        shutil.make_archive("input/notebooks/me/day-1/_output_", "zip", "working")
    else:
        shutil.copytree("working", "input/notebooks/me/day-1")
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    monkeypatch.setattr(notebook, "KAGGLE_INPUT", Path("input"))
    storage = notebook.storage("sweep")
    assert storage["mirror"].is_relative_to("/kaggle/working")
    run(**storage | {"mirror": None}), run(resume_from="input")
    assert len(stored("results/sweep")) == len(stored("out")) == 3
    assert len(fake.jobs) == 2 + 1 + 1


def test_resuming_from_a_place_without_results_is_refused(fake):
    Path("empty").mkdir()
    with pytest.raises(paradnn.InputError, match="no results in empty"):
        run(resume_from="empty")
    assert not Path("out").exists()


def test_a_notebook_whose_library_changed_continues_as_a_new_platform(fake, capsys):
    storage = notebook.storage("sweep")
    run(sample=1, **storage)
    fake.software = {"jax": "2.0"}
    run(sample=2, **storage), run(**storage)
    assert capsys.readouterr().err.count("as the new platform NVIDIA T4 (jax 2.0)") == 1
    sizes = paradnn.load(storage["out"]).groupby("platform").size()
    assert sizes.to_dict() == {"NVIDIA T4": 1, "NVIDIA T4 (jax 2.0)": 3}


def test_a_run_under_a_processors_plain_name_still_resumes(fake):
    fake.device = fake.device.having(kind="AMD EPYC", cores=2, generation="cpu family 25, model 1")
    run(sample=2, name="AMD EPYC (2 cores)")
    assert set(run()["platform"]) == {"AMD EPYC (2 cores)"}
    assert len(fake.jobs) == 3
    fake.device = fake.device.having(generation="cpu family 26, model 2")
    assert set(run()["platform"]) == {"AMD EPYC (family 26 model 2, 2 cores)"}


def test_an_edited_plug_in_is_told_the_way_out_of_its_mirror(fake, monkeypatch):
    Path("m.py").touch()
    sweep, call = {"family": "m.py:Net", "batch_size": 2}, fake.call

    def edit(digest):
        monkeypatch.setattr(
            cpu_tasks, "describe_plugin", lambda s, seconds: Plugin(s, {}, True, {}, digest)
        )

    def other_model(task, seconds):
        if type(task).__name__ == "CountCosts":
            raise Failure(Cause.MODEL_ERROR, "no such axis")
        return call(task, seconds)

    edit("first"), run(sweep, mirror="drive"), edit("second")
    fake.call = other_model
    with pytest.raises(paradnn.InputError, match="a new --out and a new --mirror"):
        run(sweep, out="new", mirror="drive")
    assert len(run(sweep, out="new", mirror="drive-2")) == len(stored("new")) == 1


@pytest.mark.parametrize("accident", [shutil.rmtree, lambda folder: Path(folder).rename("moved")])
def test_a_run_stops_when_its_folder_goes(fake, accident):
    def outcome(_):
        if len(fake.jobs) == 2:
            accident("out")
        return 0.01

    fake.outcome = outcome
    with pytest.raises(paradnn.RunError, match="moved or deleted"):
        run(mirror="drive")
    assert len(fake.jobs) == len(stored("drive")) == 2


def test_resuming_takes_the_run_of_its_own_name_and_never_a_sibling(fake):
    run(out="input/before"), run(out="input/after", sample=1)
    run(out="after", resume_from="input")
    assert len(fake.jobs) == 3 + 1 + 2
    with pytest.raises(paradnn.InputError, match="several runs"):
        run(out="neither", resume_from="input")


def test_a_mirror_whose_files_were_emptied_gets_them_back(mirrored):
    mirror, _ = mirrored
    copy(mirror, 1)
    for path in Path("drive/run").iterdir():
        path.write_bytes(b"")
    copy(mirror, 2)
    assert len(stored("drive/run")) == 3
