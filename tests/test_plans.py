"""Plans for serving and training: by hand, by their properties, and against published jobs."""

import csv
import io
import os
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, record, write_run, write_sweep

import paradnn
from paradnn.errors import InputError
from paradnn.estimation.datasheet.constants import Software, shipped
from paradnn.estimation.plans.goals import host_seconds
from paradnn.hardware.chip_names import chip_called
from paradnn.spec.sweep import read_sweep
from paradnn.store.records import Device
from paradnn.units import parse_count

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"
LLAMA = "llama-3-8b"
CHAT = dict(prompt=1024, answer=256)
PRICES = {"h100": 3.0, "v6e": 2.7, "L4": 0.8}


def predicted(on="h100", model=LLAMA, goal=CHAT, **axes):
    return paradnn.predict(model=model, axes=axes, on=on, prices={on: 2.0}, **goal)


def test_a_servers_figures_by_hand():
    row = predicted(batch_size=64, devices=2, parallelism="tensor").iloc[0]
    assert (row["stack"], row["basis"], row["fits"]) == ("tuned", "estimated", True)
    assert row["tokens_per_second"] == pytest.approx(64 / row["time_per_output_token"], rel=0.02)
    assert row["dollars_per_million_tokens"] == pytest.approx(
        4 / 3600 / row["tokens_per_second"] * 1e6
    )
    # Each device has half of the weights, and of 128 kB for each token that a request may reach.
    assert row["weights_bytes"] == pytest.approx(8.03e9, rel=0.001)
    assert row["cache_bytes"] == pytest.approx(64 * 1280 * 2**17 / 2, rel=0.001)
    assert paradnn.predict(model=LLAMA, on="h100")["stack"].unique().tolist() == ["paradnn"]


def test_prompts_take_their_share_of_each_token():
    rows = [predicted(batch_size=n, goal=dict(prompt=4096, answer=128)).iloc[0] for n in (1, 65)]
    alone, busy = rows
    # 64 other prompts are read in the time of one answer.
    reading = 64 * alone["time_to_first_token"] / 128
    assert busy["time_per_output_token"] > reading + alone["time_per_output_token"]
    assert busy["prompt_share"] == pytest.approx(reading / busy["time_per_output_token"], rel=0.02)


def test_copies_of_a_server_cost_the_same_for_each_token():
    one, four = (predicted(batch_size=8 * n, devices=n).iloc[0] for n in (1, 4))
    assert four["tokens_per_second"] == pytest.approx(4 * one["tokens_per_second"])
    assert four["dollars_per_million_tokens"] == pytest.approx(one["dollars_per_million_tokens"])


def test_a_training_runs_figures_by_hand():
    layout = dict(devices=8, parallelism="fsdp", optimizer="adam", remat=True)
    row = predicted(goal=dict(tokens="1B"), length=4096, batch_size=16, **layout).iloc[0]
    assert row["hours"] == pytest.approx(1e9 / (16 * 4096) * row["step_seconds"] / 3600)
    assert row["dollars"] == pytest.approx(8 * 2 * row["hours"])
    # A gradient and Adam's two averages, in float32.
    assert row["optimizer_bytes"] == pytest.approx(3 * 4 * 8.03e9 / 8, rel=0.001)


