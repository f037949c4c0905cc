"""Stand-ins for Kaggle's server and Colab's client, written from the two clients' source."""

import json
import os
import signal
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from helpers import wait_for

# The start of any program that loads a real client. It ends that before a packet could leave.
LOOPBACK_ONLY = """
import os, sys

def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            print("The client was stopped from reaching", host, flush=True)
            os._exit(1)

sys.addaudithook(guard)
"""
# Kaggle's client has no setting for its server's port, and ignores most values of
# KAGGLE_API_ENVIRONMENT. So every address in its table is replaced, before it is started.
_KAGGLE = """
os.environ.clear()
os.environ.update(HOME={home!r}, KAGGLE_USERNAME="someone", KAGGLE_KEY="not-a-key")
from kagglesdk import kaggle_env
for name in kaggle_env.KaggleEnv:
    kaggle_env._env_to_endpoint[name] = {address!r}
assert kaggle_env.get_endpoint(kaggle_env.KaggleEnv.PROD) == {address!r}
from kaggle.cli import main
main()
"""


def on_the_cpu(script):
    """A job that takes this machine's CPU for its accelerator, and packs its results often."""
    head, _, call = script.rpartition("\n")
    call = call.replace("'gpu'", "'cpu'").replace("'tpu'", "'cpu'")
    return f"{head}\nnotebook.PACK_EVERY_SECONDS = 0.5\n{call}"


class KaggleServer(ThreadingHTTPServer):
    """It really runs each job, with `python`, once `is_open` is set."""

    def __init__(self, folder, python):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.folder, self.python = Path(folder), python
        self.pushed, self.states, self.is_open = [], {}, threading.Event()
        self.refusal, self.has_accelerator, self.cuts_short = None, True, False
        self.is_open.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def write_client(self, folder, python):
        """The real client, as a program that has a made-up account on this server."""
        code = _KAGGLE.format(home=str(folder), address=self.address)
        (folder / "client.py").write_text(LOOPBACK_ONLY + code)
        (folder / "kaggle").write_text(f'#!/bin/sh\nexec {python} {folder}/client.py "$@"\n')
        (folder / "kaggle").chmod(0o755)

    def push(self, request):
        if self.refusal:
            return {"error": self.refusal}
        self.pushed.append(request)
        slug = request["slug"].split("/")[1]
        self.states[slug] = "QUEUED"
        threading.Thread(target=self._run, args=(slug, request["text"]), daemon=True).start()
        return {"ref": request["slug"], "url": "http://localhost/job", "versionNumber": 1}

    def _run(self, slug, script):
        self.is_open.wait()
        (working := self.folder / slug).mkdir(parents=True)
        (code := self.folder / f"{slug}.py").write_text(
            on_the_cpu(script) if self.has_accelerator else script
        )
        variables = os.environ | {"KAGGLE_KERNEL_RUN_TYPE": "Batch"}
        with (self.folder / f"{slug}.log").open("w") as log:
            options = dict(cwd=working, env=variables, stdout=log, stderr=log)
            job = subprocess.Popen([self.python, code], start_new_session=True, **options)
        self.states[slug] = "RUNNING"
        if self.cuts_short:
            wait_for(lambda: _has_a_variant(working) or job.poll() is not None, seconds=900)
            os.killpg(job.pid, signal.SIGKILL)
        self.states[slug] = {0: "COMPLETE", -9: "CANCEL_ACKNOWLEDGED"}.get(job.wait(), "ERROR")

    def output(self, slug):
        files = [
            {"fileName": path.name, "url": f"{self.address}/{slug}/{path.name}"}
            for path in (self.folder / slug).glob("*")
        ]
        return {"files": files, "log": (self.folder / f"{slug}.log").read_text()}


def _has_a_variant(working):
    with suppress(OSError), zipfile.ZipFile(working / "paradnn-results.zip") as archive:
        lines = (
            line for name in archive.namelist() for line in archive.read(name).split(b"\n")[:-1]
        )
        return any(b'"variant_id"' in line and b'"reference"' not in line for line in lines)
    return False


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        slug = request.get("kernelSlug")
        answers = {
            "SaveKernel": lambda: self.server.push(request),
            "GetKernelSessionStatus": lambda: {"status": self.server.states[slug]},
            "ListKernelSessionOutput": lambda: self.server.output(slug),
        }
        answer = answers[self.path.removeprefix("/v1/kernels.KernelsApiService/")]()
        self._send(json.dumps(answer).encode(), "application/json")

    def do_GET(self):
        self._send((self.server.folder / self.path[1:]).read_bytes(), "application/octet-stream")

    def _send(self, body, kind):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


# Colab's client has its addresses built in, so it is never run. This program takes its place. It
# notes each command, and the file `machine/exec.py` says what `exec` does.
_COLAB = """#!{python} -S
import json, os, shutil, sys
machine, arguments = {machine!r}, sys.argv[1:]
with open(machine + "/../commands.jsonl", "a") as file:
    print(json.dumps(arguments), file=file)
if os.path.exists(f"{{machine}}/refuse-{{arguments[0]}}"):
    sys.exit("refused")
if arguments[0] == "exec":
    os.chdir(machine)
    code = open(arguments[arguments.index("-f") + 1]).read()
    exec(open("exec.py").read())
if arguments[0] == "stop":
    print("not found." if os.path.exists(machine + "/forgotten") else "Session terminated.")
if arguments[0] == "download":
    if not os.path.exists(source := arguments[-2].replace("/content", machine)):
        sys.exit("[colab] Download failed")
    shutil.copy(source, arguments[-1])
"""


class ColabProgram:
    def __init__(self, folder):
        self.folder, self.machine = Path(folder).resolve(), Path(folder, "machine").resolve()
        self.machine.mkdir(parents=True)
        program = self.folder / "colab"
        program.write_text(_COLAB.format(python=sys.executable, machine=str(self.machine)))
        program.chmod(0o755)

    def executes(self, code):
        (self.machine / "exec.py").write_text(code)

    def commands(self):
        log = self.folder / "commands.jsonl"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []
