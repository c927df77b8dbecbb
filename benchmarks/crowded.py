"""Runs a second when one process for each core runs a model, and each asks for all the cores.

python -m benchmarks.crowded MODEL ...
"""

import multiprocessing
import sys
import time
from pathlib import Path

from benchmarks import runtimes
from depute.system.machine import usable_cores

SECONDS = 3


def rate(runtime, path, threads, together):
    infer, runs = runtime(path, threads), 0
    together.wait()
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        infer()
        runs += 1
    return runs / elapsed


def total(runtime, path, threads):
    context, cores = multiprocessing.get_context("spawn"), usable_cores()
    with context.Manager() as manager, context.Pool(cores) as pool:
        jobs = [(runtime, path, threads, manager.Barrier(cores))] * cores
        return sum(pool.starmap(rate, jobs, chunksize=1))


def main(paths):
    print("What is left of the rate that the same processes have with one thread each.\n")
    print("| Model | depute | XNNPACK |\n|---|--:|--:|")
    for path in paths:
        kinds = runtimes.depute, runtimes.xnnpack
        kept = (total(kind, path, usable_cores()) / total(kind, path, 1) for kind in kinds)
        print(f"| {Path(path).stem} | {' | '.join(f'{part:.0%}' for part in kept)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
