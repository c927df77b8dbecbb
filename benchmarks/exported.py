"""Times stock LiteRT with a model's exported delegate, against stock LiteRT with XNNPACK.

python -m benchmarks.exported [--threads N] MODEL ...
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.runtimes import inference
from benchmarks.timing import in_a_new_process, in_turns
from depute.delegates import Simd
from depute.library.platforms import host

HEADER = "| Model | KiB | Over XNNPACK | First result, ms | XNNPACK's |\n|---|--:|--:|--:|--:|"
STARTS = 5


def started(path, library, threads):
    """Returns the interpreter, and the seconds from nothing to its first result."""
    from ai_edge_litert.interpreter import Interpreter, load_delegate

    start = time.perf_counter()
    delegates = [load_delegate(library, {"num_threads": threads})] if library else []
    interpreter = Interpreter(path, experimental_delegates=delegates, num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter, time.perf_counter() - start


def first_result(path, library, threads):
    import ai_edge_litert.interpreter  # noqa: F401  (an app has it loaded already)

    return started(path, library, threads)[1]


def ratio(path, library, threads):
    ours, xnnpack = in_turns(
        [inference(started(path, each, threads)[0]) for each in (library, None)]
    )
    return median(xnnpack / ours)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.exported", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    print(f"{Simd().device}, num_threads={arguments.threads}\n\n{HEADER}")
    ratios = []
    for path in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            export = "export", path, "--to", "delegate", "--name", "net", "-o", folder, "--no-check"
            subprocess.run(
                [sys.executable, "-m", "depute", *export], check=True, stdout=subprocess.DEVNULL
            )
            library = Path(folder, host().shared_name("net"))
            cases = [(path, each, arguments.threads) for each in (str(library), None)]
            ratios.append(in_a_new_process(ratio, *cases[0]))
            starts = [[in_a_new_process(first_result, *c) for c in cases] for _ in range(STARTS)]
            firsts = " | ".join(f"{median(each) * 1e3:.3g}" for each in zip(*starts, strict=True))
            size = library.stat().st_size >> 10
        print(f"| {Path(path).stem} | {size} | {ratios[-1]:.2f} | {firsts} |", flush=True)
    print(f"\n{geometric_mean(ratios):.2f} times XNNPACK")


if __name__ == "__main__":
    main()
