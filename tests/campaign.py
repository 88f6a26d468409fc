"""Thousands of seeded fits on dirty data, on each instruction set, checked in extended precision.

Every seed fits a kernel machine. One seed in ten also fits a twin or matrix machine and a subspace
classifier, and takes singular values. A failure names its seed, which `--first` then repeats.
"""

import argparse
import faulthandler
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from helpers import dirty_linear, dirty_svd
from helpers.dirty import KINDS
from helpers.dirty_fits import FURTHER_KERNELS, Case, pick

from widemargin._core import runtime

OTHERS_EVERY = 10
KERNELS = (*FURTHER_KERNELS, *[None] * 5)  # with None, the case draws one of LIBSVM's


def checks_of(seed):
    """What to say of each check if it fails, and the check."""
    case, rng = Case.of_seed(seed, KERNELS[seed % len(KERNELS)]), np.random.default_rng(seed)
    yield str(case), case.run
    if seed % OTHERS_EVERY == 0:
        kinds = rng.choice(KINDS, rng.integers(1, 3), replace=False).tolist()
        planes = (dirty_linear.PLANES, dirty_linear.SHAPES, [kinds], dirty_linear.COSTS)
        for check, choices in [
            (dirty_linear.check_planes, planes),
            (dirty_svd.check_values_and_low_rank, (dirty_svd.SHAPES, [kinds], dirty_svd.TYPES)),
            (dirty_svd.check_classifier, ([kinds, []], [kinds], dirty_svd.TYPES, dirty_svd.NORMS)),
        ]:
            arguments = seed, *(pick(rng, *each) for each in choices)
            yield f"{check.__name__}{arguments}", partial(check, *arguments)


def run_seed(seed):
    """Count how each check ended on each instruction set."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    endings = Counter()
    for description, check in checks_of(seed):
        for name in runtime.instruction_sets():
            runtime.use_instruction_set(name)
            try:
                endings[name, check() or "others passed"] += 1
            except Exception:
                endings[name, "FAILED"] += 1
                print(f"Seed {seed} on {name}: {description}", traceback.format_exc(-2), flush=True)
    return endings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="the number of seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor() as pool:  # a crash breaks the pool, which raises an error
        endings = sum(pool.map(run_seed, seeds, chunksize=10), Counter())
    for name in runtime.instruction_sets():
        counts = (f"{n} {ending}" for (on, ending), n in sorted(endings.items()) if on == name)
        print(f"{name}: {', '.join(counts)}")
    sys.exit(any(ending == "FAILED" for _, ending in endings))


if __name__ == "__main__":
    main()