@pytest.mark.parametrize("model", [LLAMA, "gpt-oss-20b"])
def test_no_plan_beats_a_chips_limits_and_more_work_is_never_faster(model):
    batches = [1, 2, 3, 7, 8, 9, 31, 32, 100, 255, 256, 257, 1000]
    tables = [
        paradnn.predict(model=model, axes={"batch_size": batches}, on="all", prompt=n, answer=64)
        for n in (100, 3000)
    ]
    trained = paradnn.predict(model=model, axes={"batch_size": batches}, on="all", tokens=1e9)
    assert (tables[1]["time_per_output_token"] > tables[0]["time_per_output_token"]).all()
    for table, column in [
        *((t, "time_per_output_token") for t in tables),
        (trained, "step_seconds"),
    ]:
        assert table.groupby("platform")[column].is_monotonic_increasing.all()
    active = {LLAMA: 7.5e9, "gpt-oss-20b": 3.6e9}[model]
    chips = trained["platform"].map(chip_called)
    peaks = np.array(
        [
            chip.tflops[dtype] / chip.devices_per_chip
            for chip, dtype in zip(chips, trained["dtype"], strict=True)
        ]
    )
    assert (6 * active * trained["tokens_per_second"] < peaks * 1e12).all()
    assert (2 * active * 101 / 64 * tables[0]["tokens_per_second"] < peaks * 1e12).all()
    reading = 2 * active / np.array([chip.bytes_per_second for chip in chips])
    assert (tables[0]["time_per_output_token"] > reading).all()


def test_the_search_finds_the_cheapest_plan_that_keeps_the_limits():
    question = dict(
        model=LLAMA, on=list(PRICES), prices=PRICES, max_tpot="20ms", max_ttft=0.5, **CHAT
    )
    ranked = paradnn.recommend(axes={"quantization": "none"}, **question)
    axes = dict(batch_size=[1, 4, 12, 16, 48, 64, 96], devices=[1, 2, 4], parallelism="tensor")
    tried = paradnn.predict(axes=axes, **question)
    assert not tried["meets_limits"].all()
    cheapest = (
        tried.query("fits and meets_limits").groupby("platform")["dollars_per_million_tokens"].min()
    )
    kept = ranked.dropna(subset="rank").set_index("platform")
    assert (kept["dollars_per_million_tokens"][cheapest.index] <= cheapest * 1.000001).all()
    assert kept["dollars_per_million_tokens"].is_monotonic_increasing
    assert (kept["time_per_output_token"] <= 0.02).all()
    assert (kept["time_to_first_token"] <= 0.5).all()
    assert set(kept["quantization"]) == {"none"}
    assert kept["held_back_by"].iloc[0] == "a limit"


def test_a_plan_that_breaks_a_limit_is_never_ranked():
    ranked = paradnn.recommend(model=LLAMA, on=["L4", "h100"], max_tpot="1ms", **CHAT)
    assert ranked[["rank", "tokens_per_second"]].isna().all(axis=None)
    assert set(ranked["detail"]) == {"breaks a limit"}
    assert "The nearest is on NVIDIA H100 SXM" in ranked.attrs["notes"][-1]


def test_a_format_is_emulated_only_if_it_is_asked_for():
    flags = "recommend", "--model", LLAMA, "--on", "T4", "--prompt", "1k", "--answer", 64
    assert "emulated" not in cli(*flags).stdout
    assert "fp8 (emulated)" in cli(*flags, "--axis", "quantization=fp8").stdout


def test_lora_is_planned_where_full_training_does_not_fit():
    question = dict(model=LLAMA, on="L4", tokens="100M")
    axes = {"devices": 1, "length": 2048, "batch_size": 32}
    full = paradnn.recommend(axes=axes, **question)
    assert full["detail"].tolist() == ["does not fit"]
    *_, parts, remedy, on_one = full.attrs["notes"]
    assert "32.1 GB of weights, 96.4 GB of gradients and optimizer state" in parts
    assert "would fit is devices=8," in remedy
    assert "lora_rank=16" in on_one
    lora = paradnn.recommend(axes=axes | {"lora_rank": 16}, **question).iloc[0]
    assert (lora["rank"], lora["batch_size"]) == (1, 32)
    assert lora["accumulation"] > 1


def test_the_smallest_change_does_fit():
    table = predicted(model="llama-3.1-70b", batch_size=4)
    assert "fit is quantization=int8-weights" in table.attrs["notes"][-1]
    assert predicted(model="llama-3.1-70b", batch_size=4, quantization="int8-weights")["fits"].all()
    assert "fit is batch_size=256," in predicted(batch_size=1024).attrs["notes"][-1]


