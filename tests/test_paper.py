"""The study `paper`, and the retest of its findings on made-up and on published runs."""

import math
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from helpers import CEILINGS, FC, cli, record, write_run

import paradnn
from paradnn.comparison.effects import along, nearest_in_work
from paradnn.comparison.paper import FINDINGS, WIDTHS, retest
from paradnn.costs.closed_forms import closed_form
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.records import Device
from paradnn.store.results import read_runs
from paradnn.table.rows import to_table
from paradnn.text.paper import findings_table

STUDY = list(read_sweep("paper"))
FIRST_FIVE_ROUNDS = STUDY[
    : next(n for n, v in enumerate(STUDY) if v.axes.get("nodes") == 8192 and v["layers"] == 128) + 1
]
PEAK = 1e14
# So slow a memory that the study's small batches are bound by it.
FAST = CEILINGS.having(
    matmul_flops_per_second={"float32": PEAK}, bytes_per_second=5e11, empty_step_seconds=1e-9
)
LARGEST = {"cpu": 32, "gpu": 16, "tpu": 8}


def seconds(of, backend, sign):
    """With a `sign` of 1 all that the paper found is true, with -1 its opposite, with 0 neither."""
    family, devices = of.family, of["devices"]
    batch, width = of["batch_size"] / devices, of[WIDTHS[family]]
    usual_width = {"fc": 2048, "cnn": 64, "rnn": 900}[family]
    gain = 0.45 * math.log(batch / 2048) + 0.45 * math.log(width / usual_width)
    gain += (
        2.0 * (family == "cnn") - 0.7 * (of["feed"] == "host") - 0.7 * (of["dtype"] == "float32")
    )
    gain -= (devices > 1) * (2.0 * batch**-0.25 + 0.3 if family == "fc" else 0.2)
    if backend == "tpu" and family == "fc":
        gain += 0.2 * math.log(batch / 2048) - 0.2 * math.log(width / usual_width)
    elif backend == "tpu":
        gain += 0.8 + 0.4 * math.log(width / usual_width) * (family == "cnn")
    depth = 0.5 * math.log(of.axes.get("layers") or of["blocks"]) * (sign < 0)
    return closed_form(of).flops / devices / (0.3 * PEAK * math.exp(sign * gain + depth))


def made_up(name, backend, sign, noise=0.02, variants=STUDY, jax="1.0", faster=1.0):
    draw, records = random.Random(f"{name} {noise}"), []
    largest = LARGEST[backend] if sign > 0 else 16 if sign == 0 else 256 // LARGEST[backend]
    for of in (variant.resolved("bfloat16", 1) for variant in variants):
        step = seconds(of, backend, sign) * draw.lognormvariate(0, noise) / faster
        is_too_large = of.axes.get("nodes") == 8192 and of["layers"] > largest
        peak = PEAK * of["devices"]
        records.append(record(of, "oom" if is_too_large else step, peak_flops_per_second=peak))
    device = Device(backend=backend, kind=f"a {backend}", count=8)
    return write_run(
        name, records, device=device, ceilings=FAST, software={"jax": jax}, sweep="paper"
    )


def retested(*runs):
    platforms = read_runs(runs).platforms
    return findings_table(retest(platforms, to_table(platforms))).set_index("finding")


def every_platform(sign, **options):
    runs = [made_up(backend, backend, sign, **options) for backend in ("gpu", "tpu", "cpu")]
    return [*runs, made_up("newer", "cpu", sign, jax="1.10", faster=1.5**sign, **options)]


def test_the_study_is_from_the_papers_grids_and_mostly_from_its_published_runs():
    grids = {name: read_sweep(f"paper-{name}").grids[0].values for name in WIDTHS}
    for of in STUDY:
        assert all(of[axis] in grids[of.family][axis] for axis in (*of.own_axes, "batch_size")), of
    published = paradnn.load("tpu-v2-published", "v100-published").query("status == 'ok'")
    counts = Counter(published["variant_id"])
    plain = [v for v in STUDY if v.family == "fc" and (v["feed"], v["devices"]) == ("device", 1)]
    assert sum(counts[of.id] == 2 for of in plain) > 0.8 * len(plain)


