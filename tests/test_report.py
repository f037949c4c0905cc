import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CEILINGS, record, variant, write_run
from matplotlib.backends.backend_agg import FigureCanvasAgg

import paradnn
from paradnn import figures
from paradnn.analysis.axes import with_series
from paradnn.analysis.scaling import is_virtual, recomputation, scaling
from paradnn.analysis.sensitivity import sensitivity
from paradnn.analysis.speedup import comparisons
from paradnn.costs.closed_forms import closed_form
from paradnn.reporting.findings import findings
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.records import Device

HOSTILE = "=<script>alert(1)</script> $\\frac$ *x*"


def fc(nodes, batch=64, **common):
    return variant("fc", 4, nodes, 8, 8, batch, **common)


@pytest.mark.slow
def test_the_published_report_reaches_the_papers_conclusion(published_runs):
    summary = paradnn.report(*published_runs).with_name("summary.md").read_text().lower()
    assert "large batches (batch_size) favour tpu" in summary
    assert "wide layers (nodes) favour v100" in summary
    assert "the lead changes with batch_size" in summary
    assert re.search(
        r"memory-bound \(.*(large nodes and small batch_size|small batch_size and large nodes)",
        summary,
    )
    assert "220 variants did not fit" in summary


@pytest.mark.slow
def test_in_a_browser_it_is_quiet_offline_sortable_and_keeps_names_as_text(chromium):
    from playwright.sync_api import sync_playwright

    write_run(
        "a",
        [record(fc(n), n / 100) for n in range(1, 31)] + [record(fc(99), "oom", detail=HOSTILE)],
        HOSTILE,
    )
    write_run("b", [record(fc(n), 0.1) for n in range(1, 5)], "_under")
    path = paradnn.report("a", "b", prices={HOSTILE: 1, "_under": 2}).resolve()
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(
            executable_path=chromium, args=flags, env=dict(os.environ)
        )
        page, events = browser.new_page(), []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on(
            "request",
            lambda r: r.url == path.as_uri() or r.url.startswith("data:") or events.append(r),
        )
        page.goto(path.as_uri())
        assert HOSTILE in page.inner_text("h1")
        assert page.inner_text("#count") == "1–25 of 35"
        for _ in range(2):
            page.click("#table th >> text=step time")
        assert "300 ms" in page.inner_text("#table tbody tr >> nth=0")
        page.fill("#filter", "script nodes>=28")
        assert page.locator("#table tbody tr").count() == 4
        page.fill("#filter", "oom")
        assert page.inner_text("#table tbody td >> nth=-1") == HOSTILE
        assert not events
        browser.close()
    folder = path.parent / "figures"
    assert (
        {f.stem for f in folder.glob("*.png")}
        == {f.stem for f in folder.glob("*.svg")}
        == {f.stem for f in folder.glob("*.csv")}
    )
    assert pd.read_csv(folder / "roofline-overlaid.csv")["series"][0] == f"'{HOSTILE}"
    assert "$\\frac$" in (folder / "roofline-overlaid.svg").read_text()
    assert "<script>" not in path.with_name("summary.md").read_text()


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([[record(fc(8), 0.1)]], "1 of 1 variant finished"),
        ([[record(fc(8), "oom"), record(fc(9), "crashed")]] * 2, "0 of 2 variants finished"),
        ([[record(fc(8), 0.1)], [record(fc(9), 0.1)]], "No variant finished on both"),
        ([[record(fc(8), 0.1, peak_flops_per_second=None)]], "The peak is unknown"),
        ([[]], "No variant has been recorded"),
    ],
)
def test_thin_data_gives_a_sensible_page(runs, words):
    page = paradnn.report([write_run(f"r{n}", records) for n, records in enumerate(runs)])
    assert words in page.read_text()
    assert "nan" not in page.with_name("summary.md").read_text().lower().split()


