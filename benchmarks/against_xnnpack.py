"""Prints a Markdown table of depute's speed against LiteRT with XNNPACK, on one thread.

python benchmarks/against_xnnpack.py MODEL.tflite ...
"""

import sys
import time
import timeit
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import depute

ROUNDS, ROUND_SECONDS = 9, 0.05


def inference(interpreter):
    """The function that sets the inputs, runs the model and fetches the outputs."""
    interpreter.allocate_tensors()
    rng, inputs = np.random.default_rng(0), {}
    for details in interpreter.get_input_details():
        reach = 1 if np.dtype(details["dtype"]).kind == "f" else 100
        inputs[details["index"]] = (rng.random(details["shape"]) * reach).astype(details["dtype"])
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def infer():
        for index, values in inputs.items():
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return infer


def milliseconds(infer):
    repeats = max(int(ROUND_SECONDS / timeit.timeit(infer, number=1)), 3)
    return median(timeit.repeat(infer, number=1, repeat=repeats)) * 1e3


def main(paths):
    print(f"On {depute.delegates.Simd().device}.\n")
    print("| Model | Speed | depute, ms | XNNPACK, ms | depute's load, s |\n|---|--:|--:|--:|--:|")
    ratios = []
    for path in paths:
        start = time.perf_counter()
        ours = inference(depute.Interpreter(path, strict=True))
        load, theirs = time.perf_counter() - start, inference(LiteRT(path, num_threads=1))
        # Taking turns lets both meet the same noise.
        times = np.array([[milliseconds(ours), milliseconds(theirs)] for _ in range(ROUNDS)])
        ratios.append(np.median(times[:, 1] / times[:, 0]))
        both = " | ".join(f"{ms:.3g}" for ms in np.median(times, axis=0))
        print(f"| {Path(path).stem} | {ratios[-1]:.2f} | {both} | {load:.1f} |", flush=True)
    print(f"\nThe geometric mean is {geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
