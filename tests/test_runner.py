"""The parent's decisions, with a scripted worker."""

import errno
import math
import shutil
from pathlib import Path

import pytest
from helpers import FC, cli, stored, wait_for, write_sweep

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.engine.failures import as_failure
from paradnn.protocol import Failure
from paradnn.store import mirror, writer
from paradnn.store.records import Cause

SIX = FC | {"nodes": [8, 16, 32], "batch_size": [8, 16]}


def run(sweep=SIX, **options):
    return paradnn.run(sweep, **{"out": "out", "report": False} | options)


def test_records_hold_the_resolved_dtype_its_arithmetic_and_its_peak(fake):
    table = run(FC | {"dtype": ["auto", "float16", "bfloat16"], "devices": "all"}).set_index(
        "dtype"
    )
    assert len(fake.jobs) == 2
    assert set(table["devices"]) == {1}
    columns = ["arithmetic", "emulated", "peak_flops_per_second", "peak_source"]
    assert list(table.loc["float16", columns]) == ["float16", False, 65e12, "catalogue"]
    assert list(table.loc["bfloat16", columns]) == ["float32", True, 8.1e12, "catalogue"]


def test_an_unknown_chip_is_held_against_its_best_ceiling_or_the_users_peak(fake):
    fake.device = fake.device.having(kind="new")
    assert list(run(FC).loc[0, ["peak_flops_per_second", "peak_source"]]) == [2e11, "measured"]
    assert run(FC, out="other", peak_tflops={"fp16": 3})["peak_flops_per_second"][0] == 3e12


def test_resuming_repeats_nothing_and_retries_on_request(fake):
    fake.outcome = lambda v: Failure(Cause.CRASH, "no") if v["nodes"] == 16 else 0.01
    run(sample=4)
    assert len(run()) == len(run()) == len(fake.jobs) == len(stored("out")) == 6
    fake.outcome = lambda v: 0.01
    assert set(run(retry="oom")["status"]) == {"ok", "crashed"}
    assert set(run(retry="crashed")["status"]) == {"ok"}
    assert len(fake.jobs) == 8


@pytest.mark.parametrize("budget", [60, 600])
def test_a_budget_is_kept_and_no_variant_eats_it(fake, budget):
    fake.outcome = lambda v: 1e4 if v["nodes"] % 5 == 0 else 0.5
    table = run(FC | {"nodes": range(1, 500)}, budget=budget)
    assert 0.9 * budget <= fake.now <= budget
    assert max(job.seconds for job in fake.jobs) <= budget / 3
    assert set(table["status"]) == {"ok", "timeout"}
    assert (table.loc[table["status"] == "timeout", "nodes"] % 5 == 0).all()


def test_what_is_too_slow_for_a_budget_is_inferred_and_tried_with_more_time(fake):
    large = FC | {"nodes": 8192, "batch_size": 16384}
    assert list(run(large, budget=30).loc[0, ["status", "inferred"]]) == ["timeout", True]
    assert not fake.jobs
    assert run(large)["status"][0] == "ok"


def test_what_is_larger_than_one_that_ran_out_of_memory_is_inferred_and_nothing_else(fake):
    fake.outcome = lambda v: (
        Failure(Cause.DEVICE_MEMORY, "full") if v["nodes"] * v["batch_size"] >= 256 else 0.01
    )
    run(FC | {"nodes": 16, "batch_size": 16})
    table = run().set_index(["nodes", "batch_size"])
    assert list(table.index[table["inferred"]]) == [(32, 16)]
    assert len(fake.jobs) == 5
    assert run(FC | {"nodes": 10**5})["detail"][0].startswith("the weights")


def test_other_software_or_hardware_is_never_mixed_in_unannounced(fake, capsys):
    run(sample=2, name="mine")
    fake.software = {"jax": "2.0"}
    with pytest.raises(paradnn.InputError, match=r"jax 1\.0 against 2\.0.*--allow-mixed"):
        run(name="mine")
    run(name="mine", allow_mixed=True)
    assert len(fake.jobs) == 6
    assert set(paradnn.load("out")["platform"]) == {"mine"}
    assert "mixes results of different software" in capsys.readouterr().err
    fake.device = fake.device.having(kind="NVIDIA L4")
    with pytest.raises(paradnn.InputError, match="another device"):
        run(name="mine", allow_mixed=True)
    run()
    assert "as another platform, NVIDIA L4" in capsys.readouterr().err
    assert len(paradnn.load("out")) == 12


