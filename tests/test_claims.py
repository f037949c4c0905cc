"""What a report says is true of its own figures and data, and what it suggests can be run."""

import base64
import gzip
import html
import json
import math
import re
import shlex
from pathlib import Path
from unittest.mock import Mock

import interface
import numpy as np
import pandas as pd
import pytest
from helpers import FC, cli, first_screen, record, variant, write_run, write_sweep
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_hex

import paradnn
from paradnn import figures
from paradnn.comparison.study import Study
from paradnn.comparison.traits import Relation, Trait, common_trait
from paradnn.costs.closed_forms import closed_form
from paradnn.figures import style
from paradnn.reporting.explorer import packed_data
from paradnn.store.records import TIMING_METHOD
from paradnn.store.results import read_runs
from paradnn.table.short_names import short_names
from paradnn.text.method import method_paragraphs

PUBLISHED = "tpu-v2-published", "v100-published"
CHANGE = re.compile(r"(?:With (.*), )?([^.,]+) is faster up to (\w+) (\d+), and (.+) from (\d+) on")


def fc(nodes, batch=64, layers=4):
    return variant("fc", layers, nodes, 8, 8, batch)


def quiet(seconds=1.0):
    return [record(fc(1), seconds * (1 + n / 1000), role="reference") for n in range(5)]


def check_change_point(*runs):
    """Whether the first screen states one. If so, the map's data must show it in every cell."""
    if not (found := CHANGE.search(" ".join(first_screen(*runs).findings))):
        return False
    fixed, first, axis, below, then, above = (each and each.strip() for each in found.groups())
    cells = figures.winner_map(paradnn.load(runs)).data
    for name, value in re.findall(r"(\w+) (\d+)", fixed or ""):
        cells = cells[cells[name].astype(str) == value]
    sizes = cells[axis].astype(int)
    for side, winner in ((cells[sizes <= int(below)], first), (cells[sizes >= int(above)], then)):
        assert set(zip(side["winner"], side["clear"], strict=True)) == {(winner, True)}
    return True


def test_the_published_change_point_is_the_maps():
    assert check_change_point(*PUBLISHED)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.tuples(*[st.floats(-1, 1)] * 3), st.sampled_from([0, 0.05, 0.5]), st.integers(0, 9))
