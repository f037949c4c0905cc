"""`submit`. No client is ever pointed at a real site."""

import ast
import base64
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import FC, cli, record, spawn, stored, variant, wait_for, write_run, write_sweep
from stand_ins import LOOPBACK_ONLY, ColabProgram, KaggleServer

import paradnn
from paradnn import notebook
from paradnn.api import submit as submitting
from paradnn.resources import shipped_sweeps
from paradnn.sites import cells, following
from paradnn.sites.clients import Colab
from paradnn.spec.order import sampled
from paradnn.spec.portable import portable_files
from paradnn.spec.sweep import read_sweep
from paradnn.store import jobs

CHECKOUT = Path(__file__).resolve().parents[1]
PLUGIN = """
import flax.linen as nn
import jax
from sizes import CLASSES


class Net(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(CLASSES)(x)

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, self.width))
"""
LLAMA = dict(model_type="llama", hidden_size=16, intermediate_size=32, num_hidden_layers=1)
LLAMA |= dict(num_attention_heads=2, vocab_size=32)


def own_sweep():
    """With a plug-in, its helper and a configuration, none of them beside the sweep."""
    Path("models").mkdir()
    Path("models/net.py").write_text(PLUGIN)
    Path("models/sizes.py").write_text("CLASSES = 3")
    Path("models/config.json").write_text(json.dumps(LLAMA))
    net = {"family": str(Path("models/net.py:Net").resolve()), "width": 8, "batch_size": 4}
    llm = {"config": "models/config.json", "length": 4, "batch_size": 2, "mode": "infer"}
    return write_sweep("mine.toml", net, llm)


def carried(code):
    literal = re.search(r"b85decode\(('.*')\)\)\)", code)[1]
    with tarfile.open(fileobj=io.BytesIO(base64.b85decode(ast.literal_eval(literal)))) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def test_the_repositorys_notebook_is_what_the_one_source_gives():
    assert (CHECKOUT / "notebooks/paradnn.ipynb").read_text() == cells.notebook() + "\n"


@pytest.mark.parametrize("name", sorted(shipped_sweeps().keys() - {"paper-fc"}))
def test_a_sweep_that_is_sent_has_the_same_variants_in_the_same_order(name):
    here = read_sweep(name)
    Path(f"{name}.toml").write_bytes(portable_files(here)[f"{name}.toml"])
    there = read_sweep(f"{name}.toml")
    assert list(sampled(there, 300)) == list(sampled(here, 300))
    assert (there.has_ladders, there.is_study) == (here.has_ladders, here.is_study)


def test_a_notebook_carries_paradnn_and_the_users_files_and_is_small_enough():
    import nbformat

    Path(own_sweep()).rename(name := 'it\'s "mine" $x.toml')
    cli("submit", name, "--to", "notebook", "--out", "mine.ipynb", "--budget", "1h30m")
    assert Path("mine.ipynb").stat().st_size < 800_000
    nbformat.validate(written := nbformat.read("mine.ipynb", as_version=4))
    exec(written.cells[1].source, settings := {})
    assert (settings["SWEEP"], settings["BUDGET"]) == (name, "1h30m")
    files = carried(written.cells[2].source)
    assert files["sweep/Net/sizes.py"] == b"CLASSES = 3"
    assert files["paradnn/version.py"] == (CHECKOUT / "paradnn/version.py").read_bytes()
    assert b"jax>=" in files["requirements.txt"]
    assert b"pytest" not in files["requirements.txt"]
    assert not any(str(Path.cwd()).encode() in content for content in files.values())


def test_a_budget_of_many_seconds_is_written_so_that_the_job_can_read_it():
    path = paradnn.submit("quick", to="notebook", out="long.ipynb", budget=1_000_000)
    exec("".join(json.loads(path.read_text())["cells"][1]["source"]), settings := {})
    assert settings["BUDGET"] == "1000000s"


