"""How often the interval of `compare --predict` holds the truth, on the published runs.

Each try gives the V100 and the TPU disjoint samples of the variants that both finished.
"""

import argparse

import numpy as np

import paradnn


def main(tries, size):
    gpu, tpu = paradnn.load("v100-published"), paradnn.load("tpu-v2-published")
    truth = paradnn.compare(gpu, tpu).set_index("variant_id")["speedup"]
    overall = np.exp(np.log(truth).mean())
    holds_overall = holds_own = 0
    errors, widths = [], []
    for seed in range(tries):
        ids = np.random.default_rng(seed).permutation(truth.index)
        sides = gpu[gpu["variant_id"].isin(ids[:size])], tpu[tpu["variant_id"].isin(ids[-size:])]
        found = paradnn.compare(*sides, predict=True).attrs["summary"]["predicted"]
        own = np.exp(np.log(truth[[row["variant_id"] for row in found["variants"]]]).mean())
        errors.append(abs(np.log(found["geomean"] / own)))
        widths.append(found["geomean_high"] / found["geomean"] - 1)
        holds_overall += found["geomean_low"] <= overall <= found["geomean_high"]
        holds_own += errors[-1] <= np.log1p(found["prediction_error"])
    print(f"{size} variants a side, {tries} tries, intervals of ±{np.median(widths):.0%}:")
    print(f"  the interval holds the {overall:.2f} of all {len(truth)} variants in {holds_overall}")
    print(f"  its prediction error alone holds the filled variants' own figure in {holds_own}")
    print(f"  the median error on that figure is {np.expm1(np.median(errors)):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--size", type=int, default=30)
    main(**vars(parser.parse_args()))
