"""A plug-in's field keeps its name, even one that a column or a common axis has."""

import hashlib
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import cli, record, variant, write_run

import paradnn
from paradnn import figures
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.frameworks.describing import describe
from paradnn.spec.sweep import read_sweep

MODULE = """
import flax.linen as nn, jax.numpy as jnp

class Net(nn.Module):
    scaling: int
    rounds: int
    status: str = "fresh"
    remat: bool = False

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.scaling * self.rounds + self.remat)(x)

    def inputs(self, key, batch_size):
        return jnp.ones((batch_size, 1))
"""
SWEEP = """
[[grid]]
family = "m.py:Net"
scaling = [2, 3]
rounds = [5, 7]
remat = true
paradnn.remat = false
batch_size = 4
dtype = "float32"
"""


@pytest.fixture
def variants(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("m.py").write_text(MODULE)
    Path("s.toml").write_text(SWEEP)
    return list(read_sweep("s.toml", describe))


def test_the_field_reaches_the_module_and_the_id_under_its_own_name(variants):
    first = variants[0]
    assert build_model(first).param_count == 2 * (2 * 5 + 1)
    assert first["remat"] is False
    text = b'["Net",{"batch_size":4,"remat":true,"rounds":5,"scaling":2,"status":"fresh"}]'
    assert first.id == hashlib.sha256(text).hexdigest()[:16]
    assert "remat=True batch_size=4 dtype=float32 paradnn.remat=True" in str(
        first.having(remat=True)
    )


def test_tables_figures_comparisons_and_imports_keep_the_two_apart(variants):
    records = [record(each, 1.0 + n, flops=10**6, bytes=10**5) for n, each in enumerate(variants)]
    write_run("a", [*records, record(variant("fc", 1, 8, 8, 8, 8), 1.0)])
    table = paradnn.export("a", out="a.csv")
    assert list(table["status"]) == ["fresh"] * 4 + ["ok"]
    assert list(table["rounds"]) == [5, 7, 5, 7, 1]
    assert list(table["paradnn.status"].dropna()) == ["ok"] * 4
    assert list(table["scaling"].dropna()) == [2, 2, 3, 3]

    cells = figures.heat_map(table, "Net", axes=["scaling", "rounds"]).data
    assert sorted(cells["examples_per_second"]) == [1, 4 / 3, 2, 4]
    assert len(figures.roofline(table).data) == 5
    assert len(paradnn.compare("a", "a", where={"rounds": 7})) == 2
    assert "5 variants (0 failed)" in cli("import", "a.csv", "--out", "b").stdout
    same = ["variant_id", "status", "paradnn.status", "scaling", "remat", "step_seconds"]
    pd.testing.assert_frame_equal(paradnn.load("b")[same], table[same])
