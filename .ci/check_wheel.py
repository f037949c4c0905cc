"""Build the wheel, install it in a new environment, and use it far from the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def call(*command):
        return subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    # By way of the source archive, so that it is checked too.
    call(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    assert next(folder.glob("*.whl")).stat().st_size < 5 * 10**6
    call(sys.argv[1], "-m", "venv", "env")
    call("env/bin/pip", "install", "--quiet", *folder.glob("*.whl"))
    paradnn = folder / "env/bin/paradnn"
    assert len(call(paradnn, "plan", "paper-fc", "--format", "csv").splitlines()) == 1 + 9720
    assert "llm" in call(paradnn, "plan", "open-models")
    assert "1 of 1 variant finished" in call(paradnn, "run", "--sample", "1", "--device", "cpu")
    assert "Roofline" in (folder / "results/quick/report/index.html").read_text()
    assert "geomean" in call(paradnn, "compare", "cpu-paper-fc", "cpu-paper-fc")
    assert "103 GFLOP/s" in call(paradnn, "score", "cpu-core", "v100-published")
    assert "estimated" in call(paradnn, "predict", "--sweep", "quick", "--on", "t4")
    call(paradnn, "families", "new", "Net")
    call(paradnn, "families", "check", "net.toml")
    assert "No problems" in call(paradnn, "doctor", "--device", "cpu")
print("The wheel works outside the checkout.")
