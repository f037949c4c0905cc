from types import SimpleNamespace as Fields

import pytest
from helpers import FC, cli, write_sweep
from hypothesis import given
from hypothesis import strategies as st

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.engine.profiling.capture import attribute
from paradnn.engine.profiling.events import Event, share_time
from paradnn.spec.sweep import read_sweep
from paradnn.table.probes import cliffs, saturation
from paradnn.table.profiles import totals
from paradnn.workers import in_process

PROGRAM = """
%fused (p: bf16[8,4], q: bf16[4,2]) -> bf16[8,2] {
  %p = bf16[8,4]{1,0} parameter(0)
  %q = bf16[4,2]{1,0} parameter(1)
  ROOT %c = bf16[8,2]{1,0:T(8,128)} convolution(%p, %q), dim_labels=bf_io->bf, metadata={op_name="jit(flat)/jvp(Fc)/output/dot_general"}
}
ENTRY %main (x: bf16[8,4], w: bf16[4,2]) -> bf16[8,2] {
  %x = bf16[8,4]{1,0} parameter(0)
  %w = bf16[4,2]{1,0} parameter(1)
  %fusion.1 = bf16[8,2]{1,0} fusion(%x, %w), kind=kOutput, calls=%fused
  %gemm = (bf16[8,2]{1,0}, s8[99]{0}) custom-call(%x, %w), custom_call_target="__cublas$gemm", backend_config={"lhs_contracting_dimensions":["1"]}
  %sum = bf16[8,2]{1,0} all-reduce-start(%fusion.1), to_apply=%add
  %new = bf16[8,2]{1,0} add(%sum, %sum), metadata={op_name="jit(flat)/optimizer/add"}
  ROOT %while.2 = bf16[8,2]{1,0} while(%new), condition=%a, body=%b
}
"""
EVENTS = [
    ("while.2", 0, 100),
    ("fusion.1", 0, 40),
    ("gemm", 20, 40),
    ("sum", 60, 10),
    ("new", 70, 10),
]


@pytest.mark.parametrize(
    ("plane", "line"),
    [("/device:GPU:0", "Stream #7"), ("/device:TPU:0", "XLA Ops"), ("/host:CPU", "thread")],
)
def test_each_layout_is_read_and_the_shares_add_up(plane, line):
    def event(name, start, duration):
        shown = f"%{name} = bf16[8,2] op()" if "TPU" in plane else "kernel"
        return Fields(name=shown, start_ns=start, duration_ns=duration, stats=[("hlo_op", name)])

    lines = [Fields(name=line, events=[event(*each) for each in EVENTS])]
    if "device" in plane:
        lines.append(Fields(name="XLA Modules", events=[event("jit_flat", 0, 100)]))
    _, operations = attribute(Fields(planes=[Fields(name=plane, lines=lines)]), PROGRAM, 1)
    assert {o.name: (o.kind, round(o.seconds * 1e9), o.flops, o.bytes) for o in operations} == {
        "fusion.1": ("products", 30, 128, 112),
        "gemm": ("products", 30, 128, 112),
        "sum": ("collectives", 10, None, None),
        "new": ("optimizer", 10, None, None),
        "idle": ("idle", 20, None, None),
    }


def test_a_late_end_marker_takes_no_time_from_the_next_operation():
    def event(name, start, duration, **stats):
        return Fields(name=name, start_ns=start, duration_ns=duration, stats=stats.items())

    events = [
        event("fusion.1", 0, 2, hlo_op="fusion.1", _p=7),
        event("sum", 10, 90, hlo_op="sum"),
        event("end: fusion.1", 100, 0, _c=7),
    ]
    trace = Fields(planes=[Fields(name="/host:CPU", lines=[Fields(name="t", events=events)])])
    shares = {o.name: round(o.seconds * 1e9) for o in attribute(trace, PROGRAM, 1)[1]}
    assert shares == {"fusion.1": 10, "sum": 90, "idle": 0}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.integers(1, 9))))
def test_overlapping_events_are_not_counted_twice(spans):
    shares = share_time([Event(name, start, start + length) for name, start, length in spans], ())
    assert shares.total() == pytest.approx(len({t for _, s, n in spans for t in range(s, s + n)}))


@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__")
@pytest.mark.slow
def test_a_real_profile_and_probe_reach_the_report(monkeypatch, unsaved):
    from helpers import CEILINGS

    from paradnn.runner import calibration

    monkeypatch.setattr(in_process, "holds_device", lambda launch: True)
    monkeypatch.setattr(calibration, "measure_ceilings", lambda *_: CEILINGS)
    grid = FC | {"nodes": 256, "input_size": 256, "output_size": 128, "batch_size": 128}
    sweep = write_sweep("sweep.toml", grid | {"nodes": [8, 256]})
    assert "--where nodes=8" in cli("profile", sweep, status=2).stderr
    table = paradnn.profile(sweep, where={"nodes": 256}, out="run")
    assert table["share"].sum() == pytest.approx(1)
    assert table["flops"].sum() == closed_form(*read_sweep(grid)).flops
    layers = totals(table, "layer").set_index("layer")
    assert (layers.loc[["optimizer", "output", "input/Dense_0"], "modelled_seconds"] > 0).all()
    assert {"optimizer", "output", "input/Dense_0"} <= set(table["layer"])

    probed = paradnn.probe(out="run", quick=True).set_index(["probe", "size"])
    point = probed.loc["all_reduce", 1024]
    assert point["rate"] == pytest.approx(1024 * 1.5 / point["seconds"])
    assert point["virtual"]
    page = paradnn.report(paradnn.pack("run")).read_text()
    assert all(
        words in page for words in ("Profile on", "Host to device: up to", "no interconnect")
    )


def test_saturation_and_cliffs():
    import pandas as pd

    curve = pd.DataFrame({"size": [64, 65, 128, 129, 256], "rate": [5, 4.9, 9.5, 6, 10]})
    assert saturation(curve)["size"] == 128
    assert list(cliffs(curve)) == [129]
