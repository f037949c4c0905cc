"""Estimates for chips that were never measured, and how records correct them."""

import json
import os
import random
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import FC, cli, record, variant, write_run, write_sweep

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.estimation.datasheet import kernel_time
from paradnn.estimation.datasheet.constants import Fit, Fitted, shipped
from paradnn.estimation.datasheet.estimate import estimate_parts
from paradnn.estimation.datasheet.kernel_sums import Sum
from paradnn.estimation.datasheet.step_parts import step_parts
from paradnn.hardware.chip_names import chip_called, find_chips
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.store.records import Device

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"
LLAMA = {"config": "llama-3-8b", "mode": "decode", "length": 1024, "batch_size": 1}
MODEL = FC | {
    "layers": 8,
    "nodes": 2048,
    "input_size": 2000,
    "output_size": 1000,
    "batch_size": 1024,
}
IDEAL = dict.fromkeys(("rate_share", "bandwidth_share", "stream_share", "reduction_share"), 1.0)
IDEAL |= dict(link_share=1.0, ragged=1.0, last_wave=1.0, split_power=0.0, convolution=1.0)
IDEAL |= dict(tile_overhead=0.0, prologue=0.0, overlap=1e3, latency=1e-6, convolution_latency=0.0)
IDEAL |= dict(link_latency=0.0, hop_latency=0.0)
CHIP = replace(
    chip_called("NVIDIA T4"), tflops={"float16": 1}, bandwidth_gbs=10, cores=1, link_gbs=1
)


def ideal_parts(of):
    fitted = Fitted([Fit.of(CHIP, units, IDEAL) for units in ("vector", "matrix")])
    return estimate_parts(CHIP, [of], [closed_form(of)], fitted)[0]


def test_an_ideal_chip_takes_its_flops_and_bytes_at_the_peaks():
    wide, thin = (
        variant("fc", 1, 1024, 1024, 1024, n, mode="infer", dtype="float16") for n in (1024, 32)
    )
    assert ideal_parts(wide).sum() == pytest.approx(2 * 2 * 1024**3 / 1e12 + 2e-6)
    assert ideal_parts(thin).sum() == pytest.approx(2 * 2 * (1024**2 + 2 * 32 * 1024) / 1e10 + 2e-6)


def test_several_devices_add_a_ring_all_reduce():
    of = variant("fc", 1, 1024, 1024, 1024, 1024, dtype="float16", devices=4)
    gradients = 2 * closed_form(of).params
    assert ideal_parts(of)[-2] == pytest.approx(2 * 3 / 4 * gradients / 1e9)


def test_gradients_cross_the_network_once_for_each_host():
    of = variant("fc", 1, 1024, 1024, 1024, 1024, dtype="float16", devices=16)
    # Four chips on a host make a ring, and then each sends its quarter round the four hosts.
    seconds = 2 * 2 * closed_form(of).params * (3 / 4 / 1e9 + 1 / 4 * 3 / 4 / 1.56e9)
    assert ideal_parts(of)[-2] == pytest.approx(seconds + 2 * 2 * kernel_time.NETWORK_LATENCY)


def test_sending_gradients_overlaps_the_arithmetic():
    sums = np.zeros((3, len(Sum)))
    sums[:, Sum.MATMUL_ARITHMETIC], sums[1:, Sum.SENDING_WEIGHTS] = 4, 3
    parts = step_parts(sums, np.array([1, 1, 4]), dict(link_overlap=2, straggling=0.1))
    assert parts.sum(axis=1).tolist() == pytest.approx([4, 5, 5 * 1.2])


def test_an_interval_widens_with_the_hosts():
    sweep = MODEL | {"batch_size": 4096, "devices": [1, 8, 64, 512]}
    table = paradnn.predict(sweep=sweep, on="h100")
    one, host, *others = table["step_seconds_high"] / table["step_seconds"]
    assert one == pytest.approx(host)
    assert host < others[0] < others[1]


