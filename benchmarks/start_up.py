"""Times whole processes that import a runtime, load a model and get one result.

python -m benchmarks.start_up MODEL ...
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import depute
from benchmarks.timing import ROUNDS


def seconds(runtime, path, cache):
    code = f"import sys; from benchmarks.runtimes import {runtime}; {runtime}(sys.argv[1], 1)()"
    environment, start = {**os.environ, "DEPUTE_CACHE": cache}, time.perf_counter()
    command = sys.executable, "-c", code, path
    subprocess.run(command, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start


def one_round(path):
    with tempfile.TemporaryDirectory() as cache:
        return [seconds(runtime, path, cache) for runtime in ("depute", "depute", "xnnpack")]


def main(paths):
    compileall.compile_dir(Path(depute.__file__).parent, quiet=1)  # as pip did for LiteRT
    print("| Model | LiteRT, s | Warm cache | Empty cache |\n|---|--:|--:|--:|")
    for path in paths:
        rounds = [one_round(path) for _ in range(ROUNDS)]
        cold, warm = (median(times[i] / times[2] for times in rounds) for i in (0, 1))
        theirs = median(times[2] for times in rounds)
        print(f"| {Path(path).stem} | {theirs:.2f} | {warm:.1f} times | {cold:.1f} times |")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
