"""Prints a language model's speed on depute, LiteRT and llama.cpp, and the limit set by memory."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import llm_engines as engines
from benchmarks.timing import in_a_new_process

HEADER = """\
| Engine | Prefill, tokens/s | Decode, tokens/s | Peak memory, MB |
|---|---:|---:|---:|"""


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.llm", description=__doc__)
    parser.add_argument("model", type=Path, help="a .litertlm file")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--context", type=int, default=256, help="tokens in the prompt")
    parser.add_argument("--steps", type=int, default=64, help="tokens to write after it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gguf", type=Path, help="the same model for llama.cpp, as Q8_0")
    parser.add_argument("--llama-bench", default="llama-bench", help="where that program is")
    arguments = parser.parse_args()
    if missing := [str(p) for p in (arguments.model, arguments.gguf) if p and not p.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")

    from depute.system.machine import machine

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        tflite = Path(folder, "model.tflite")
        weights, cache, length = in_a_new_process(unpack, arguments.model, tflite)
        each_token = weights + cache * (arguments.context + arguments.steps // 2) // length
        candidates = {
            "depute": (engines.depute, arguments.model),
            "LiteRT-LM": (engines.litert_lm, arguments.model, folder),
            "LiteRT, bare invoke": (engines.litert_invoke, tflite),
        }
        if arguments.gguf:
            candidates["llama.cpp, Q8_0"] = engines.llama_cpp, arguments.gguf, arguments.llama_bench
        allowed = 2 * arguments.model.stat().st_size + cache + 200e6
        print(f"{machine()}; {arguments.context} tokens of context")
        print(f"Twice the file, the cache and 200 MB come to {allowed / 1e6:.0f} MB")
        for threads in arguments.threads:
            results, rates = {name: [] for name in candidates}, []
            for _ in range(arguments.rounds):  # taking turns lets all meet the same noise
                for name, (measure, path, *more) in candidates.items():
                    sizes = threads, arguments.context, arguments.steps
                    results[name].append(in_a_new_process(measure, path, *sizes, *more))
                rates.append(in_a_new_process(engines.bandwidth, each_token, threads))
            print(f"\nthreads={threads}\n", *report(results, max(rates), each_token), sep="\n")


def unpack(bundle, tflite):
    """Saves the decoder. Returns the bytes that a token reads of weights, and the cache's size."""
    from depute.llm import bundles
    from depute.llm.engine.layout import Layout

    layout = Layout(bundles.read(bundle))
    model = layout.models[bundles.DECODER]
    tflite.write_bytes(model.content)
    nodes = [n for e in layout.decode.entries for n in model.subgraphs[e.subgraph].nodes]
    whole = {t for n in nodes if n.op not in ("EMBEDDING_LOOKUP", "GATHER") for t in n.inputs}
    weights = sum(tensor.data.nbytes for tensor in whole if tensor.data is not None)
    return weights, sum(tensor.nbytes for tensor in layout.caches.values()), layout.capacity


def report(results, bandwidth, each_token):
    """Speeds are medians, with their ranges, and memory is the most of any round."""
    yield HEADER
    medians = {name: np.median(rounds, 0) for name, rounds in results.items()}
    for name, rounds in results.items():
        low, high = np.min(rounds, 0), np.max(rounds, 0)
        speeds = (f"{medians[name][i]:.0f} ({low[i]:.0f} to {high[i]:.0f})" for i in (0, 1))
        yield f"| {name} | {' | '.join(speeds)} | {high[2] / 1e6:.0f} |"
    limit = f"{each_token / 1e6:.0f} MB a token at {bandwidth / 1e9:.1f} GB/s"
    yield f"| Memory's limit: {limit} | | {bandwidth / each_token:.0f} | |\n"
    for i, phase in enumerate(("Prefill", "Decode")):
        best = max((name for name in medians if "LiteRT" in name), key=lambda n: medians[n][i])
        yield f"{phase}: {medians['depute'][i] / medians[best][i]:.2f} times {best}"


if __name__ == "__main__":
    main()