@pytest.mark.parametrize("seed", range(3))
def test_no_estimate_beats_a_chips_limits_and_more_work_is_never_faster(seed):
    choices, variants = random.Random(seed), []
    for family in ("fc", "cnn", "rnn", "transformer", "llm", "dlrm"):
        row = FAMILIES[family]
        sizes = {axis: row.example[axis] * 2 ** choices.randrange(5) for axis in row.size_axes}
        mode = choices.choice(["train", "infer", *["decode"] * row.has_cache])
        of = Variant.example(family).having(**sizes, mode=mode, devices=choices.choice([1, 4]))
        of = of.having(dtype=choices.choice(["float32", "float16"]))
        # A TPU's fused attention starts at this length, and may beat the plain layer's at half.
        of = of.having(length=max(of["length"], 128)) if "heads" in of.axes else of
        grown = choices.choice(row.size_axes)
        variants += [of, *(of.having(**{n: 2 * of[n]}) for n in (grown, "batch_size"))]
    costs = list(map(closed_form, variants))
    for chip in find_chips(["all"]):
        seconds = estimate_parts(chip, variants, costs).sum(axis=1)
        assert not (seconds.reshape(-1, 3)[:, 1:] < seconds[::3, None] * 0.999999).any(), chip.name
        for of, each, found in zip(
            variants, costs, seconds * [v["devices"] for v in variants], strict=True
        ):
            peak = max(chip.tflops.values()) * 1e12 / chip.devices_per_chip
            least = max(
                (each.flops - each.masked_flops) / peak,
                each.params * 2 * (of.family == "fc") / chip.bytes_per_second,
            )
            assert not found < least, (chip.name, of)


def test_a_pipelines_stages_send_a_microbatch_on_in_every_tick():
    split = dict(devices=4, parallelism="pipeline", microbatches=8)
    of = variant("fc", 8, 1024, 64, 64, 4096, mode="infer", dtype="float16", **split)
    batch, ticks = 4096 * 1024 * 2, 8 + 4 - 1
    # The batch is also gathered before the stages, and dealt out after them.
    assert ideal_parts(of)[-2] == pytest.approx((ticks / 8 + 2 * 3 / 4) * batch / 1e9)


def test_the_rows_of_sharded_tables_cross_the_links():
    split = dict(mode="infer", dtype="float16", devices=4, parallelism="fsdp")
    small, large = (variant("dlrm", 8, 1000, 64, 2, 2, 64, n, **split) for n in (1024, 2048))
    # Each device sends its part of the added rows for the other three's examples.
    fetched = 1024 * 8 * 2 * 64 * 2 * 3 / 4
    assert ideal_parts(large)[-2] - ideal_parts(small)[-2] == pytest.approx(fetched / 1e9)


@pytest.mark.parametrize("parallelism", ["pipeline", "tensor"])
def test_a_split_that_a_family_lacks_is_invalid(parallelism):
    cnn = dict(family="cnn", block="residual", blocks=1, filters=8, image_size=32, output_size=8)
    sweep = cnn | {"batch_size": 8, "devices": 2, "parallelism": ["data", parallelism]}
    assert paradnn.predict(sweep=sweep, on="t4")["step_seconds"].isna().tolist() == [False, True]


def test_a_ragged_shape_pays_for_whole_tiles_and_waves():
    tpu = replace(chip_called("TPU v5e"), cores=1)
    shapes = np.array([[1, 128, 128, 128], [1, 128, 129, 128]], dtype=float).T
    even, ragged = kernel_time.matmul(shapes, 2 * shapes.prod(axis=0), 0, 1, tpu, IDEAL)[0]
    assert (even, ragged) == (2 * 128**3, 4 * 128**3)


def test_decoding_is_bound_by_reading_the_weights_and_fits_where_they_do():
    table = paradnn.predict(sweep=LLAMA, on=["h100", "T4"]).set_index("platform")
    h100 = table.loc["NVIDIA H100 SXM"]
    # 7.5 G of its 8 G parameters are read at each step, in two bytes each, at up to 3.35 TB/s.
    assert 15e9 / 3.35e12 < h100["step_seconds"] < 2 * 15e9 / 3.35e12
    assert (h100["basis"], h100["bound"], h100["dtype"]) == ("estimated", "memory", "bfloat16")
    assert h100["memory_bytes"] == pytest.approx(16.2e9, rel=0.1)
    assert table["fits"].tolist() == [True, False]
    assert "other software" in table.attrs["notes"][-1]
    assert list(Path().rglob("*.jsonl")) == []


