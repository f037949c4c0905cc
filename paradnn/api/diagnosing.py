"""`doctor`."""

from paradnn.runner.doctor import examine
from paradnn.units import counted


def doctor(*, device: str = "auto") -> list[str]:
    """Print what this machine has and what JAX can use.

    Returns the problems, with their remedies.
    """
    problems = []
    for finding in examine(device):
        print(f"{finding.topic + ':':12} {finding.text}", flush=True)
        problems += [finding.text] * (finding.topic == "Problem")
    print(f"{counted(len(problems), 'problem')}." if problems else "No problems found.")
    return problems