def test_a_torn_last_line_costs_that_variant_alone(fake, capsys):
    run()
    (file,) = Path("out").glob("*.jsonl")
    torn = file.read_bytes()[:-40]
    file.write_bytes(torn)
    assert len(run()) == 6
    assert len(fake.jobs) == 7
    assert file.read_bytes() == torn
    assert "cut off" in capsys.readouterr().err


def test_a_full_disk_loses_nothing_finished(fake, monkeypatch):
    write = writer._write

    def nearly_full(file, data):
        if len(fake.jobs) == 3 and Path("out/.reserve").exists():
            file.write(data[:9])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, data)

    with monkeypatch.context() as patch, pytest.raises(paradnn.RunError, match="No space left"):
        patch.setattr(writer, "_write", nearly_full)
        run()
    assert len(stored("out")) == 3
    assert len(run()) == len(fake.jobs) == len(stored("out")) == 6


def test_a_second_run_into_a_folder_is_refused_but_shards_share_it(fake):
    with writer.RunWriter(Path("out"), "1-of-3"):
        for options in ({}, {"shard": "1/3"}):
            with pytest.raises(paradnn.RunError, match="another run"):
                run(**options)
        assert len(run(shard="2/3")) == 2
    run(shard="1/3"), run(shard="3/3")
    assert len({record.key for record in stored("out")}) == len(fake.jobs) == 6


def test_exit_statuses_and_plain_progress(fake):
    sweep = write_sweep(nodes=[8, 16])
    fake.outcome = lambda v: Failure(Cause.ERROR, "broken")
    assert "Nothing could be measured" in cli("run", sweep, "--no-report", status=1).stderr
    fake.outcome = lambda v: KeyboardInterrupt()
    cli("run", sweep, "--retry", "all", status=130)
    fake.outcome = lambda v: Failure(Cause.ERROR, "broken") if v["nodes"] == 8 else 0.01
    result = cli("run", sweep, "--retry", "all", "--no-report")
    assert "[2/2, 1 failed" in result.stderr
    assert "\x1b" not in result.stderr
    assert "1 of 2 variants finished" in result.stdout


def test_rounds_are_interleaved_in_fresh_workers_and_combined(fake):
    fake.outcome = lambda v: [0.01, 0.03, 0.02][fake.log.count("stop")]
    table = run(FC | {"nodes": [8, 16]}, rounds=3)
    assert [job.variant["nodes"] for job in fake.jobs] in ([8, 16] * 3, [16, 8] * 3)
    assert list(table.loc[0, ["step_seconds", "rounds"]]) == [0.02, 3]
    # Student's t for three, 4.303, times the logarithms' standard error, 0.3207.
    interval = list(table.loc[0, ["step_seconds_low", "step_seconds_high"]])
    assert interval == pytest.approx([0.02 / 3.975, 0.02 * 3.975], rel=1e-3)
    assert len(run(FC | {"nodes": [8, 16]}, rounds=3)) == 2
    assert len(fake.jobs) == 6


def test_the_loop_is_automatic_and_any_other_is_part_of_the_platform(fake):
    run(out="automatic", sample=1)
    run(out="host", sample=1, loop="host")
    run(sample=1, loop="device", max_sampling="10s")
    loops = [(job.steps_per_call, job.loop_only_if_short) for job in fake.jobs]
    assert loops == [(100, True), (1, False), (100, False)]
    assert fake.jobs[-1].sampling_seconds == 10
    with pytest.raises(paradnn.InputError, match="loop device against unset"):
        run()


@pytest.mark.parametrize(("noise", "spread"), [(0, 0.02), (0.02, 0.0450), (0.2, 0.05)])
def test_sampling_stops_at_half_the_noise_floor(fake, noise, spread):
    # Three timings' logarithms deviate by `noise`. By Student's t the floor is 4.303 times it.
    timings = iter(1e-3 * math.exp(noise * n) for n in (-1, 0, 1))
    fake.outcome, fake.reference = lambda _: 2.0, lambda _: next(timings)
    run(sample=3, compile_jobs=1)
    assert [job.settled_spread for job in fake.jobs] == pytest.approx(
        [0.02, 0.02, spread], abs=1e-3
    )


