"""Each record keeps its run, its time and its machine, whatever it is read together with."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import CEILINGS, FC, cli, first_screen, record, variant, write_run, write_sweep

import paradnn
from paradnn.hardware import host
from paradnn.protocol import Failure
from paradnn.store.records import Cause


def fc(nodes):
    return variant("fc", 2, nodes, 512, 512, 512)


def references(*seconds):
    return [record(fc(1), each, role="reference") for each in seconds]


def test_merging_runs_never_lowers_their_noise():
    for name in "ab":
        write_run(
            name,
            [*references(1.0, 1.06, 1.12 + (name == "b") / 100), record(fc(ord(name)), 1.0)],
            "P",
        )
    alone = [paradnn.load(name)["noise_floor"].item() for name in "ab"]
    assert min(alone) > 0.25
    assert paradnn.load("a", "b")["noise_floor"].tolist() == [max(alone)] * 2
    assert first_screen("a", "b").marks[0].label == "noisy"


def test_a_record_keeps_the_ceilings_of_its_run():
    write_run("a", [record(fc(512), 0.03)], "P")
    write_run("b", [record(fc(9), 0.03)], "P", ceilings=CEILINGS.having(bytes_per_second=1e8))
    columns = ["bound", "ceiling_bytes_per_second", "memory_seconds"]
    assert paradnn.load("a", "b")[columns].iloc[:1].equals(paradnn.load("a")[columns])


def test_an_export_keeps_its_noise_when_it_is_imported():
    write_run("a", [*references(1.0, 1.2, 1.4), record(fc(8), 1.0)])
    exported = paradnn.export("a", out="a.csv")
    imported = paradnn.import_results("a.csv", out="again")
    assert imported["noise_floor"].item() == pytest.approx(exported["noise_floor"].item())


def test_the_history_has_every_measurement_with_its_run(fake):
    for name, seconds in (("monday", 0.01), ("tuesday", 0.02)):
        fake.outcome = lambda _, seconds=seconds: seconds
        paradnn.run(FC, out=name, report=False)
    shutil.copytree("monday", "copy")
    runs = "tuesday", "monday", "copy"
    history = pd.read_csv(io.StringIO(cli("export", *runs, "--history").stdout))
    assert history["step_seconds"].tolist() == [0.01, 0.02]
    assert history["run"].str.partition("-")[0].tolist() == ["monday", "tuesday"]
    assert pd.to_datetime(history["measured_at"]).is_monotonic_increasing
    assert paradnn.load(runs)[["step_seconds", "jax"]].to_numpy().tolist() == [[0.02, "1.0"]]


def test_a_resumed_run_is_one_run_and_says_when_nothing_is_left(fake):
    first = cli("run", write_sweep(), "--no-report").stderr
    second = cli("run", write_sweep(nodes=[8, 9]), "--no-report").stderr
    assert "Nothing is left" not in first + second
    assert paradnn.load("results/sweep")["run"].nunique() == 1
    notice = cli("run", "sweep.toml", "--no-report").stderr
    assert "Nothing is left to measure" in notice
    assert "a new --out" in notice


def test_a_machines_id_outlasts_its_software_and_reveals_no_name(monkeypatch, tmp_path):
    first = host.machine_id()
    monkeypatch.setattr(host.platform, "release", lambda: "upgraded")
    assert host.machine_id() == first
    with monkeypatch.context() as patch:
        patch.setattr(host.platform, "node", lambda: "its-twin")
        assert host.machine_id() != first
    # Without the key, the same names give another id, so nobody can test a guess at them.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert host.machine_id() != first


@pytest.mark.parametrize(
    ("nodes", "names", "words"),
    [(8, ["P", "P #2"], "on two machines"), (9, ["P", "P"], "joins the results of 2 machines")],
)
def test_two_machines_are_never_merged_in_silence(nodes, names, words, capsys):
    write_run("a", [record(fc(8), 1.0)], "P", host={"id": "one"})
    write_run("b", [record(fc(nodes), 2.0)], "P", host={"id": "two"})
    table = paradnn.load("a", "b")
    assert (table["platform"].tolist(), table["machine"].tolist()) == (names, ["one", "two"])
    assert words in capsys.readouterr().err


def test_the_later_platform_is_number_two_in_any_order():
    for name, day in (("old", 1), ("new", 2)):
        created = f"2026-01-0{day}T00:00:00.000+00:00"
        write_run(name, [record(fc(8), 1.0)], "P", software={"jax": name}, created=created)
    for runs in (("old", "new"), ("new", "old")):
        names = paradnn.load(runs).set_index("jax")["platform"]
        assert (names["old"], names["new"]) == ("P", "P #2")


@pytest.mark.parametrize(("largest", "is_failure"), [(4, False), (0, True)])
def test_a_batch_size_that_ends_a_climb_is_no_failure(fake, unsaved, largest, is_failure):
    full = Failure(Cause.DEVICE_MEMORY, "full")
    fake.outcome = lambda v: 0.01 if v["batch_size"] <= largest else full
    write_sweep(batch_size=[2, 4, 8, 16])
    ladder = Path("sweep.toml").read_text().replace("[[grid]]", "[ladder.one]")
    Path("sweep.toml").write_text(ladder)
    output = cli("run", "sweep.toml", status=int(is_failure)).output
    page = Path("results/sweep/report/summary.md").read_text()
    assert ("Failed:" in output, "1 out of memory" in page) == (is_failure, is_failure)


def test_export_writes_colocations_beside_the_records():
    released = Path(__file__).with_name("data") / "format-2"
    paradnn.export(released / "colocated", released / "measured", out="all.csv")
    assert pd.read_csv("all-colocations.csv")["slowdown"].notna().all()
    assert "slowdown" not in pd.read_csv("all.csv")


def test_two_machines_stay_apart_in_folders_of_one_name():
    for name in ("one", "two"):
        write_run(f"{name}/quick", [record(fc(8), 1.0)], "P", host={"id": name}, run=name)
    assert paradnn.load("one/quick", "two/quick")["machine"].tolist() == ["one", "two"]


def test_an_imported_history_gives_the_newest_measurement():
    for name, seconds in (("a", 0.01), ("b", 0.02)):
        write_run(name, [record(fc(8), seconds)], "P")
    paradnn.export("a", "b", out="all.csv", history=True)
    imported = paradnn.import_results("all.csv", out="again")
    assert imported[["step_seconds", "noise_floor"]].to_numpy().tolist() == [[0.02, 0.1]]
