"""Time and memory of an image model, as its input grows tenfold. Linux only.

python -m benchmarks.scaling MODEL
"""

import re
import sys
from pathlib import Path
from statistics import median

import depute
from benchmarks.runtimes import inference
from benchmarks.timing import in_a_new_process, in_turns

PIXELS = 1, 10, 100


def resized(path, factor):
    interpreter = depute.Interpreter(path, strict=True)
    details = interpreter.get_input_details()[0]
    batch, *sides, depth = details["shape"]
    sides = [round(side * factor**0.5) for side in sides]
    interpreter.resize_tensor_input(details["index"], [batch, *sides, depth])
    return inference(interpreter), sides


def megabytes():
    """Resident, with the pages of mapped files."""
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def footprint(path, factor):
    before, (infer, _) = megabytes(), resized(path, factor)
    infer()
    return megabytes() - before


def main(path):
    runs, shapes = zip(
        *(resized(path, factor) for factor in PIXELS), strict=True
    )  # fills the cache
    times = in_turns(runs)
    print(f"The file has {Path(path).stat().st_size / 2**20:.0f} MiB.\n")
    print("| Input | Time, over the first's | Memory, MiB |\n|---|--:|--:|")
    for factor, (height, width), seconds in zip(PIXELS, shapes, times, strict=True):
        memory = in_a_new_process(footprint, path, factor)
        print(f"| {height} x {width} | {median(seconds / times[0]):.1f} | {memory:.0f} |")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
