"""`doctor`."""

from paradnn.diagnostics.doctor import examine
from paradnn.units import counted


def doctor(*, device: str = "auto") -> list[str]:
    """Print what this machine has and what JAX can use. Returns the problems and remedies."""
    problems = []
    for finding in examine(device):
        print(f"{finding.topic + ':':12} {finding.text}", flush=True)
        if finding.topic == "Problem":
            problems.append(finding.text)
    print(f"{counted(len(problems), 'problem')}." if problems else "No problems found.")
    return problems
