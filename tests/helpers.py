"""Small variants, made-up runs, and the command line in and out of process."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from typer.testing import CliRunner

from paradnn.cli import app
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.tuning import CANDIDATES
from paradnn.number_formats import DTYPES
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.store.files import write_closed
from paradnn.store.reader import read_folder
from paradnn.store.records import Ceilings, Choice, Device, Header, Record

FC = {"family": "fc", "layers": 2, "nodes": 8, "input_size": 8, "output_size": 4, "batch_size": 8}
COMMAND = [sys.executable, "-m", "paradnn"]
CEILINGS = Ceilings(
    matmul_flops_per_second=dict.fromkeys(DTYPES, 8e10) | {"float32": 1e11, "bfloat16": 9e10},
    bytes_per_second=2e10,
    empty_step_seconds=1e-5,
)
# Every default, so that a real worker need time no probe.
UNTUNED = tuple(
    Choice(kind=kind, training=training, dtype=dtype, winner=candidates[0])
    for kind, candidates in CANDIDATES["cpu"].items()
    for training in (False, True)
    for dtype in DTYPES
)


def variant(family, *sizes, **common):
    """The family's axes in order, then the batch size."""
    names = [name for name in FAMILIES[family].axes if name in FAMILIES[family].required]
    axes = dict(zip([*names, "batch_size"], sizes, strict=True))
    return Variant.of(family, **axes, **{"dtype": "float32"} | common)


def header(name="A", **fields):
    plain = {
        "run": "made-up",
        "timing_method": 1,
        "device": Device(backend="gpu", kind="chip", count=1),
    }
    plain |= {"ceilings": CEILINGS, "software": {"jax": "1.0"}, "peak_bytes_per_second": 2e10}
    return Header(platform=name, **plain | fields)


def record(of, seconds, **fields):
    """Made up. `seconds` is a step time, a list of samples, or the status of a failure."""
    known = vars(closed_form(of)) | {"peak_flops_per_second": 1e11, "peak_source": "catalogue"}
    if isinstance(seconds, str):
        return Record.of(of, seconds, **known | fields)
    samples = seconds if isinstance(seconds, list) else [seconds] * 8
    return Record.of(of, "ok", samples=samples, steps_per_sample=1, **known | fields)


def write_run(folder, records, name=None, **fields):
    # Made-up runs share a name, so two that began in one millisecond would be taken for copies.
    time.sleep(0.002)
    write_closed(Path(folder), header(name or str(folder), **fields), records)
    return Path(folder)


def stored(folder):
    """Every line that was written for a variant, repeats included."""
    files = read_folder(Path(folder), []) if Path(folder).exists() else []
    return [r for file in files for r in file.records if r.role == "variant"]


def write_sweep(path="sweep.toml", *grids, **changes):
    def value(item):
        return str(item).lower() if isinstance(item, bool) else repr(item)

    tables = grids or [FC | changes]
    lines = ["[[grid]]\n" + "".join(f"{k} = {value(v)}\n" for k, v in t.items()) for t in tables]
    Path(path).write_text("\n".join(lines))
    return str(path)


def cli(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def spawn(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell starts background jobs with Ctrl-C ignored. A child inherits that, but not a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return found


def first_screen(*runs, prices=None):
    """A report's opening, without drawing anything."""
    from paradnn.comparison.study import Study
    from paradnn.store.results import read_runs
    from paradnn.text.overview import overview

    return overview(Study(read_runs(runs), prices or {}))


def target_for(device=None, of=None, **axes):
    """What a variant's step is formulated for: the CPU, or a description of another device."""
    import jax

    from paradnn.engine.formulations.rule import Target
    from paradnn.engine.step.placement import Placement

    of = of or Variant.example("fc").having(dtype="float32", **axes)

    class Described(Target):
        @property
        def device(self):
            return device or jax.devices()[0]

    return Described(Placement(jax.devices()[: of["devices"]], of))