def test_any_budget_leaves_a_prefix_in_which_the_families_keep_step():
    assert list(sampled(read_sweep("paper"), 50, seed=7)) == STUDY[:50]
    single = [of for of in STUDY if of["devices"] == 1]
    for count in range(10, len(single)):
        shares = Counter(of.family for of in single[:count])
        assert min(shares[name] for name in WIDTHS) >= 0.1 * count


@pytest.mark.parametrize("variants", [STUDY, FIRST_FIVE_ROUNDS], ids=["whole", "five rounds"])
def test_runs_with_the_papers_effects_confirm_every_finding(variants):
    found = retested(*every_platform(1, variants=variants))
    assert found["verdict"].to_dict() == dict.fromkeys(FINDINGS, "holds"), found.to_dict()


def test_runs_with_the_opposite_effects_refute_every_finding():
    found = retested(*every_platform(-1))
    assert found["verdict"].to_dict() == dict.fromkeys(FINDINGS, "does not hold")
    assert "The older stack has 1.50× the speed of the newer stack" in found["evidence"]["software"]


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
@pytest.mark.slow
def test_noise_alone_confirms_nothing(noise):
    assert "holds" not in set(retested(*every_platform(0, noise=noise))["verdict"])


def test_a_few_pairs_are_inconclusive_and_what_is_missing_names_its_run():
    found = retested(made_up("gpu", "gpu", 1, variants=STUDY[:30]))
    assert found["verdict"]["input-feed"] == "inconclusive"
    assert "(2 pairs, and a verdict takes 5)" in found["evidence"]["input-feed"]
    untested = found[found["verdict"] == "not tested"]
    assert list(untested.index) == [
        name for name in FINDINGS if "tpu" in name or "pu-l" in name or name == "software"
    ]
    assert untested["evidence"].str.contains(": paradnn (?:run|submit) paper").all()


def test_a_cpu_shows_its_own_effects_but_settles_nothing_about_accelerators():
    found = retested(made_up("cpu", "cpu", 1)).loc["batch-and-width"]
    assert found["verdict"] == "not tested"
    assert "Its own result agrees. The largest batches have" in found["evidence"]


def test_the_published_runs_give_the_papers_fc_findings_or_say_why_not():
    found = retested("tpu-v2-published", "v100-published")
    holding = ["batch-and-width", "memory-bound", "tpu-large-batch", "gpu-large-fc"]
    assert list(found.index[found["verdict"] == "holds"]) == holding
    assert "kept the device busy" in found["evidence"]["depth"]
    assert "input pipeline" in found["evidence"]["depth"]

    # The same effect and both leads, worked out here with plain pandas.
    table = paradnn.load("tpu-v2-published", "v100-published").query("status == 'ok'")
    axes = ["layers", "nodes", "input_size", "output_size"]
    steps = table.pivot(index=[*axes, "batch_size"], columns="platform", values="step_seconds")
    lead = (steps["V100"] / steps["TPU v2 board"]).dropna().map(math.log).groupby(axes)
    first, last = (ends[lead.size() > 1].mean() for ends in (lead.first(), lead.last()))
    stated = re.findall(r"TPU (?:has )?([\d.]+)×", found["evidence"]["tpu-large-batch"])
    expected = [math.exp(last - first), math.exp(last), math.exp(last) / 4]
    assert list(map(float, stated)) == pytest.approx(expected, rel=0.005)


