from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from helpers import CEILINGS, record, variant, write_run
from matplotlib.backends.backend_agg import FigureCanvasAgg

import paradnn
from paradnn import figures
from paradnn.comparison.pairing import comparisons
from paradnn.comparison.sensitivity import sensitivity
from paradnn.comparison.study import Study
from paradnn.costs.closed_forms import closed_form
from paradnn.figures import style
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.records import Device
from paradnn.store.results import read_runs
from paradnn.table.scaling import recomputation, scaling
from paradnn.text.findings import findings
from paradnn.text.overview import overview, plain_overview


def fc(nodes, batch=64, **common):
    return variant("fc", 4, nodes, 8, 8, batch, **common)


def summary_of(*runs):
    """The first screen and each topic, without drawing anything."""
    study = Study(read_runs(runs), {})
    topics = {topic.title: " ".join(topic.sentences) for topic in findings(study)}
    return {"verdict": plain_overview(overview(study))} | topics


def test_the_papers_conclusion_leads_in_any_order_of_the_runs():
    runs = ["cpu-paper-fc", "tpu-v2-published", "v100-published"]
    summary = summary_of(*runs)
    assert list(summary.items()) == list(summary_of(*reversed(runs)).items())
    verdict, details = summary["verdict"], summary["TPU v2 board against V100"]
    assert verdict.startswith("TPU v2 board is 2.78× as fast as V100.")
    assert "wins 131 of the 176 variants, and V100 wins 36. The other 9 are within" in verdict
    assert "Wide layers favour V100. Large batches favour TPU v2 board." in verdict
    assert "ran in bfloat16 on 4 chips, and V100 in float16 on 1 chip" in details
    assert "The largest lead of V100 is 4.72×" in details
    assert "that TPU v2 board clearly loses, 30 are memory-bound" in details
    assert "220 variants did not fit" in summary["TPU v2 board"]


def test_the_published_winner_map_shows_where_the_gpu_wins():
    chart = figures.winner_map(paradnn.load("cpu-paper-fc", "v100-published", "tpu-v2-published"))
    cell = chart.data.set_index(["nodes", "batch_size"]).loc["8192", "1024"]
    assert (cell["winner"], cell["lead"]) == ("V100", pytest.approx(2.7, abs=0.05))
    assert "held fixed at layers 4" in chart.caption


def test_a_sampled_heat_map_is_adjusted_for_the_axes_that_it_does_not_show():
    """The rate goes with the nodes and the layers, and not with the batch."""
    random, sizes = np.random.default_rng(0), (1, 2, 4, 8)
    variants = [
        variant("fc", int(layers), 64 * n, 8, 8, 16 * b)
        for n in sizes
        for b in sizes
        for layers in b + random.choice(40, 2, replace=False)
    ]
    records = [
        record(v, closed_form(v).flops / (1e6 * v["nodes"] * v["layers"] ** 0.1)) for v in variants
    ]
    chart = figures.heat_map(paradnn.load(write_run("a", records)), axes=["nodes", "batch_size"])
    assert "≈ is not measured" in chart.caption
    by_nodes = chart.data.groupby("nodes")["adjusted_utilization"]
    assert by_nodes.count().sum() >= 8
    np.testing.assert_allclose(by_nodes.min(), by_nodes.max())


def test_maps_of_utilisation_share_one_scale_and_name_a_measured_ceiling():
    for rate in (8e7, 8e10):
        variants = [fc(n) for n in (8, 16, 32)]
        records = [record(v, closed_form(v).flops / rate, peak_source="measured") for v in variants]
        figure = figures.heat_map(paradnn.load(write_run(f"at{rate}", records))).figure
        panel = figure.axes[0]
        shade = mpl.colormaps["viridis"]((rate / 1e11) ** 0.5)
        np.testing.assert_allclose(
            [p.get_facecolor() for p in panel.patches], [shade] * 3, atol=0.01
        )
        assert panel.get_title() == "Share of the measured ceiling"
        assert {text.get_text() for text in panel.texts} == {"0.08%" if rate < 1e9 else "80%"}


def test_thirty_platforms_have_thirty_colours():
    assert len(set(style.colours(range(30)).values())) == 30


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([[record(fc(8), 0.1)]], "1 of 1 variant finished"),
        ([[record(fc(8), "oom"), record(fc(9), "crashed")]] * 2, "0 of 2 variants finished"),
        ([[record(fc(8), 0.1)], [record(fc(9), 0.1)]], "These platforms cannot be ranked"),
        ([[record(fc(8), 0.1, peak_flops_per_second=None)]], "r0 averages"),
        ([[]], "No variant is recorded"),
    ],
)
@pytest.mark.slow
def test_thin_data_gives_a_sensible_page(runs, words, unsaved):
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
    assert "By the cost model, matmuls explain 81% of its step, and 17% is unexplained" in page
    assert "paradnn profile --model fc --axis layers=4 --axis nodes=9 " in page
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
    assert "no scaling result" in page
    assert "as fast as" not in page
    assert not Path("report/figures/scaling.png").exists()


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


@pytest.mark.slow
def test_the_overall_winner_is_no_virtual_device_and_leads_by_more_than_the_noise(unsaved):
    cpu = Device(backend="cpu", kind="cpu", count=4)
    alone = variant("rnn", "gru", 1, 8, 2, 4, 8, devices=4)
    sizes = range(8, 13)
    own = [record(fc(n, devices=d), seconds) for n in sizes for d, seconds in ((1, 5.0), (4, 0.1))]
    write_run("v", [*own, record(alone, 1.0)], device=cpu)
    for name, seconds in (("a", 1.0), ("b", 1.01), ("c", 0.5)):
        write_run(name, [record(fc(n), seconds) for n in sizes])
    assert summary_of("v", "a", "b")["verdict"].startswith("a and b tie.")
    assert summary_of("v", "a", "c")["verdict"].startswith("c is 2.00× as fast as a.")
    assert "virtual" in paradnn.report("v", "a").read_text()


def test_no_weights_are_fitted_to_variants_that_each_have_a_name():
    table = paradnn.load("cpu-real-models").query("status == 'ok'")
    assert len(table) == 7
    assert sensitivity(table, "flops_per_second").empty