def test_using_one_of_several_devices_is_said_and_more_devices_revive_a_variant(fake, capsys):
    assert run(FC | {"devices": 2})["status"][0] == "invalid"
    fake.device = fake.device.having(count=2)
    assert run(FC | {"devices": 2})["peak_flops_per_second"][0] == 130e12
    run(FC)
    assert (
        'uses 1 of 2 devices. To spread each model over them, add devices = "all"'
        in capsys.readouterr().err
    )


def test_more_devices_revive_every_variant_although_the_run_is_cut_short(fake):
    sweep = FC | {"devices": 2, "nodes": [8, 16, 32]}
    assert set(run(sweep)["status"]) == {"invalid"}
    fake.device = fake.device.having(count=2)
    run(sweep, sample=1)
    assert set(run(sweep)["status"]) == {"ok"}
    run(sweep)
    assert len(fake.jobs) == 3


def test_a_mirror_keeps_up_during_a_variant_and_restores_a_lost_folder(fake, monkeypatch):
    monkeypatch.setattr(mirror, "EVERY_SECONDS", 0.01)
    fake.outcome = lambda v: wait_for(lambda: len(stored("drive")) == len(fake.jobs) - 1) * 0.01
    run(sample=4, mirror="drive")
    shutil.rmtree("out")
    files = [file for file in Path("drive").iterdir() if "reference" not in file.read_text()]
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:100])
    fake.outcome = lambda v: 0.01
    assert len(run(mirror="drive")) == len(stored("out")) == len(stored("drive")) == 6
    assert len(fake.jobs) in (7, 8)
    measured = len(fake.jobs)
    assert "packed already" in cli("pack", paradnn.pack("out"), status=2).stderr
    assert len(run(out="new", resume_from=paradnn.pack("out"))) == 6
    assert len(fake.jobs) == measured


def test_like_measures_just_what_another_run_did(fake):
    first = run(sample=3, seed=5)
    for sweep in (SIX, None):
        assert list(run(sweep, out=f"o{bool(sweep)}", like="out")["variant_id"]) == list(
            first["variant_id"]
        )
    with pytest.raises(paradnn.InputError, match="0 is too few"):
        run(like="out", sample=0)


@pytest.mark.slow
def test_an_adaptive_run_keeps_a_blind_share_and_stops_at_its_target(fake):
    fake.outcome = lambda v: 1e-4 + closed_form(v).flops / 1e13
    grid = FC | {
        "layers": [2, 4, 8, 16],
        "nodes": {"from": 32, "to": 4096, "times": 2},
        "batch_size": {"from": 8, "to": 4096, "times": 2},
    }
    assert 15 <= len(run(grid, adaptive=True, target_error="5%")) < 40
    table = run(grid, adaptive=True, budget=30)
    assert 0 < table["adaptive"].sum() <= 0.75 * (len(table) - 14)
    assert len(stored("out")) == len(table)


def test_a_time_out_spares_the_budget_the_variants_that_are_as_heavy(fake):
    fake.outcome = lambda v: closed_form(v).flops / 1e10
    table = run(FC | {"nodes": range(2000, 2010), "batch_size": 8192}, budget=300)
    assert set(table["status"]) == {"timeout"}
    assert len(fake.jobs) == 1


def test_a_shortage_on_the_host_rules_out_nothing_on_an_accelerator(fake):
    fake.outcome = lambda v: Failure(Cause.HOST_MEMORY, "stopped while compiling")
    run(FC)
    fake.outcome = lambda v: 0.01
    assert run(FC | {"nodes": 16})["status"][0] == "ok"


def test_the_summary_says_how_to_try_each_kind_of_failure_again(fake):
    causes = {16: Cause.CRASH, 32: Cause.TIME_LIMIT}
    fake.outcome = lambda v: Failure(causes[v["nodes"]], "no") if v["nodes"] > 8 else 0.01
    printed = cli("run", write_sweep("six.toml", SIX), "--out", "out", "--no-report").stdout
    assert "--retry crashed tries those again" in printed
    assert "tries the time-outs" in printed
    fake.outcome = lambda v: 0.01
    assert (
        "again"
        not in cli("run", write_sweep("six.toml", SIX), "--out", "new", "--no-report").stdout
    )