def test_the_parts_and_the_bound_by_hand():
    wide, thin = (variant("fc", 1, 1000, 1000, 1000, n, mode="infer") for n in (1000, 1))
    records = [record(wide, 0.05), record(thin, 5e-4), record(fc(8, 1), 3e-5), record(fc(9), 0.124)]
    table = paradnn.load(
        write_run("a", records, ceilings=CEILINGS.having(launch_seconds=1e-6), sweep="quick")
    )
    assert list(table["bound"]) == ["compute", "memory", "overhead", "unexplained"]
    parts = table[["compute_seconds", "memory_seconds", "overhead_seconds"]].to_numpy()
    moved = 2 * 4 * (10**6 + 2000)
    np.testing.assert_allclose(parts[:2], [[4e9 / 1e11, 0, 12e-6], [0, moved / 2e10, 12e-6]])
    assert table["bandwidth_utilization"][1] == pytest.approx(moved / 5e-4 / 2e10)
    page = paradnn.report("a").read_text()
    assert "matmuls move 100% of the bytes. A larger batch" in page
    assert f"paradnn profile quick --variant {fc(9).id[:8]}" in page
    chart = figures.roofline(table, color="batch_size")
    assert "batch_size 64" in [text.get_text() for text in chart.figure.legends[0].get_texts()]
    assert Path("report/figures/roofline-a.pdf").read_bytes().startswith(b"%PDF")


def test_a_kernel_that_skips_masked_blocks_gets_no_credit_for_them():
    of = variant("transformer", 1, 8, 2, 64, 6, True, 3)
    write_run(
        "a",
        [
            record(of, 1.0),
            record(of.having(dtype="float16"), 1.0, formulations=["cudnn-attention"]),
        ],
    )
    costs = closed_form(of)
    assert list(paradnn.load("a")["flops_per_second"]) == [
        costs.flops,
        costs.flops - costs.masked_flops,
    ]


def test_a_sparse_heat_map_is_filled_on_the_weightiest_axes_and_no_labels_overlap():
    def seconds(v):
        return (
            "oom" if v["nodes"] > 2048 else closed_form(v).flops / (1e3 * v["layers"] * v["nodes"])
        )

    variants = [v.having(dtype="float32") for v in sampled(read_sweep("paper-fc"), 22)]
    table = paradnn.load(write_run("a", [record(v, seconds(v)) for v in variants]))
    chart = figures.heat_map(table)
    cells = chart.data
    assert list(cells.columns[:2]) == ["nodes", "layers"]
    assert "merged" in chart.caption
    assert len(cells) >= 0.6 * cells["nodes"].nunique() * cells["layers"].nunique()
    assert cells["out_of_memory"].sum() == (table["status"] == "oom").sum() > 0
    for drawn in (chart, figures.sensitivity(table), figures.fit_map(table)):
        FigureCanvasAgg(drawn.figure).draw()
        texts = [
            t
            for axes in drawn.figure.axes
            for t in (*axes.texts, axes.title, axes.xaxis.label, axes.yaxis.label)
        ]
        boxes = [
            t.get_window_extent()
            for t in texts + drawn.figure.legends[0].get_texts()
            if t.get_text()
        ]
        assert [box for box in boxes if box.count_overlaps(boxes) > 1] == []


def test_the_winner_map_tells_leads_ties_and_sole_survivors():
    write_run("a", [record(fc(n), t) for n, t in ((1, 1.0), (2, 1.0), (3, 1.0), (4, 1.0))])
    write_run("b", [record(fc(n), t) for n, t in ((1, 0.5), (2, 1.01), (3, "oom"))])
    write_run("b", [record(fc(4), "timeout", inferred=True)])
    cells = figures.winner_map(paradnn.load("a", "b")).data
    assert cells[["winner", "clear"]].to_numpy().tolist() == [
        ["b", True],
        ["a", False],
        ["a", True],
    ]
    np.testing.assert_allclose(cells["lead"], [2, 1.01, np.nan])


