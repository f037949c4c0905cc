"""A temporary folder that goes away even if this process is killed."""

import atexit
import subprocess
import tempfile
from functools import cache
from pathlib import Path


@cache
def scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="paradnn-")
    # The shell waits until its input closes, which it does however this process ends.
    remover = subprocess.Popen(
        ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(remover.communicate)
    return Path(folder)