def test_on_every_gpu_one_sequence_decodes_near_the_bandwidth():
    table = paradnn.predict(sweep=LLAMA | {"quantization": ["none", "int8-weights"]}, on="all")
    table = table[table["platform"].str.startswith("NVIDIA")]
    bandwidths = table["platform"].map(lambda name: chip_called(name).bytes_per_second)
    reading = 7.5e9 * table["quantization"].map({"none": 2, "int8-weights": 1}) / bandwidths
    # A few hundred launches add some milliseconds, whatever the weights' size.
    assert table.loc[table["step_seconds"] > 2 * reading + 0.002, "platform"].tolist() == []
    assert (table["step_seconds"] > reading).all()


def test_notes_say_what_the_links_cost_and_that_a_hosts_feed_is_left_out():
    sharded = LLAMA | {"batch_size": 8, "devices": 8, "parallelism": "fsdp"}
    assert "On NVIDIA L4, some steps" in paradnn.predict(sweep=sharded, on="l4").attrs["notes"][-1]
    fed = paradnn.predict(sweep=MODEL | {"feed": "host"}, on="l4")
    assert 'leave out the time that feed = "host"' in fed.attrs["notes"][-1]


def test_a_v100_has_the_memory_that_its_name_gives():
    names = ["V100 PCIe", "V100 PCIe 32GB", "Tesla-V100-SXM2-32GB"]
    table = paradnn.predict(sweep=LLAMA | {"batch_size": 32}, on=names, prices={names[1]: 1})
    assert table["fits"].tolist() == [False, True, True]
    assert table["examples_per_dollar"].notna().tolist() == [False, True, False]


@pytest.mark.parametrize(("board", "platforms"), [("16GB", 2), ("32GB", 1)])
def test_only_records_of_a_v100_with_that_memory_take_the_estimates_place(board, platforms):
    of = variant("fc", 8, 2048, 2000, 1000, 1024, dtype="float16")
    device = Device(backend="gpu", kind=f"Tesla V100-PCIE-{board}", count=1)
    run = write_run("mine", [record(of, 0.01)], device=device)
    assert len(paradnn.predict(run, sweep=MODEL, on="V100 PCIe 32GB")) == platforms


def test_a_recommendation_keeps_to_the_asked_variants_and_to_one_device_count():
    def recommended(*grids):
        sweep = write_sweep("s.toml", *(LLAMA | {"parallelism": "tensor"} | each for each in grids))
        return paradnn.recommend(sweep=sweep, on="h100", by="cost", prices={"h100": 3}).iloc[0]

    one = {"batch_size": 8, "devices": 1}
    alone, mixed = recommended(one), recommended(one, {"batch_size": 16, "devices": 8})
    shown = ["devices", "batch_size", "efficient_batch", "largest_batch"]
    assert mixed[shown].tolist() == alone[shown].tolist()
    # 16 GB of weights and 134 MB of cache a sequence, in nine tenths of 86 GB.
    assert mixed[["devices", "batch_size", "largest_batch"]].tolist() == [1, 8, 256]


def test_the_notes_of_a_recommendation_count_only_the_asked_variants():
    valid = paradnn.recommend(sweep=MODEL | {"devices": [1, 8]}, on="t4")
    assert "invalid" not in " ".join(valid.attrs["notes"])
    bad = write_sweep("s.toml", MODEL | {"quantization": "int8"})
    errors = cli("recommend", "--sweep", bad, "--on", "t4", status=1).stderr
    assert (
        "1 variant would be invalid there. The reason: quantization is not for training" in errors
    )


