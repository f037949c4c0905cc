"""Two runs of one sweep: how far apart they are, and how many variants `compare` tells apart."""

import argparse
import tempfile
import time

import numpy as np

import paradnn


def main(sweep, **options):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for folder in (first, second):
            start = time.perf_counter()
            table = paradnn.run(sweep, out=folder, quiet=True, **options)
            floor = table["noise_floor"].max()
            print(f"{time.perf_counter() - start:.0f} s, noise floor ±{floor:.0%}", flush=True)
        pairs = paradnn.compare(first, second)
    apart = np.expm1(np.abs(np.log(pairs["speedup"])))
    called = (pairs["verdict"] != "within noise").sum()
    print(
        f"{table['platform'].iloc[0]}: median difference {apart.median():.1%}, largest "
        f"{apart.max():.1%}; {called} of {len(pairs)} called faster or slower"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", default="quick")
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--rounds", type=int, default=1)
    main(**vars(parser.parse_args()))