@pytest.fixture
def colab(monkeypatch):
    """The only client on the PATH. Its job leaves whatever the test has put on its machine."""
    program = ColabProgram("bin")
    program.executes("")
    monkeypatch.setenv("PATH", str(program.folder))
    (program.folder / "sh").symlink_to("/bin/sh")
    (program.folder / "rm").symlink_to("/bin/rm")
    monkeypatch.setattr(following, "FIRST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(submitting, "payload", lambda files, extras: str(sorted(files)))
    monkeypatch.setattr(submitting, "report", lambda run, out: out / "index.html")
    return program


def leave(colab, batches, **outcome):
    records = [record(variant("fc", 2, 8, 8, 4, batch), 0.1) for batch in batches]
    shutil.rmtree("there", ignore_errors=True)
    write_run("there", records, "T4", created="2026-01-01T00:00:00")
    paradnn.pack("there", out=colab.machine / jobs.JOB_RESULTS)
    if outcome:
        (colab.machine / jobs.JOB_OUTCOME).write_text(json.dumps(outcome))


def submit(*targets, status=0, sweep=None):
    places = (word for target in targets for word in ("--to", target))
    return cli("submit", sweep or write_sweep(), *places, "--out", "run", status=status)


def verbs(colab):
    return [each[0] for each in colab.commands() if each[0] != "download"]


@pytest.mark.parametrize("place", ["colab:T5", "colab:v5p", "kaggle:P100", "colab", "kaggle:A100"])
def test_a_mistyped_chip_starts_nothing(colab, place):
    assert f"unknown place {place!r}" in submit("colab:T4", place, status=2).stderr
    assert colab.commands() == []


def test_a_missing_client_is_named_before_any_job_starts(colab):
    assert "Run `pip install kaggle`" in submit("colab:T4", "kaggle:t4", status=1).stderr
    assert colab.commands() == []


def test_a_run_that_was_cut_short_is_continued_and_a_finished_one_is_left_alone(colab):
    leave(colab, [1, 2])
    said = submit("Colab:v5e-1").stderr
    assert said.startswith("colab:v5e: starting a private job on a TPU v5e of one chip, to run")
    assert "the site cut it short. The same command continues it." in said
    assert colab.commands()[0][-2:] == ["--tpu", "v5e1"]

    leave(colab, [1, 2, 3], unmeasured=0)
    colab.executes("open('code.py', 'w').write(code)")
    assert "colab:v5e: finished" in submit("colab:v5e").stderr
    assert "results/0.jsonl" in (colab.machine / "code.py").read_text()
    assert [each.axes["batch_size"] for each in stored("run")] == [1, 2, 3]
    assert "no job is started" in submit("colab:v5e").stderr
    assert verbs(colab) == ["new", "exec", "stop"] * 2
    assert "to continue" in submit("colab:v5e", sweep=write_sweep(nodes=16)).stderr


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("raises", "ended without results. Its log ends: ValueError: no"),
        ("has no gpu", "The job failed: JAX cannot use the GPU"),
        ("new", "`colab new` failed"),
        ("stop", "It may still be billed. Run `colab stop -s paradnn-t4-"),
    ],
)
def test_a_colab_machine_is_stopped_whatever_fails(colab, trouble, words):
    # The real client exits with 0 when the code raises.
    colab.executes("print('ValueError: no')")
    if trouble == "has no gpu":
        (colab.machine / jobs.JOB_OUTCOME).write_text('{"error": "JAX cannot use the GPU"}')
    (colab.machine / f"refuse-{trouble}").touch()
    assert words in submit("colab:T4", status=1).stderr
    assert verbs(colab)[-1] == "stop"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_colab_machine_is_stopped_on_a_signal_or_else_by_the_next_command(colab, number):
    leave(colab, [1])
    colab.executes("import time\nwhile not os.path.exists('end'): time.sleep(0.05)")
    with spawn("submit", write_sweep(), "--to", "colab:T4", "--out", "run") as command:
        wait_for(lambda: "exec" in verbs(colab))
        command.send_signal(number)
        assert "Traceback" not in command.communicate()[0]
    (colab.machine / "end").touch()
    if number == signal.SIGKILL:
        submit("colab:L4")
    first, _, last = [each for each in colab.commands() if each[0] != "download"][:3]
    assert last == ["stop", "-s", first[2]]
    assert len(stored("run")) == 1


def test_a_machine_that_the_client_has_forgotten_is_warned_of(colab):
    leave(colab, [1], unmeasured=0)
    assert "the machine is stopped" in submit("colab:T4").stderr
    (colab.machine / "forgotten").touch()
    assert "Check with `colab sessions`" in submit("colab:L4").stderr


def test_a_job_that_crashes_says_so_in_its_outcome(monkeypatch):
    monkeypatch.setenv("PARADNN_CARRIED", ".")
    monkeypatch.setattr(notebook, "mend", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        notebook.run_job("quick", "gpu", None)
    assert "ZeroDivisionError" in json.loads(Path(jobs.JOB_OUTCOME).read_text())["error"]


def test_a_damaged_list_of_jobs_is_refused(colab):
    Path("run").mkdir()
    Path("run/jobs.json").write_text("{")
    assert "jobs.json: damaged" in submit("colab:T4", status=2).stderr


@pytest.fixture(scope="session")
def clients():
    folder = os.getenv("PARADNN_SITE_CLIENTS")
    if not folder:
        pytest.skip("set PARADNN_SITE_CLIENTS to the bin folder that has kaggle and colab")
    return Path(folder)


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    """The Python of a new environment, which has a kernel and knows nothing of paradnn."""
    folder = tmp_path_factory.mktemp("runtime")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "ipykernel"], check=True)
    return folder / "bin/python"