def test_a_crash_in_a_later_round_is_flagged_and_retried(fake):
    fake.outcome = lambda v: Failure(Cause.CRASH, "no") if len(fake.jobs) == 2 else 0.01
    row = run(FC, rounds=3).iloc[0]
    assert list(row[["status", "rounds", "warnings"]]) == ["ok", 2, "failed_round"]
    run(FC, rounds=3), run(FC, retry="oom")
    assert len(fake.jobs) == 3
    row = run(FC, retry="crashed").iloc[0]
    assert list(row[["rounds", "warnings"]]) == [3, ""]
    assert len(fake.jobs) == 4


def test_the_users_newest_peaks_apply_to_every_row(fake):
    def peaks(table):
        columns = ["peak_flops_per_second", "peak_bytes_per_second", "peak_source"]
        return table[columns].drop_duplicates().to_numpy().tolist()

    run(sample=2)
    assert peaks(run(sample=4, peak_tflops={"fp16": 3}, peak_gbs=5)) == [[3e12, 5e9, "user"]]
    assert peaks(run()) == peaks(paradnn.load("out")) == [[3e12, 5e9, "user"]]
    # With nothing left to measure, too.
    run(peak_tflops={"fp16": 4}, mirror="drive")
    assert peaks(paradnn.load("out")) == peaks(paradnn.load("drive")) == [[4e12, 5e9, "user"]]


def test_like_keeps_the_dtype_and_the_devices(fake):
    fake.device = fake.device.having(count=2)
    run(FC | {"dtype": "float32", "devices": 2})
    assert run(None, like="out", out="a")[["dtype", "devices"]].values.tolist() == [["float32", 2]]
    both = FC | {"dtype": ["float32", "float16"], "devices": 2}
    assert list(run(both, like="out", out="b")["dtype"]) == ["float32"]
    assert list(run(FC, like="out", out="c")["dtype"]) == ["float16"]


def test_our_own_settings_make_no_other_platform_unless_their_values_differ(fake, capsys):
    fake.settings = {"XLA_CLIENT_MEM_FRACTION": "0.9"}
    run(sample=2)
    fake.settings = {}
    run(sample=4), run(sample=1, out="other")
    assert set(paradnn.load("out", "other")["platform"]) == {"NVIDIA T4"}
    assert "mixes" not in capsys.readouterr().err
    fake.settings = {"XLA_CLIENT_MEM_FRACTION": "0.9"}
    run(sample=1, out="third")
    fake.settings = {"XLA_CLIENT_MEM_FRACTION": "0.5"}
    with pytest.raises(paradnn.InputError, match=r"0\.9 against 0\.5"):
        run(out="third")


def test_a_transformer_that_cannot_be_built_has_no_costs(fake):
    grid = {"family": "transformer", "layers": 1, "width": 10, "heads": 3, "length": 4}
    grid |= {"vocab_size": 8, "batch_size": 2}
    for table in (paradnn.plan(grid, costs=True), run(grid)):
        assert table[["params", "flops", "bytes"]].isna().all(axis=None)
    assert table["detail"][0] == "a width of 10 does not divide among 3 heads"
    assert not fake.jobs


def test_a_kernels_limit_at_one_shape_spreads_to_no_other(fake):
    limit = as_failure(RuntimeError("RESOURCE_EXHAUSTED: Shared memory size limit exceeded"))
    fake.outcome = lambda v: limit if v["batch_size"] == 8 else 0.01
    run(FC)
    assert list(run(FC | {"batch_size": [8, 16, 32]}).sort_values("batch_size")["status"]) == [
        "error",
        "ok",
        "ok",
    ]


def test_no_failure_is_inferred_that_a_larger_variant_contradicts(fake):
    def statuses(*batches):
        return set(run(FC | {"batch_size": list(batches)})["status"])

    fake.outcome = lambda v: Failure(Cause.DEVICE_MEMORY, "full") if v["batch_size"] == 8 else 0.01
    assert [statuses(64), statuses(8), statuses(16, 32)] == [{"ok"}, {"oom"}, {"ok"}]
    shutil.rmtree("out")
    assert [statuses(8), statuses(16)] == [{"oom"}, {"oom"}]
    run(FC | {"batch_size": 64}, retry="oom")
    assert statuses(16) == {"ok"}