def test_a_chip_without_timings_gets_a_wider_interval():
    table = paradnn.predict(sweep=MODEL, on=["h200", "3090", "MI300X"])
    widths = (table["step_seconds_high"] / table["step_seconds"]).tolist()
    assert 1 < widths[0] < widths[1] < widths[2]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        *(
            ("T4", "NVIDIA T4"),
            ("h100", "NVIDIA H100 SXM"),
            ("v5e", "TPU v5e"),
            ("l4", "NVIDIA L4"),
        ),
        *(("a10", "NVIDIA A10"), ("rtx4090", "NVIDIA RTX 4090"), ("H100 PCIe", "NVIDIA H100 PCIe")),
        *(
            ("Tesla T4", "NVIDIA T4"),
            ("a100-sxm4-80gb", "NVIDIA A100 SXM4 80GB"),
            ("tpu-v4", "TPU v4"),
            ("a100 sxm 80gb", "NVIDIA A100 SXM4 80GB"),
            ("h100-sxm5", "NVIDIA H100 SXM"),
        ),
    ],
)
def test_short_names(typed, name):
    assert [chip.name for chip in find_chips([typed])] == [name]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--on", "a100"], "could be any of NVIDIA A100 SXM4 40GB, NVIDIA A100 SXM4 80GB"),
        (["--on", "a100-sxm"], "any of NVIDIA A100 SXM4 40GB, NVIDIA A100 SXM4 80GB. Name"),
        (["--on", "all", "--price", "a100=2"], "--price: 'a100' could be any of"),
        (["--on", "v5"], "TPU v5e, TPU v5p"),
        (["--on", "h1000"], "unknown chip 'h1000'"),
        (["--on", ""], "unknown chip ''"),
        (["--on", "t4", "--price", "l4=1"], "unknown platform 'l4'"),
        ([], "or a chip to estimate with --on"),
    ],
)
def test_bad_chips(flags, words):
    assert words in cli("predict", "--sweep", "quick", *flags, status=2).stderr


def test_the_catalogue_is_listed_and_every_chip_is_ranked():
    listed = json.loads(cli("hardware", "--format", "json").stdout)
    assert next(c for c in listed if c["name"] == "NVIDIA T4")["float16_tflops"] == 65
    assert paradnn.hardware()["name"].tolist() == [chip["name"] for chip in listed]
    ranked = paradnn.recommend(sweep=MODEL, on="all").set_index("platform")
    assert set(ranked.index) == {chip["name"] for chip in listed if chip["estimates_from"]}
    assert (
        ranked["rank"]["NVIDIA H200 SXM"]
        < ranked["rank"]["NVIDIA L4"]
        < ranked["rank"]["NVIDIA P100 PCIe 16GB"]
    )
    assert set(ranked["basis"]) == {"estimated"}


def test_a_price_is_for_each_chip_that_is_used():
    table = paradnn.predict(sweep=MODEL | {"devices": [1, 4]}, on="t4", prices={"T4": 0.5})
    dollars_per_hour = 3600 * table["examples_per_second"] / table["examples_per_dollar"]
    assert dollars_per_hour.tolist() == pytest.approx([0.5, 2])
    sweep = write_sweep("sweep.toml", MODEL)
    text = cli("recommend", "--sweep", sweep, "--on", "t4", "--on", "h100", "--by", "cost",
               "--price", "t4=0.01", "--price", "h100=99").stdout  # fmt: skip
    assert text.index("NVIDIA T4") < text.index("NVIDIA H100")


def test_half_a_chip_is_paid_for_in_full():
    sweep = MODEL | {"batch_size": 768, "devices": [1, 3]}
    table = paradnn.predict(sweep=sweep, on="v3", prices={"v3": 1})
    dollars_per_hour = 3600 * table["examples_per_second"] / table["examples_per_dollar"]
    assert dollars_per_hour.tolist() == pytest.approx([1, 2])


