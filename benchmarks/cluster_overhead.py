"""What a Dask cluster of one worker adds to a sweep: the time outside its variants' own work."""

import argparse
import tempfile
import time
from pathlib import Path

import paradnn
from paradnn.store.reader import read_folder


def timed(sample, cluster):
    """The wall time, and the part of it spent tracing, compiling and stepping."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        # With one compiling thread, the variants' own times add up to a part of the wall time.
        options = {"compile_jobs": 1, "report": False, "quiet": True}
        paradnn.run("quick", out=folder, sample=sample, cluster=cluster, **options)
        wall = time.perf_counter() - start
        records = [
            r for file in read_folder(Path(folder), []) for r in file.records if r.role == "variant"
        ]
    return wall, sum(r.trace_seconds + r.compile_seconds + r.stepping_seconds for r in records)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=25)
    sample = parser.parse_args().sample
    (alone, work), (clustered, cluster_work) = (timed(sample, way) for way in (None, "local"))
    # A variant's own time moves by more than 5% with the machine's noise, so it is taken out.
    added = (clustered - cluster_work) - (alone - work)
    print(
        f"alone {alone:.1f} s, on a cluster {clustered:.1f} s; it adds {added:.1f} s, "
        f"{added / alone:.1%}"
    )