@pytest.mark.sites
@pytest.mark.filterwarnings("ignore")
def test_the_notebook_runs_in_a_clean_environment_with_nothing_to_edit(runtime, monkeypatch):
    import nbclient
    import nbformat

    written = nbformat.read(paradnn.submit(own_sweep(), to="notebook"), as_version=4)
    shutil.rmtree("models"), Path("mine.toml").unlink()
    Path("kernels/clean").mkdir(parents=True)
    argv = [str(runtime), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    Path("kernels/clean/kernel.json").write_text(json.dumps({"argv": argv, "display_name": ""}))
    monkeypatch.setenv("JUPYTER_PATH", str(Path.cwd()))
    check = "assert 'paradnn-carried-' in paradnn.__file__ and 'jax' not in sys.modules"
    written.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.NotebookClient(written, timeout=900, kernel_name="clean").execute()
    assert str([cell.get("outputs") for cell in written.cells]).count("<iframe") == 2
    table = paradnn.load("mine.zip")
    assert table.set_index("family")["status"].to_dict() == {"Net": "ok", "llm": "ok"}


@pytest.fixture
def kaggle(clients, runtime, monkeypatch):
    """The real client, pointed at a server on loopback, with a made-up account."""
    (folder := Path("bin").resolve()).mkdir()
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    monkeypatch.setattr(following, "LONGEST_WAIT_SECONDS", 5)
    with KaggleServer(Path("site").resolve(), runtime) as server:
        server.write_client(folder, clients / "python")
        yield server
        server.shutdown()


@pytest.mark.sites
def test_a_kaggle_job_is_picked_up_after_the_laptop_closed_and_continued_once_cut_short(kaggle):
    sweep = write_sweep(nodes=list(range(8, 16)), mode="infer")
    kaggle.is_open.clear()
    with spawn("submit", sweep, "--to", "kaggle:t4", "--out", "run") as command:
        assert "starting a private job on two NVIDIA T4s" in command.stdout.readline()
        assert command.stdout.readline() == "kaggle:t4: queued\n"
        command.kill()
    kaggle.cuts_short = True
    kaggle.is_open.set()
    said = submit("kaggle:t4", sweep=sweep).stderr
    assert "picking up the job paradnn-t4-" in said
    assert "the site cut it short" in said
    assert (len(kaggle.pushed), 0 < len(stored("run")) < 8) == (1, True)

    kaggle.cuts_short = False
    assert "kaggle:t4: finished" in submit("kaggle:t4", sweep=sweep).stderr
    assert sorted(each.axes["nodes"] for each in stored("run")) == list(range(8, 16))
    assert paradnn.load("run")["platform"].nunique() == 1
    assert "Roofline" in Path("run/report/index.html").read_text()
    for push in kaggle.pushed:
        assert (push["isPrivate"], push["enableInternet"]) == (True, True)
        assert (push["machineShape"], len(push["text"]) < 800_000) == ("NvidiaTeslaT4", True)
    everything = b"".join(path.read_bytes() for path in Path("run").glob("*.json*"))
    assert not re.search(b"someone|not-a-key", everything)


@pytest.mark.sites
def test_a_kaggle_job_without_its_accelerator_fails_and_a_refused_push_is_noticed(kaggle):
    kaggle.has_accelerator = False
    said = submit("kaggle:t4", status=1).stderr
    assert "The job failed: JAX cannot use the GPU" in said
    assert stored("run") == []
    kaggle.refusal = "Maximum weekly TPU quota reached"
    assert kaggle.refusal in submit("kaggle:tpu", status=1).stderr
    assert not any(state.pending for state in jobs.Jobs.of(Path("run")).states.values())


# It parses each command and resolves each machine, and runs nothing.
PARSE = """
import json, sys, typer
from colab_cli.cli import app
from colab_cli.commands.session import resolve_runtime_options
for verb, *arguments in json.load(sys.stdin):
    given = typer.main.get_command(app).commands[verb].make_context(verb, arguments).params
    if verb == "new":
        print(resolve_runtime_options(given["gpu"], given["tpu"])[1].value)
"""


@pytest.mark.sites
def test_a_colab_job_really_runs_and_its_clients_parser_takes_every_command(
    clients, runtime, monkeypatch
):
    colab = ColabProgram("bin")
    monkeypatch.setenv("PATH", f"{colab.folder}:/usr/bin:/bin")
    run = f"os.execv({str(runtime)!r}, [{str(runtime)!r}, 'job.py'])"
    colab.executes(
        f"open('job.py', 'w').write(code.replace(\"'gpu', '2m'\", \"'cpu', '2m'\")); {run}"
    )
    page = paradnn.submit(FC | {"mode": "infer"}, to="colab:T4", out="run", budget="2m")
    assert (page.is_file(), [each.status for each in stored("run")]) == (True, ["ok"])

    colab.executes("")
    for machine in list(Colab.machines)[1:]:
        client = Colab(machine, Path.cwd())
        client.start("name", "", 60, None), client.stop("name")
    parsed = subprocess.run(
        [clients / "python", "-c", LOOPBACK_ONLY + PARSE],
        input=json.dumps(colab.commands()),
        env={"HOME": str(Path.cwd())},
        capture_output=True,
        text=True,
    )
    assert parsed.stdout.split() == ["T4", "L4", "A100", "H100", "G4", "V5E1", "V6E1"], (
        parsed.stderr
    )