def test_a_change_point_is_always_the_maps(tmp_path_factory, slopes, noise, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("claims")
    grid = [(n, b, d) for n in range(-2, 2) for b in range(-1, 2) for d in range(-1, 1)]
    leads = {
        fc(2 ** (n + 6), 2 ** (b + 6), 2 ** (d + 3)).id: np.dot(slopes, (n, b, d))
        for n, b, d in grid
    }
    models = [fc(2 ** (n + 6), 2 ** (b + 6), 2 ** (d + 3)) for n, b, d in grid]
    other = [record(each, math.exp(leads[each.id] + random.normal(0, noise))) for each in models]
    check_change_point(
        write_run(folder / "a", [record(each, 1.0) for each in models], "A"),
        write_run(folder / "b", other, "B"),
    )


@pytest.mark.parametrize(("slope", "is_stated"), [(0.02, False), (0.5, True)])
def test_a_change_point_within_the_noise_is_not_stated(slope, is_stated):
    sizes = [2**n for n in range(3, 9)]
    write_run("a", [record(fc(nodes), 1.0) for nodes in sizes])
    write_run("b", [record(fc(nodes), (nodes / 45) ** slope) for nodes in sizes])
    assert check_change_point("a", "b") == is_stated


def test_the_published_ratio_says_what_it_becomes_where_both_chips_were_busy():
    table = paradnn.load(PUBLISHED)
    busy = table[3 * (table["compute_seconds"] + table["memory_seconds"]) >= table["step_seconds"]]
    steps = busy.pivot(index="variant_id", columns="platform", values="step_seconds").dropna()
    lead = np.exp(np.log(steps["TPU v2 board"] / steps["V100"]).mean())
    found = first_screen(*PUBLISHED)
    assert [mark.label for mark in found.marks] == ["held back"]
    assert found.findings[0] == (
        f"Only {len(steps)} of the 176 variants kept both busy. "
        f"On those, V100 is {lead:.2f}× as fast as TPU v2 board."
    )


@pytest.mark.parametrize("run", ["cpu-core", "cpu-paper-fc", "cpu-quick"])
def test_a_heat_map_prints_what_was_measured_and_has_a_cell_for_every_variant(run):
    for _, rows in paradnn.load(run).query("status == 'ok'").groupby("family"):
        chart = figures.heat_map(rows)
        cells, (x, y) = chart.data, chart.data.columns[:2]
        covered = set()
        for cell in cells.to_dict("records"):
            own = rows
            for axis in (name for name in (x, y) if name in rows and name != "utilization"):
                low, _, high = str(cell[axis]).partition("–")
                is_range = high and own[axis].between(int(low), int(high))
                own = own[is_range if high else own[axis].astype(str) == low]
            covered |= set(own["variant_id"])
            for axis in set(cells) & set(rows["own_axes"].iloc[0].split()) - {x, y}:
                own = own if pd.isna(cell[axis]) else own[own[axis] == cell[axis]]
            assert own["utilization"].min() <= cell["utilization"] <= own["utilization"].max()
        assert covered == set(rows["variant_id"])
        printed = [float(re.match(r"[\d.]+", t.get_text())[0]) for t in chart.figure.axes[0].texts]
        np.testing.assert_allclose(printed, 100 * cells["utilization"], atol=0.51)


def test_a_map_and_its_data_carry_what_was_held_fixed():
    models = [fc(n, b, layers) for n in (8, 16, 32) for b in (1, 2) for layers in (2, 4)]
    table = paradnn.load(write_run("a", [record(each, 1.0) for each in [*models, fc(64, 1, 9)]]))
    chart = figures.heat_map(table, axes=["nodes", "batch_size"])
    assert chart.data["layers"].tolist()[:6] == [4] * 6
    assert pd.isna(chart.data["layers"].iloc[6])
    assert b"held fixed at layers 4" in chart.render("svg")
    assert [t.get_text()[-1] for t in chart.figure.axes[0].texts] == ["%"] * 6 + ["†"]


def test_a_trait_must_tell_its_group_from_the_rest():
    def trait(variants, members):
        table = paradnn.load(write_run(f"r{len(variants)}", [record(v, 1.0) for v in variants]))
        return common_trait(table, members(table).to_numpy(dtype=bool))

    even = [variant("fc", 4, n, 8, size, 8) for n in range(1, 7) for size in (200, 1000)]
    assert trait(even, lambda t: (t["nodes"] + t["output_size"] // 1000) % 2 == 0) is None
    modes = [
        fc(8, b).having(mode=m) for m, b in zip(["train", "infer"] * 3, range(1, 7), strict=True)
    ]
    modes += [fc(8, 64 * b).having(mode="decode") for b in (1, 2, 3)]
    found = trait(modes, lambda t: t["mode"] == "decode")
    assert found == Trait("mode", Relation.EQUAL, "decode", 3)


def test_shares_of_a_ceiling_and_of_a_peak_are_never_set_side_by_side():
    for name, source, seconds in (("cpu", "measured", 1e-3), ("gpu", "catalogue", 1e-4)):
        write_run(name, [record(fc(n), seconds, peak_source=source) for n in range(8, 14)])
    data = json.loads(
        gzip.decompress(base64.b64decode(packed_data(Study(read_runs(["cpu", "gpu"]), {}))))
    )
    filled = {c["key"]: [v is not None for v in c.get("values", ())] for c in data["columns"]}
    assert filled["utilization"] == [True] * 6 + [False] * 6
    assert filled["share_of_ceiling"] == [False] * 6 + [True] * 6
    assert "of its own" not in " ".join(first_screen("cpu", "gpu").findings)
    shares = figures.roofline(paradnn.load("cpu", "gpu")).figure.axes[-1]
    assert sum(len(line.get_xdata()) for line in shares.lines if line.get_ls() == "None") == 6


def test_the_ranking_chains_platforms_that_share_nothing_with_the_leader():
    first, second = range(8, 14), range(20, 26)
    write_run("a", [record(fc(n), 1.0) for n in first])
    write_run("b", [record(fc(n), 2.0) for n in (*first, *second)])
    write_run("c", [record(fc(n), 6.0) for n in second])
    write_run("d", [record(fc(n), 6.1) for n in second])
    (table,) = first_screen("d", "c", "b", "a", prices={"a": 3, "b": 1}).tables
    assert [(row.rank, row.name, row.value) for row in table.rows] == [
        (1, "a", "fastest"),
        (2, "b", "2.00× slower"),
        (3, "c", "3.00× slower"),
        (3, "d", "3.05× slower"),
    ]
    assert table.rows[2].basis == "against b, on 6 shared variants"
    assert [row.bar for row in table.rows] == pytest.approx([1, 1 / 2, 1 / 6, 1 / 6.1])
    assert [row.cells["cost"] for row in table.rows] == ["1.50× the lowest", "lowest", "", ""]


@pytest.mark.parametrize(
    ("spread", "method", "trust"),
    [
        (0.001, TIMING_METHOD, "high"),
        (0.001, 1, "medium"),
        (0.04, TIMING_METHOD, "medium"),
        (0.2, TIMING_METHOD, "low"),
    ],
)
def test_trust_follows_the_worst_caveat(spread, method, trust):
    repeats = [record(fc(1), 1 + spread * n, role="reference") for n in range(5)]
    write_run("a", [*repeats, record(fc(8), 1.0)], timing_method=method)
    assert dict(first_screen("a").facts)["trust"] == trust


def test_short_names_stay_apart_and_the_data_has_the_full_ones(unsaved):
    xeon = "Intel(R) Xeon(R) Processor @ 2.80GHz (family 6 model 106, 2 cores)"
    zens = [f"AMD EPYC (family {n} model 1, 2 cores)" for n in (25, 26)]
    assert list(short_names([xeon, *zens, "NVIDIA T4"]).values()) == [
        "Xeon 2.8 GHz, 2 cores",
        "EPYC family 25 model 1, 2 cores",
        "EPYC family 26 model 1, 2 cores",
        "NVIDIA T4",
    ]
    for folder, name, seconds in (("a", xeon, 1.0), ("b", "T4", 2.0)):
        write_run(folder, [record(fc(n), seconds) for n in range(8, 14)], name)
    page = paradnn.report("a", "b", prices={"xeon 2.8 ghz, 2 cores": 1}).read_text()
    assert re.sub("<code.*?</code>", "", page).count(xeon) == 1
    assert set(pd.read_csv("report/pairs.csv")["platform"]) == {xeon, "T4"}
    assert set(pd.read_csv("report/figures/winner-map-fc.csv")["winner"]) == {xeon}


def test_a_platform_has_one_colour_whichever_others_a_figure_has():
    for name in "abc":
        write_run(name, [record(fc(n), ord(name) - 96.0) for n in range(8, 14)])
    with style.ranked(["a", "b", "c"]):
        panel = figures.winner_map(paradnn.load("c", "b")).figure.axes[0]
    assert {to_hex(cell.get_facecolor()) for cell in panel.patches} == {style.PALETTE[1].lower()}


def test_a_machines_runs_get_a_trend_with_its_real_steps_and_software(unsaved):
    days = [("1.0", 1.0), ("1.0", 1.01), ("2.0", 1.0), ("2.0", 1.5), ("3.0", 0.75)]
    for number, (jax, seconds) in enumerate(days, 1):
        records = [*quiet(seconds), *(record(fc(n), seconds) for n in range(8, 14))]
        made = {"created": f"2026-03-0{number}T08:00:00.000+00:00", "software": {"jax": jax}}
        write_run(f"day{number}", records, "P", host={"id": "mine"}, **made)
    write_run("other", [record(fc(n), 9.0) for n in range(8, 14)], "P", host={"id": "theirs"})
    page = paradnn.report([f"day{n}" for n in (3, 1, 5, 2, 4)], "other").read_text()
    trend = pd.read_csv("report/figures/trend-p.csv")
    np.testing.assert_allclose(trend["speed"], [1 / seconds for _, seconds in days])
    assert trend["is_step"].tolist() == [False, False, False, True, True]
    assert trend["changes"].notna().tolist() == [False, False, True, False, True]
    assert "4 Mar 2026 was 1.50× slower than the one before. No software changed." in page
    assert "2.00× faster than the one before. That came with jax 3.0 in place of 2.0." in page


def test_the_method_is_that_of_these_runs():
    imported, _ = method_paragraphs(Study(read_runs(["v100-published"]), {}))
    assert "imported from gpu_fc.json" in imported
    assert not re.search("synthetic|median|jax", imported)
    measured, analysis = method_paragraphs(Study(read_runs(["cpu-quick"]), {}))
    assert "17 variants of fc, cnn and rnn in float32 were timed on 27 Dec 2026" in measured
    assert "jax 0.10.2" in measured
    assert "speedup" not in analysis


def suggested(text):
    return {html.unescape(each) for each in re.findall(r'"command">([^<]+)</code>', text)}


@pytest.mark.slow
def test_every_suggested_command_runs_as_printed(fake, unsaved, monkeypatch):
    fake.device = fake.device.having(memory_bytes=10**12)
    fake.outcome = lambda v: 0.01 + closed_form(v).flops / 1e13
    Path("my sweeps").mkdir()
    own = write_sweep("my sweeps/own.toml", FC | {"dtype": ["float32", "float16"], "remat": True})
    runs = {
        "whole": ["core"],
        "cut short": ["core", "--budget", "25s", "--name", "my box"],
        "own": [own],
        "again": [own],
        "named": ["--model", "smollm2-135m", "--axis", "batch_size=2", "--axis", "mode=decode"],
        "study": ["paper", "--sample", "40"],
    }
    commands = set()
    for out, arguments in runs.items():
        printed = cli("run", *arguments, "--out", out).stdout
        commands |= set(re.findall(r": (paradnn .*)", printed))
        commands |= suggested(Path(out, "report/index.html").read_text())
    for together in (["own", "again"], ["named", "cpu-real-models"], [paradnn.pack("cut short")]):
        commands |= suggested(paradnn.report(together).read_text())
    verbs = {shlex.split(command)[1] for command in commands}
    assert verbs == {"run", "profile", "export", "submit"}

    monkeypatch.setattr("paradnn.reporting.page.write_report", lambda *_: "unwritten")
    # A job for Kaggle is checked and packed, and then not sent.
    monkeypatch.setattr("paradnn.api.submit._client", Mock(side_effect=KeyboardInterrupt))
    fake.outcome = lambda _: 0.01
    for command in sorted(commands):
        cli(*shlex.split(command)[1:], status=130 if " submit " in command else 0)
    resumed = paradnn.score("cut short")
    assert resumed[["platform", "complete"]].to_numpy().tolist() == [["my box", True]]


def test_the_help_groups_every_verb_with_the_everyday_ones_first():
    text = cli("--help").stdout
    listed = re.findall(r"(?m)^  ([a-z][a-z-]+) {2,}[A-Z]", text)
    assert listed[:4] == ["run", "report", "score", "compare"]
    assert sorted(listed) == sorted(
        {name.split()[1] for name in interface.commands() if " " in name}
    )
