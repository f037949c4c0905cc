"""What has been released keeps working: its interface, and the runs and sweeps that it wrote."""

import json
import shutil
from pathlib import Path

import interface
import pandas as pd
import pytest

import paradnn
from paradnn import figures
from paradnn.costs.step import Execution
from paradnn.costs.totals import total_costs
from paradnn.estimation.records import step_time
from paradnn.store.results import read_runs

DATA = Path(__file__).with_name("data")
FORMAT_1, FORMAT_2 = DATA / "format-1", DATA / "format-2"
RELEASES = {v: json.loads((DATA / f"interface-{v}.json").read_text()) for v in ("0.1.0", "0.2.0")}
FIRST = RELEASES["0.1.0"]
# The default loop became `auto`, since the host's loop timed the host on short steps.
FIRST["commands"]["paradnn run"]["--loop"][0] = "auto"
next(each for each in FIRST["functions"]["paradnn.run"] if each[0] == "loop")[2] = "'auto'"
# With --on, these two need no run.
for verb in ("predict", "recommend"):
    FIRST["commands"][f"paradnn {verb}"]["runs"][1] = False
# Without --by, what could be asked then is still ranked by throughput.
for release in RELEASES.values():
    release["commands"]["paradnn recommend"]["--by"][0] = "None"
    next(each for each in release["functions"]["paradnn.recommend"] if each[0] == "by")[2] = "None"


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_verb_and_flag_is_unchanged_and_no_new_flag_is_required(release):
    present = interface.commands()
    for verb, flags in RELEASES[release]["commands"].items():
        for flag, (default, required, repeats) in flags.items():
            # What was required may become optional.
            assert present[verb][flag] in (
                [default, required, repeats],
                [default, False, repeats],
            )
        added = present[verb].keys() - flags.keys()
        assert [flag for flag in added if present[verb][flag][1]] == []


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_call_still_binds(release):
    functions = interface.functions()
    for name, released in RELEASES[release]["functions"].items():
        required = [each[0] for each in released if each[2] is None]
        # What was required may get a default.
        present = [
            [n, kind, None if n in required else given] for n, kind, given in functions[name]
        ]
        positional = [each for each in released if each[1] != "KEYWORD_ONLY"]
        assert present[: len(positional)] == positional, name
        assert [each for each in released if each not in present] == [], name
        assert [each for each in present if each not in released and each[2] is None] == [], name


def test_the_errors_keep_their_base_classes():
    assert issubclass(figures.NothingToDraw, paradnn.InputError)
    assert paradnn.InputError.__mro__[1:3] == (paradnn.ParadnnError, ValueError)
    assert paradnn.RunError.__mro__[1:3] == (paradnn.ParadnnError, RuntimeError)


def test_every_released_column_is_still_there_in_order(monkeypatch):
    monkeypatch.setattr(step_time, "FOLDS", 2)
    present = interface.columns()
    for release in RELEASES.values():
        for table, released in release["columns"].items():
            assert [name for name in present[table] if name in released] == released


@pytest.mark.parametrize("run", ["measured", "imported", "plugin", "mirrored"])
def test_a_format_1_run_exports_as_it_did(run, capsys):
    paradnn.export(FORMAT_1 / run, out="now.csv")
    released = pd.read_csv(FORMAT_1 / f"{run}.csv")
    # Format 1's bytes were wrong, and the bound with them.
    same = released.columns.drop(["bytes", "bound", "warnings"])
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[same], released[same])
    assert capsys.readouterr().err == ""


def test_old_records_get_the_present_bytes_or_say_that_they_do_not():
    measured, plugin = (paradnn.load(FORMAT_1 / run) for run in ("measured", "plugin"))
    planned = paradnn.plan(FORMAT_1 / "measured.toml", costs=True).set_index("variant_id")
    for row in measured[measured["status"] == "ok"].itertuples():
        is_inference = row.mode == "infer"
        assert (row.bytes == planned["bytes"][row.variant_id]) != is_inference
        assert ("float32_weights" in row.warnings) == is_inference
    assert list(plugin["bytes"]) == list(pd.read_csv(FORMAT_1 / "plugin.csv")["bytes"])
    assert plugin["warnings"].str.contains("old_bytes").all()


@pytest.mark.parametrize("run", ["measured", "imported", "plugin", "mirrored"])
def test_a_format_2_run_exports_as_it_did(run, capsys):
    paradnn.export(FORMAT_2 / run, out="now.csv")
    released = pd.read_csv(FORMAT_2 / f"{run}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[released.columns], released)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2])
@pytest.mark.slow
def test_a_released_profile_and_probe_reach_the_report(folder):
    results = read_runs([folder / "profiled"])
    assert (len(results.profiles), len(results.probes), results.notices) == (1, 1, [])
    page = paradnn.report(folder / "profiled").read_text()
    assert "Profile on" in page
    assert "Host to device: up to" in page


def test_a_released_colocation_reaches_the_report():
    assert "highest with 2 jobs, at 1.42" in paradnn.report(FORMAT_2 / "colocated").read_text()


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize(("sweep", "run"), [("measured", "measured"), ("net", "plugin")])
def test_a_released_sweep_names_the_same_variants(folder, sweep, run):
    shutil.copytree(folder, "copy")
    planned = paradnn.plan(f"copy/{sweep}.toml")["variant_id"]
    assert set(planned) == set(pd.read_csv(folder / f"{run}.csv")["variant_id"])


def test_a_format_3_run_exports_as_it_did_and_keeps_its_operations():
    run = DATA / "format-3" / "plugin"
    paradnn.export(run, out="now.csv")
    released = pd.read_csv(run.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[released.columns], released)
    for record in read_runs([run]).platforms[0].records.values():
        costs = total_costs(record.variant, record.forward_pass, Execution())
        assert (costs.params, costs.flops) == (record.params, record.flops)