def test_a_long_run_gets_more_chips():
    short, long = (
        paradnn.recommend(model=LLAMA, axes={"length": 8192}, on="v6e", tokens=tokens).iloc[0]
        for tokens in ("1B", "15T")
    )
    assert short["chips"] <= 16 < long["chips"]
    assert long["hours"] <= 90 * 24
    assert long["hours_high"] / long["hours"] > short["hours_high"] / short["hours"]


def test_a_run_of_years_is_not_ranked_however_cheap():
    prices = {"T4": 0.01, "h100": 3}
    ranked = paradnn.recommend(
        model="llama-3.1-70b", axes={"length": 8192}, on=list(prices), prices=prices, tokens="15T"
    )
    assert ranked["detail"].fillna("").tolist() == ["", "takes over 90 days"]
    assert (ranked["batch_size"] * 8192 <= 2**24).all()


def test_a_chip_without_a_peak_does_not_end_the_search():
    chips = ["AMD MI250 or MI250X", "L4"]
    ranked = paradnn.recommend(model=LLAMA, axes={"length": 1024}, on=chips, tokens="1B")
    assert ranked.loc[ranked["rank"].notna(), "platform"].tolist() == ["NVIDIA L4"]
    assert any("MI250X: its float32 rate is unknown" in note for note in ranked.attrs["notes"])


@pytest.mark.parametrize("axes", [{"batch_size": 2048}, {"tensor_devices": 2}], ids=str)
def test_copies_of_a_server_are_tried_where_its_size_is_stated(axes):
    best = paradnn.recommend(model="llama-3.1-8b", axes=axes, on="h100", **CHAT).iloc[0]
    assert (best["model"], best["parallelism"], best["rank"]) == ("llama-3.1-8b", "data", 1)
    assert best["devices"] > 1


def test_no_chip_is_left_out_of_the_answer():
    axes = {"quantization": "none"}
    ranked = paradnn.recommend(model="llama-3.1-405b", axes=axes, on=["v2", "v5e"], **CHAT)
    assert ranked["detail"].fillna("").tolist() == ["", "does not fit"]
    # Its 40 heads divide among at most 8 devices.
    axes |= {"layers": 2000}
    ranked = paradnn.recommend(model="qwen3-14b", axes=axes, on="T4", **CHAT)
    assert ranked[["devices", "detail"]].to_numpy().tolist() == [[8, "does not fit"]]


def test_an_answer_of_one_token_waits_for_the_other_prompts():
    table = predicted(batch_size=[1, 64], length=9, goal=dict(prompt=2000, answer=1, max_tpot=50))
    alone, busy = table["time_to_first_token"]
    assert table["tokens_per_second"].tolist() == pytest.approx([1 / alone, 64 / busy])
    assert busy == pytest.approx(64 * alone, rel=0.02)
    assert table.attrs["notes"][1:] == [
        "A plan may take at most 50 s per token.",
        "A plan sets its own length, so what you gave for that is ignored.",
    ]


def steps_of(command):
    """The variants that a printed command would measure."""
    for part in command.split(" && "):
        program, verb, *flags, _, _ = shlex.split(part)
        assert (program, verb) == ("paradnn", "run")
        yield from csv.DictReader(io.StringIO(cli("plan", *flags, "--format", "csv").stdout))


