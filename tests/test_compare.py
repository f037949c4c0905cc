import json

import numpy as np
import pytest
from helpers import cli, record, variant, write_run
from scipy import stats

import paradnn


def fc(nodes, **common):
    return variant("fc", 2, nodes, 8, 8, 8, **common)


def summary(*arguments, status=0):
    return json.loads(cli("compare", *arguments, "--format", "json", status=status).stdout)


def test_the_published_right_answers(published_runs):
    found = summary(*published_runs)
    assert (found["matched"], found["only_other"]["why"]["error"]) == (176, 57)
    assert sum(row["speedup"] > 1 for row in found["variants"]) == 136
    assert [round(found[key], 4) for key in ("min", "median", "geomean", "max")] == [
        0.2120,
        3.7948,
        2.7796,
        11.6955,
    ]
    extremes = [
        [found[end][axis] for axis in ("layers", "nodes", "batch_size")]
        for end in ("lowest", "highest")
    ]
    assert extremes == [[8, 8192, 64], [8, 512, 16384]]
    assert found["families"]["fc"]["sensitivity"] == pytest.approx(
        {"batch_size": 0.641, "nodes": -0.660, "layers": -0.076}, abs=6e-4
    )
    best = [found[side]["best_flops_per_second"] / 1e12 for side in ("other", "baseline")]
    assert best == pytest.approx([110.6, 85.3], abs=0.05)
    assert found["geomean_per_chip"] == pytest.approx(2.7796 / 4, abs=1e-4)
    text = cli("compare", *published_runs).stdout
    assert "float16 on V100, bfloat16 on TPU" in text
    assert "1 on V100, 4 on TPU" in text


def test_verdicts_the_interval_failures_prices_and_the_gate():
    steady = [record(fc(1), 1 + n / 100, role="reference") for n in range(5)]
    write_run("a", [*steady, *(record(fc(n), 1.0) for n in (1, 2, 3, 4, 5)), record(fc(6), "oom")])
    write_run(
        "b",
        [*steady, *(record(fc(n), t) for n, t in enumerate([0.25, 2.0, 1.03, "timeout"], 1))],
        software={"jax": "2.0"},
        timing_method=2,
    )
    found = summary("a", "b", "--price", "A=1", "--price", "other=2")
    assert [row["verdict"] for row in found["variants"]] == ["faster", "slower", "within noise"]
    logs = np.log([4, 0.5, 1 / 1.03])
    assert (found["verdict"], found["geomean_low"]) == ("inconclusive", None)
    assert (found["only_baseline"]["why"], found["neither"]) == ({"timeout": 1, "missing": 1}, 1)
    assert found["variants"][0]["other_examples_per_dollar"] == 32 * 3600 / 2
    assert found["geomean_per_dollar"] == pytest.approx(np.exp(logs.mean()) / 2)
    assert all(
        words in " ".join(found["warnings"])
        for words in ("jax 1.0 against 2.0", "different methods")
    )
    cli("compare", "a", "b", "--fail-below", 1.2)
    cli("compare", "a", "b", "--fail-below", 1.3, status=1)


def test_the_interval_is_students_on_the_logarithms():
    seconds = [0.25, 2.0, 1.03, 0.5, 0.7]
    write_run("a", [record(fc(n), 1.0) for n in range(1, 6)])
    write_run("b", [record(fc(n), each) for n, each in enumerate(seconds, 1)])
    found = summary("a", "b")
    expected = np.exp(stats.ttest_1samp(-np.log(seconds), 0).confidence_interval())
    assert [found["geomean_low"], found["geomean_high"]] == pytest.approx(expected)
    assert found["verdict"] == "tie"


def test_like_is_paired_with_like_and_where_picks_sides():
    write_run("a", [record(fc(8), 4.0), record(fc(8, dtype="bfloat16"), 2.0), record(fc(9), 1.0)])
    write_run(
        "b",
        [
            record(fc(8), 1.0),
            record(fc(8, dtype="bfloat16"), 1.0),
            record(fc(9, dtype="bfloat16"), 1.0),
        ],
    )
    assert list(paradnn.compare("a", "b")["speedup"]) == [4, 2]
    assert summary("a", "b", "--where", "dtype=BF16")["geomean"] == 2
    assert summary("a", "a", "--where", "dtype=fp32", "--where", "dtype=bf16")["geomean"] == 2
    assert (
        "Did you mean 'bfloat16'"
        in cli("compare", "a", "b", "--where", "dtype=bfloat", status=2).stderr
    )
    write_run("a", [record(fc(9), 0.5)], software={"jax": "2.0"})
    assert "several platforms" in cli("compare", "a", "b", status=2).stderr
    assert list(paradnn.compare("a", "a", where={"jax": ("1.0", "2.0")})["speedup"]) == [2]


def test_no_overlap_is_said_and_fails_a_gate():
    write_run("a", [record(fc(8), 1.0)]), write_run("b", [record(fc(9), 1.0)])
    assert [summary("a", "b")[key] for key in ("matched", "geomean")] == [0, None]
    assert (
        "No variant finished on both"
        in cli("compare", "a", "b", "--fail-below", 0.1, status=1).stdout
    )