def test_real_models_are_named_on_rooflines_and_speedups():
    real = {"params": 10**6, "flops": 10**9, "bytes": 10**7}
    for name in "ab":
        write_run(name, [record(fc(8), 0.1), record(variant("real", "resnet-50", 4), 0.1, **real)])
    for draw in (figures.roofline, figures.speedup_by_size):
        assert b">resnet-50<" in draw(paradnn.load("a", "b")).render("svg")


@pytest.mark.slow
def test_scaling_pipelines_recomputation_and_feeding_by_hand():
    records = [
        record(fc(8, 16), 1.0),
        record(fc(8), 4.0, memory_bytes=100),
        record(fc(8, devices=4), 2.0),
        record(fc(8, devices=4, parallelism="pipeline", microbatches=4), 2.5),
        record(fc(8, remat=True), 5.0, memory_bytes=40),
        record(fc(8, feed="host"), 5.0, resident_samples=[4.0]),
    ]
    table = paradnn.load(write_run("a", records))
    found = scaling(table).set_index(["scaling", "parallelism"])
    assert found["efficiency"].to_dict() == {
        ("strong", "data"): 0.5,
        ("strong", "pipeline"): 0.4,
        ("weak", "data"): 0.5,
    }
    assert found["bound"].max() == 4 / 7
    assert list(recomputation(table).iloc[0][["memory_saved", "time_added"]]) == [0.6, 0.25]
    page = paradnn.report("a").read_text()
    assert all(
        words in page for words in ("Scaling over devices", "Pipeline efficiency", "60.0%", "20.0%")
    )

    write_run("v", records[:3], device=Device(backend="cpu", kind="cpu", count=4))
    page = paradnn.report("v").read_text()
    assert "no scaling results" in page
    assert "as fast as" not in page
    assert not Path("report/figures/scaling.png").exists()


def summary_of(*runs):
    table = with_series(paradnn.load(*runs))
    paired = list(comparisons(table[~is_virtual(table)]))
    return {topic.title: " ".join(topic.sentences) for topic in findings(table, paired, {}, {})}


def test_each_family_is_paired_with_a_series_that_finished_it():
    rnn = variant("rnn", "gru", 1, 8, 2, 4, 8)
    write_run("none", [record(fc(8), "crashed")])
    write_run(
        "a",
        [
            record(fc(8, devices=2), "invalid"),
            record(fc(8, dtype="float16"), 2.0),
            record(rnn, 3.0),
        ],
    )
    write_run("b", [record(v.having(dtype="bfloat16"), 1.0) for v in (fc(8), rnn)])
    found = [c for c in comparisons(paradnn.load("none", "a", "b")) if len(c.pairs)]
    assert sorted((c.baseline, c.other, *c.pairs["speedup"]) for c in found) == [
        ("a, float16, 1 device", "b", 2),
        ("a, float32, 1 device", "b", 3),
    ]
    assert sorted(figures.speedup_by_size(paradnn.load("a", "b")).data["speedup"]) == [2, 3]


def test_the_overall_winner_is_no_virtual_device_and_leads_by_more_than_the_noise():
    cpu = Device(backend="cpu", kind="cpu", count=4)
    alone = variant("rnn", "gru", 1, 8, 2, 4, 8, devices=4)
    write_run(
        "v", [record(fc(8), 5.0), record(fc(8, devices=4), 0.1), record(alone, 1.0)], device=cpu
    )
    for name, seconds in (("a", 1.0), ("b", 1.01), ("c", 0.5)):
        write_run(name, [record(fc(8), seconds)])
    assert "a and b lead, within the noise" in summary_of("v", "a", "b")["Overall"]
    assert "c is the fastest of 3, 2.00×" in summary_of("v", "a", "c")["Overall"]
    assert "virtual" in paradnn.report("v", "a").read_text()


def test_no_weights_are_fitted_to_variants_that_each_have_a_name():
    table = paradnn.load("cpu-real-models")
    assert len(table) == 7
    assert sensitivity(table, "flops_per_second").empty