def test_records_of_the_printed_steps_correct_the_plan():
    Path("my sweeps").mkdir()
    Path("my sweeps/a.json").write_text('{"model_type": "gpt2"}')
    sweep = write_sweep("my sweeps/s.toml", dict(config="a.json", layers=3, batch_size=8))
    question = dict(sweep=sweep, prompt=100, answer=20)
    plain = paradnn.predict(on="T4", **question).iloc[0]
    steps = list(steps_of(plain["command"]))
    assert [(s["mode"], s["length"], s["batch_size"]) for s in steps] == [
        ("decode", "110", "8"),
        ("infer", "100", "1"),
        ("infer", "100", "11"),
    ]
    assert steps[0]["variant_id"] == plain["variant_id"]
    base = dict(config="my sweeps/a.json", layers=3, dtype="float16")
    grids = [
        base | dict(mode=s["mode"], length=int(s["length"]), batch_size=int(s["batch_size"]))
        for s in steps
    ]
    seconds = 50 * paradnn.predict(sweep=grids, on="T4")["step_seconds"]
    device = Device(backend="gpu", kind="Tesla T4", count=1)
    run = write_run("mine", list(map(record, read_sweep(grids), seconds)), device=device)
    (best,) = paradnn.recommend(run, **question).itertuples()
    assert (best.platform, best.basis, best.devices) == ("mine", "predicted", 1)
    both = paradnn.recommend(run, on="T4", **question)
    assert both[["platform", "basis"]].to_numpy().tolist() == [["NVIDIA T4", "predicted"]]
    # The server's own time is no part of a step, and stays as it is.
    host = host_seconds(shipped().stack(chip_called("T4"), Software.SERVING), 8)
    found = paradnn.predict(run, **question)["time_per_output_token"].item()
    assert found - host == pytest.approx(50 * (plain["time_per_output_token"] - host))


def test_the_answer_is_a_short_table_with_its_reason():
    flags = "--model", "llama-3.2-1b", "--prompt", 512, "--answer", 64, "--axis", "devices=1"
    lines = cli("recommend", *flags).stdout.splitlines()
    assert (lines[0], len(lines)) == ("llama-3.2-1b, by throughput:", 14)
    assert " of its time on " in lines[-3]
    assert "The runner-up" in lines[-3]
    heading = cli("predict", *flags, "--on", "L4").stdout.splitlines()[0].split()
    assert "requests" in heading
    assert "variant_id" not in heading


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prompt", 5], "needs both lengths"),
        (["--max-tpot", "1s"], "needs both lengths"),
        (["--prompt", 5, "--answer", 0], "--answer: '0' is not a number of tokens"),
        (["--prompt", 5, "--answer", 5, "--max-ttft", "soon"], "--max-ttft: 'soon'"),
        (["--prompt", 5, "--answer", 5, "--tokens", "1B"], "Give one of the two"),
        (["--prompt", 5, "--answer", 5, "--axis", "positions=8"], "only 8 positions"),
        (["--tokens", "1B", "--by", "energy"], "power is not estimated"),
        (["--tokens", "1B", "--by", "cost"], "needs prices"),
        (["--tokens", "1B", "--model", "real", "--axis", "model=retinanet"], "has no axis length"),
    ],
)
def test_bad_questions(flags, words):
    assert words in cli("recommend", "--model", LLAMA, "--on", "T4", *flags, status=2).stderr


def test_counts_of_tokens():
    given = {"15T": 15 * 10**12, "1.5b": 1_500_000_000, " 2e9": 2 * 10**9, 4096: 4096, "8k": 8000}
    assert {text: parse_count(text, "x") for text in given} == given
    for text in ("", "B", "1BB", "-1", "0.5", "nan", "inf", "1e400", "1,5B", True):
        with pytest.raises(InputError):
            parse_count(text, "x")


@pytest.mark.slow
def test_published_jobs_are_estimated_within_their_targets(monkeypatch):
    if not os.getenv("PARADNN_PUBLIC_TIMINGS"):
        pytest.skip("set PARADNN_PUBLIC_TIMINGS to the folder with training-tpu.csv")
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    fitting = runpy.run_path(str(BENCHMARKS / "fit_stacks.py"))
    timings = fitting["Timings"](fitting["SOURCES"]["Training on TPUs"], shipped())
    assert np.median(np.abs(np.expm1(timings.left_out_errors()))) < 0.15
    fits = [
        job.plans.memory.sum() <= job.chip.step_bytes
        for job in timings.jobs
        if not job.is_offloaded
    ]
    assert np.mean(fits) >= 0.85
    for errors in fitting["published"].vllm_request_errors(shipped()).values():
        assert np.median(np.abs(np.expm1(errors))) < 0.12