def test_one_name_for_two_amounts_of_work_is_noticed():
    write_run("a", [record(fc(8), 1.0)]), write_run("b", [record(fc(8), 4.0, flops=1)])
    assert "one name stands for two models" in " ".join(summary("a", "b")["warnings"])


def baseline_records(seconds=1.0):
    return [record(fc(n), seconds, memory_bytes=10**6) for n in range(1, 18)]


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (record(fc(1), "crashed"), "crashed"),
        (record(fc(1), 1.0, finite=False), "its outputs are not finite"),
        (record(fc(1), 2.0), "2.00× as slow"),
        (record(fc(1), [2.0] * 6 + [5.0] * 2), "2.00× as slow"),
        (record(fc(1), 1.0, memory_bytes=3 * 10**6), "its memory grew from 1 MB to 3 MB"),
        (record(fc(99), 1.0), "not tried"),
    ],
)
def test_the_gate_names_the_one_culprit_that_the_mean_hides(changed, reason):
    write_run("a", baseline_records()), write_run("b", [changed, *baseline_records()[1:]])
    cli("compare", "a", "b", "--fail-below", 0.95)
    culprits = cli("compare", "a", "b", "--gate", status=1).stderr.splitlines()[1:]
    assert culprits == [f"  {fc(1)}: {reason}"]


@pytest.mark.slow
def test_the_gate_lets_noise_through_but_not_a_small_slowdown_of_everything():
    random, failures = np.random.default_rng(0), 0

    def noisy(name, factor=1.0):
        references = [record(fc(1), random.lognormal(0, 0.05), role="reference") for _ in range(20)]
        variants = [record(fc(n), factor * random.lognormal(0, 0.05)) for n in range(1, 41)]
        return write_run(name, references + variants)

    for trial in range(10):
        pairs = paradnn.compare(noisy(f"a{trial}"), noisy(f"b{trial}"))
        failures += bool(pairs.attrs["summary"]["regressions"])
    assert failures <= 1
    assert "as slow on average" in cli("compare", "a0", noisy("c", 1.25), "--gate", status=1).stderr


def test_an_ignored_axis_pairs_variants_and_is_said_beside_the_figure():
    write_run("a", [record(fc(8), 3.0), record(fc(9), 3.0)])
    write_run("b", [record(fc(8, optimizer="adam"), 1.0)])
    text = cli("compare", "a", "b", "--ignore", "optimizer").stdout
    assert "baseline, ignoring optimizer (adam over rmsprop):" in text
    assert summary("a", "b", "--ignore", "optimizer")["geomean"] == pytest.approx(3)
    assert "--where" in cli("compare", "a", "b", "--ignore", "nodes", status=2).stderr
    assert "'optimizer'" in cli("compare", "a", "b", "--ignore", "optimiser", status=2).stderr


def test_precisions_are_never_pooled_and_another_dtype_is_not_called_untried():
    variants = [fc(8, dtype="float16"), fc(9, dtype="float16"), fc(8)]
    write_run("a", [record(each, 8.0) for each in variants])
    write_run("b", [record(each, t) for each, t in zip(variants, (1.0, 1.0, 8.0), strict=True)])
    found = summary("a", "b")
    means = {name: figures["geomean"] for name, figures in found["precisions"].items()}
    assert means == pytest.approx({"float16": 8, "float32": 1})
    assert (found["precision"], found["geomean"]) == ("float16", pytest.approx(8))
    assert "4.00×" not in cli("compare", "a", "b").stdout
    (
        cli("compare", "a", "b", "--fail-below", 3.9),
        cli("compare", "a", "b", "--fail-below", 4.1, status=1),
    )
    write_run("c", [record(fc(8, dtype="bfloat16"), 1.0)])
    assert summary("a", "c")["only_baseline"]["why"] == {"other_setup": 2, "missing": 1}


def test_the_tables_of_load_compare_as_their_runs_do():
    write_run("a", baseline_records(2.0)), write_run("b", baseline_records())
    first, second = paradnn.load("a"), paradnn.load("b")
    assert paradnn.compare(first, second).equals(paradnn.compare("a", "b"))
    assert list(paradnn.compare(first[first["nodes"] == 3], "b")["speedup"]) == [2]
    with pytest.raises(paradnn.InputError, match="no column variant_id"):
        paradnn.compare(first[["platform"]], second)


@pytest.mark.slow
def test_differing_formulations_are_said_by_compare_and_the_report():
    small, large = (variant("fc", 1, 8, 8, 8, batch) for batch in (8, 16))
    shared = {"formulations": ["in-place-update"]}
    write_run("a", [record(small, 1.0, **shared), record(large, 1.0, **shared)], "A")
    longer = record(large, 0.5, formulations=["in-place-update", "eigen-matmul"])
    write_run("b", [record(small, 0.5, **shared), longer], "B")
    notice = "In 1 pair the kernel rewrites differ: only B used eigen-matmul."
    assert notice in " ".join(paradnn.compare("a", "b").attrs["summary"]["warnings"])
    assert notice in paradnn.report("a", "b", out="page").read_text()
    assert "formulations" not in " ".join(paradnn.compare("a", "a").attrs["summary"]["warnings"])