def slow_t4(count, name="mine", **fields):
    """A T4 that takes three times the estimate."""
    sizes = [(n, b) for n in (256, 1024, 4096) for b in (64, 512, 4096, 8192)][:count]
    variants = [variant("fc", 4, n, 2000, 1000, b, dtype="float16") for n, b in sizes]
    parts = estimate_parts(chip_called("NVIDIA T4"), variants, list(map(closed_form, variants)))
    records = [
        record(v, 3 * seconds) for v, seconds in zip(variants, parts.sum(axis=1), strict=True)
    ]
    return write_run(
        name, records, device=Device(backend="gpu", kind="Tesla T4", count=1), **fields
    )


def test_ten_records_of_another_family_correct_the_estimate_and_take_its_place():
    rnn = dict(
        family="rnn",
        cell="lstm",
        layers=2,
        embedding_size=512,
        length=20,
        vocab_size=64,
        batch_size=256,
    )
    plain = paradnn.predict(sweep=rnn, on="t4").iloc[0]
    (corrected,) = paradnn.predict(slow_t4(10), sweep=rnn, on="t4").itertuples()
    assert (corrected.platform, corrected.basis) == ("mine", "predicted")
    assert corrected.step_seconds == pytest.approx(3 * plain["step_seconds"], rel=0.15)


def test_a_measured_variant_keeps_its_time_and_a_few_records_shift_the_rest():
    sweep = MODEL | {"layers": 4, "nodes": 256, "batch_size": [64, 128]}
    table, plain = paradnn.predict(slow_t4(3), sweep=sweep), paradnn.predict(sweep=sweep, on="t4")
    assert table["basis"].tolist() == ["measured", "predicted"]
    assert (table["step_seconds"] / plain["step_seconds"]).tolist() == pytest.approx([3, 3**0.75])


def test_a_published_measurement_gets_an_interval_too():
    sweep = MODEL | {"layers": 4, "nodes": 512}
    (row,) = paradnn.predict("v100-published", sweep=sweep).itertuples()
    assert (row.basis, row.step_seconds_high / row.step_seconds) == ("measured", pytest.approx(1.1))


def test_recommend_warns_of_differing_software():
    runs = slow_t4(2, "a"), slow_t4(2, "b", software={"jax": "2.0"})
    assert (
        "jax 1.0 against 2.0"
        in cli("recommend", *runs, "--sweep", write_sweep("s.toml", MODEL)).stderr
    )


def test_an_imported_run_beside_an_estimate_comes_with_its_caveat():
    ranked = paradnn.recommend(slow_t4(2, imported_from="old.csv"), sweep=MODEL, on="l4")
    assert "The imported results of mine" in ranked.attrs["notes"][-1]


@pytest.mark.slow
def test_a_plugin_is_estimated_and_predicted_from_the_published_fc_records():
    cli("families", "new", "Net")
    table = paradnn.predict("tpu-v2-published", sweep="net.toml", on="l4")
    assert table.groupby("platform")["basis"].agg(set).to_dict() == {
        "TPU v2 board": {"predicted"},
        "NVIDIA L4": {"estimated"},
    }
    assert table["memory_bytes"].notna().all()


@pytest.mark.slow
def test_a_report_draws_estimates_apart_and_keeps_them_out_of_its_findings():
    plain, page = (paradnn.report(slow_t4(2), out=f"r{len(on)}", on=on) for on in ([], ["l4"]))
    assert plain.with_name("summary.md").read_text() == page.with_name("summary.md").read_text()
    assert "estimated, not measured" in (page.parent / "figures/estimates.svg").read_text()


def test_a_gpus_matmuls_are_estimated_from_the_other_gpus_constants(monkeypatch):
    if not os.getenv("PARADNN_PUBLIC_TIMINGS"):
        pytest.skip("set PARADNN_PUBLIC_TIMINGS to the folder with matmul.csv.gz")
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    fitting = runpy.run_path(str(BENCHMARKS / "fit_estimates.py"))
    left_out = fitting["left_out_errors"](fitting["public"].read("matmul.csv.gz"), shipped().fits)
    medians = [np.median(np.abs(np.expm1(errors))) for _, errors in left_out]
    assert np.median(medians) < 0.2
    assert max(medians) < 0.5
