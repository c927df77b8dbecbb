"""`gpu` against LiteRT's WebGPU accelerator, on whichever GPU the machine has.

python -m benchmarks.gpu [--fp16] [--tune] MODEL ...
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import runtimes
from benchmarks.timing import in_a_new_process, in_turns

STARTS = 5
# A first result should include compiling, so the drivers' own caches are turned off.
NO_CACHES = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}


def ours(path, arguments):
    import depute

    preference = "sustained_speed" if arguments.tune else "fast_single_answer"
    gpu = depute.delegates.Gpu(arguments.fp16, preference)
    return runtimes.inference(depute.Interpreter(path, delegates=gpu, strict=True))


def theirs(path, arguments):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import GpuOptions, Options

    options = Options(
        HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not arguments.fp16)
    )
    model = CompiledModel.from_file(path, options=options)
    if not model.is_fully_accelerated():
        raise RuntimeError("LiteRT does not run all of the model on the GPU")
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    samples, results = (
        [runtimes.sample(d["shape"], d["dtype"]) for d in (b.get_tensor_details() for b in buffers)]
        for buffers in (inputs, outputs)
    )

    def infer():
        for buffer, values in zip(inputs, samples, strict=True):
            buffer.write(values)
        model.run_by_index(0, inputs, outputs)
        return [b.read(like.size, like.dtype) for b, like in zip(outputs, results, strict=True)]

    return infer


def first_result(runtime, path, arguments):
    """In seconds, from before the runtime is imported."""
    start = time.perf_counter()
    runtime(path, arguments)()
    return time.perf_counter() - start


def later_results(path, arguments):
    """(seconds for each round, the largest difference between the results)"""
    runs = [runtime(path, arguments) for runtime in (ours, theirs)]
    pairs = zip(*(run() for run in runs), strict=True)
    difference = max(np.abs(np.float64(a).ravel() - np.ravel(b)).max() for a, b in pairs)
    return in_turns(runs), difference


def device(arguments):
    from depute.delegates import Gpu

    return Gpu(arguments.fp16).device


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", usage=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    os.environ.update(NO_CACHES, DEPUTE_CACHE="off")

    print(in_a_new_process(device, arguments), end="\n\n")
    print("| Model | depute, ms | Over LiteRT | First result, s | LiteRT's, s | Difference |")
    print("|---|--:|--:|--:|--:|--:|")
    for path in arguments.models:
        starts = [
            [in_a_new_process(first_result, runtime, path, arguments) for runtime in (ours, theirs)]
            for _ in range(STARTS)
        ]
        (own, other), difference = in_a_new_process(later_results, path, arguments)
        speeds = f"{median(own) * 1e3:.3g} | {median(other / own):.2f}"
        firsts = " | ".join(f"{seconds:.1f}" for seconds in np.median(starts, axis=0))
        print(f"| {Path(path).stem} | {speeds} | {firsts} | {difference:.0e} |", flush=True)


if __name__ == "__main__":
    main()
