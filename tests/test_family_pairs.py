"""Two families side by side, on made-up step times."""

import pandas as pd
import pytest
from helpers import cli, record, variant, write_run

import paradnn

LENGTHS = (64, 256, 1024, 4096)


def transformers(heads=2):
    """The time grows with the square of the length."""
    sizes = [(layers, length) for layers in (1, 2) for length in LENGTHS]
    return [
        record(
            variant("transformer", layers, 64, heads, length, 100, True, 1),
            layers * 0.01 * (length / 512) ** 2,
            memory_bytes=4000,
        )
        for layers, length in sizes
    ]


def ssms(slowdown=1.0):
    """Its time is linear, and equals the transformer's at a length of 512 times `slowdown`."""
    found = []
    for rival in transformers():
        layers, length = rival.axes["layers"], rival.axes["length"]
        costs = dict(params=2 * rival.params, flops=3 * rival.flops, bytes=10**7, memory_bytes=1000)
        seconds = slowdown * layers * 0.01 * length / 512
        found.append(record(variant("ssm", layers, 64, 16, length, 100, 1), seconds, **costs))
    return found


def test_the_speedup_stands_beside_the_ratios_and_the_crossing():
    write_run("both", transformers() + ssms())
    pairs = paradnn.compare("both", "both", ignore="family")
    assert pairs["speedup"].tolist() == pytest.approx((pairs["length"] / 512).tolist())
    assert set(zip(pairs.params_ratio, pairs.flops_ratio, pairs.memory_ratio, strict=True)) == {
        (2, 3, 0.25)
    }
    printed = cli("compare", "both", "both", "--ignore", "family").stdout
    assert "1.00× the speed, with 2.00× the parameters, 3.00× the FLOPs, 0.250× the" in printed
    assert "most with length. At length 256 transformer is faster, and at 1,024 ssm is." in printed


@pytest.mark.parametrize(
    ("slowdown", "sentence"),
    [
        (0.01, "From length 64 to 4,096, the two do not cross"),
        (0.126, "The two cross between length 64 and 256, but not beyond the noise"),
    ],
)
def test_no_crossing_is_claimed_within_the_noise(slowdown, sentence):
    runs = write_run("a", transformers()), write_run("b", ssms(slowdown))
    assert sentence in cli("compare", *runs, "--ignore", "family").stdout


@pytest.mark.parametrize("runs", [("both", "both"), ("a", "b")], ids=str)
def test_an_axis_of_one_family_is_narrowed_with_where(runs):
    write_run("both", transformers(2) + transformers(4) + ssms())
    write_run("a", transformers(2) + transformers(4)), write_run("b", ssms())
    with pytest.raises(paradnn.InputError, match="Keep one of each with --where heads=2"):
        paradnn.compare(*runs, ignore="family")
    assert len(paradnn.compare(*runs, ignore="family", where={"heads": 2})) == 8


def test_runs_that_share_families_ask_which_two_are_meant():
    runs = (write_run(name, transformers() + ssms()) for name in "ab")
    with pytest.raises(paradnn.InputError, match="--where family=transformer --where family=ssm"):
        paradnn.compare(*runs, ignore="family")


@pytest.mark.slow
def test_the_report_draws_both_along_the_axis_that_tells_them_apart():
    page = paradnn.report(write_run("both", transformers(2) + transformers(4) + ssms()))
    assert "At length 256 transformer is faster, and at 1,024 ssm is." in page.read_text()
    drawn = pd.read_csv(page.parent / "figures/families-ssm-transformer-both.csv")
    assert drawn["length"].tolist() == list(LENGTHS)
    assert drawn["speedup"].tolist() == pytest.approx([length / 512 for length in LENGTHS])
