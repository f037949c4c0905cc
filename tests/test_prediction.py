import json

import numpy as np
import pytest
from helpers import FC, cli, record, stored, variant, write_run, write_sweep

import paradnn
from paradnn import figures
from paradnn.costs.closed_forms import closed_form, least_bytes
from paradnn.estimation.datasheet.constants import Fitted, shipped
from paradnn.estimation.records import step_time
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.records import Conditions, Device

MODEL = FC | {"layers": 8, "nodes": 512, "input_size": 2000, "output_size": 400}


@pytest.fixture
def few_folds(monkeypatch):
    """For tests of what is done with predictions, not of how good they are."""
    monkeypatch.setattr(step_time, "FOLDS", 2)


def made_up(name, rate, count=40, sweep="paper-fc", watts=None):
    """A device with a fixed cost per product and a peak, 3% noise, and room for 1e9 activations."""
    random, records = np.random.default_rng(0), []
    for each in sampled(read_sweep(sweep), count):
        costs = closed_form(each := each.having(dtype="float32"))
        seconds = (2e-5 * costs.products + costs.flops / rate) * random.lognormal(0, 0.03)
        outcome = "oom" if costs.activations > 1e9 else seconds
        records.append(record(each, outcome, conditions=Conditions(mean_watts=watts)))
    return write_run(name, records)


@pytest.mark.slow
def test_a_known_law_is_recovered_with_honest_intervals():
    table = paradnn.predict(made_up("a", 1e13, 80), sweep="paper-fc")
    truth = 2e-5 * (table["layers"].astype(float) + 1) + table["flops"] / 1e13
    assert np.median(np.abs(table["step_seconds"] / truth - 1)) < 0.02
    noisy = truth * np.random.default_rng(1).lognormal(0, 0.03, len(truth))
    assert 0.8 < noisy.between(table["step_seconds_low"], table["step_seconds_high"]).mean() < 0.97
    assert 0.01 < table["cv_error"][0] < 0.04
    assert len(stored("a")) == 80


@pytest.mark.slow
def test_the_published_tpu_from_a_twentieth(published_runs, monkeypatch):
    # The TPU's own constants were fitted to these very records, so it borrows the GPUs'.
    gpus = [fit for fit in shipped().fits if fit.backend == "gpu"]
    borrowed = Fitted(gpus, shipped().stacks, shipped().margins)
    monkeypatch.setattr("paradnn.estimation.datasheet.estimate.shipped", lambda: borrowed)
    table = paradnn.export(published_runs[1], out="all.csv")
    done = table[table["status"] == "ok"]
    seen = done.sample(frac=0.05, random_state=0)
    seen.to_csv("some.csv", index=False)
    paradnn.import_results("some.csv", out="some")
    predicted = paradnn.predict("some", sweep="paper-fc").set_index("variant_id")["step_seconds"]
    unseen = done.drop(seen.index).set_index("variant_id")["step_seconds"]
    assert (predicted[unseen.index] / unseen - 1).abs().median() < 0.066


def test_it_declines_on_little_data_and_flags_extrapolation(few_folds):
    assert (
        "declined" in cli("predict", made_up("few", 1e13, 5), "--sweep", "quick", status=1).stderr
    )
    sweep = write_sweep("sweep.toml", MODEL | {"batch_size": [256, 10**6]})
    inside, outside = json.loads(
        cli("predict", made_up("a", 1e13), "--sweep", sweep, "--format", "json").stdout
    )
    assert [(row["extrapolated"], row["fits"]) for row in (inside, outside)] == [
        (False, True),
        (True, False),
    ]


def test_an_unmeasured_family_is_predicted_from_two_others(few_folds):
    made_up("a", 1e13, 15), made_up("a", 1e13, 15, "paper-rnn")
    row = paradnn.predict("a", sweep="transformer").iloc[0]
    assert row["extrapolated"]
    assert row["step_seconds_low"] < 2e-5 * 13 + row["flops"] / 1e13 < row["step_seconds_high"]