@pytest.mark.slow
def test_the_report_has_the_table_its_figures_and_its_csv(unsaved):
    runs = [made_up("gpu", "gpu", 1, variants=FIRST_FIVE_ROUNDS)]
    runs.append(made_up("<b>`x`", "tpu", 1, variants=FIRST_FIVE_ROUNDS))
    page = paradnn.report(runs).read_text()
    table = pd.read_csv("report/findings.csv")
    assert (list(table), list(table["finding"])) == (
        ["finding", "verdict", "evidence"],
        [*FINDINGS],
    )
    tested = table.loc[table["verdict"] != "not tested", "finding"]
    assert {p.stem for p in Path("report/figures").glob("paper-*.csv")} == set("paper-" + tested)
    assert page.index('id="paper"') < page.index('id="explore"')
    assert "On &lt;b&gt;`x`, this holds." in page
    assert ">paradnn run paper --new-platform</code>" in page


def test_pairs_differ_in_one_axis_and_use_each_row_once():
    grid = FC | {"nodes": [8, 16, 32], "layers": [1, 2], "dtype": ["float32", "bfloat16"]}
    table = paradnn.load(write_run("a", [record(of, 1.0) for of in read_sweep(grid)]))
    least, most = along(table.sample(frac=1, random_state=0), "nodes")
    assert (list(least["nodes"]), list(most["nodes"])) == ([8] * 4, [32] * 4)
    assert least[["layers", "dtype"]].equals(most[["layers", "dtype"]])
    first, second = nearest_in_work(table.query("dtype == 'float32'"), table.query("nodes == 32"))
    assert (len(first), first.index.is_unique, second.index.is_unique) == (4, True, True)


def test_a_comparison_is_its_base_and_then_each_change(fake):
    changes = [{"nodes": 32}, {"devices": 2}, {"batch_size": [16, 4]}]
    table = paradnn.run({"comparison": [FC | {"changes": changes}]}, out="out", report=False)
    measured = [(job.variant["nodes"], job.variant["batch_size"]) for job in fake.jobs]
    assert measured == [(8, 8), (32, 8), (8, 16), (8, 4)]
    assert set(table["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes": 4}, "comparison 1: its changes are no list"),
        ([{}, {"node": 4}], "change 2: fc has no axis 'node'"),
    ],
)
def test_a_bad_change_is_named(changes, words):
    with pytest.raises(paradnn.InputError, match=words):
        paradnn.plan({"comparison": [FC | {"changes": changes}]})


def test_plan_says_how_long_the_study_takes_on_a_t4():
    result = cli("plan", "paper", "--on", "T4", "--format", "csv")
    Path("plan.csv").write_text(result.stdout)
    minutes = pd.read_csv("plan.csv")["estimated_seconds"].sum() / 60
    assert 40 < minutes < 50
    assert f"On NVIDIA T4, this should take about {minutes:.0f} minutes." in result.stderr
    assert "two chips" in cli("plan", "paper", "--on", "T4", "--fit", "L4", status=2).stderr


def test_a_long_step_is_planned_as_four_steps_and_what_cannot_fit_as_none():
    sweep = FC | {"layers": [4, 4000], "nodes": 4096, "batch_size": 65536, "dtype": "float32"}
    (step, _), planned = (
        paradnn.predict(sweep=sweep, on="T4")["step_seconds"],
        paradnn.plan(sweep, on="T4"),
    )
    assert step > 3
    assert 4 * step < planned["estimated_seconds"][0] < 4 * step + 10
    assert planned["estimated_seconds"][1] < 1


def test_a_run_says_first_how_long_it_should_take_and_what_its_budget_covers(fake, capsys):
    sweep = FC | {"nodes": list(range(8, 108))}

    def forecast(**options):
        paradnn.run(sweep, out="out", report=False, **options)
        return capsys.readouterr().err.splitlines()[1]

    pattern = r".* would take about ([\d.]+) minutes\. The budget covers about (\d+) of 100"
    minutes, covered = map(float, re.match(pattern, forecast(budget="1m")).groups())
    assert covered == pytest.approx(100 / minutes, rel=0.15)
    left = 100 - len(fake.jobs)
    rest = re.fullmatch(r"It should take about ([\d.]+) minutes\.", forecast())
    assert float(rest[1]) == pytest.approx(minutes * left / 100, abs=0.6)