@pytest.mark.slow
def test_recommending_ranks_advises_on_the_batch_and_admits_ties(few_folds):
    runs = [
        made_up("fast", 1e13, watts=400),
        made_up("twin", 0.99e13),
        made_up("slow", 1e12, watts=10),
    ]
    sweep = write_sweep("sweep.toml", MODEL | {"batch_size": 4096})
    table = paradnn.recommend(runs, sweep=sweep).set_index("platform")
    assert table["rank"]["slow"] == 3
    assert list(table["tied_with"][["fast", "slow"]]) == ["twin", ""]
    # Room for 1e9 activations, at 4,496 an example: far beyond the 16,384 that were measured.
    assert table["largest_batch"]["fast"] in (2**17, 2**18)
    assert not table["larger_may_fit"]["fast"]
    # The fixed 0.18 ms is a tenth of a step from about 1,000 examples on, or 100 on the slow one.
    assert table["efficient_batch"]["fast"] in (1024, 2048)
    assert table["efficient_batch"]["slow"] in (128, 256)
    assert paradnn.recommend(runs, sweep=sweep, by="energy")["platform"].tolist() == [
        "slow",
        "fast",
        "twin",
    ]
    text = cli(
        "recommend",
        *runs,
        "--sweep",
        sweep,
        "--by",
        "cost",
        "--price",
        "fast=20",
        "--price",
        "slow=2.1",
    ).stdout
    assert "cannot separate" in text
    assert "no price was given" in text


@pytest.mark.slow
def test_predictions_fill_maps_look_different_and_enter_no_finding(few_folds, unsaved):
    runs = [made_up("a", 1e13, 20), made_up("b", 1e12, 20)]
    sweep = MODEL | {"layers": [4, 16, 64], "nodes": [32, 256, 2048], "batch_size": [64, 512, 4096]}
    table, predicted = paradnn.load(runs), paradnn.predict(runs, sweep=sweep)
    for chart in (
        figures.heat_map(table, platform="a", predicted=predicted),
        figures.winner_map(table, predicted=predicted),
    ):
        marked = sum(text.get_text().startswith("~") for text in chart.figure.axes[0].texts)
        assert marked == chart.data["predicted"].sum() > 0
    plain, filled = (
        paradnn.report(runs, out=f"r{bool(p)}", predict=p).with_name("summary.md").read_text()
        for p in (None, sweep)
    )
    assert plain == filled


@pytest.mark.parametrize("flags", [["--by", "cost"], ["--by", "speed"], ["--price", "nobody=1"]])
def test_bad_recommend_flags(flags):
    assert (
        flags[0]
        in cli("recommend", made_up("a", 1e13, 2), "--sweep", "quick", *flags, status=2).stderr
    )


def test_the_fewest_records_suffice_and_each_family_keeps_its_dtype():
    variants = [v.having(dtype="bfloat16") for v in sampled(read_sweep("paper-rnn"), 20)]
    write_run("a", [record(each, 1.0) for each in variants])
    variants = [v.having(dtype="float32") for v in sampled(read_sweep("paper-fc"), 9)]
    write_run("a", [record(each, closed_form(each).flops / 1e12) for each in variants])
    row = paradnn.predict("a", sweep=MODEL | {"batch_size": 1024}).iloc[0]
    assert row["dtype"] == "float32"
    assert row["step_seconds"] == pytest.approx(row["flops"] / 1e12, rel=0.1)


def test_sharding_decides_what_fits_and_another_device_count_is_said(few_folds):
    def on_eight(nodes, parallelism):
        of = variant("fc", 16, nodes, 8, 8, 64, devices=8, parallelism=parallelism)
        return record(of, nodes / 1e4, memory_bytes=least_bytes(of))

    records = [on_eight(256 * n, how) for n in range(1, 6) for how in ("data", "fsdp")]
    write_run("a", records, device=Device(backend="tpu", count=8, memory_bytes=16 * 10**9))
    large = FC | {"layers": 16, "nodes": 16384, "output_size": 8, "parallelism": ["data", "fsdp"]}
    table = paradnn.predict("a", sweep=large | {"batch_size": [64, 20]})
    assert table.loc[table["batch_size"] == 64, "fits"].tolist() == [False, True]
    assert table.loc[table["batch_size"] == 20, "step_seconds"].isna().all()
    assert "a has no records with devices=1: predicting for 8." in table.attrs["notes"]
