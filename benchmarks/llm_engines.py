"""One measurement of each engine for language models. Each is meant for a process of its own.

All read a prompt of `context` tokens and then write `steps` more, twice. The second time counts.
"""

import json
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Speed(NamedTuple):
    """In tokens a second, and bytes."""

    prefill: float
    decode: float
    peak_memory: int


def depute(path, threads, context, steps):
    from depute import llm

    with llm.load(path, threads=threads) as model:
        # The last token of a prompt goes through decode.
        prompt = model.encode(_prompt(model.encode, context + 1))[: context + 1]
        for _ in range(2):
            reply = model.generate(prompt, temperature=0, max_tokens=steps)
    return Speed(reply.prefill_tokens_per_s, reply.decode_tokens_per_s, _peak_memory())


def litert_lm(path, threads, context, steps, cache):
    import litert_lm as lm

    lm.set_min_log_severity(lm.LogSeverity.ERROR)
    options = dict(cache_dir=cache, enable_benchmark=True)
    with lm.Engine(str(path), lm.Backend.CPU(thread_count=threads), **options) as engine:
        prompt = _prompt(engine.tokenize, context - (engine.bos_token_id is not None))
        settings = dict(sampler_config=lm.SamplerConfig(top_k=1), max_output_tokens=steps)
        for _ in range(2):
            with engine.create_session(apply_prompt_template=False, **settings) as session:
                session.run_prefill([prompt])
                session.run_decode()
                found = session.get_benchmark_info()
    assert found.last_prefill_token_count == context, found
    rates = found.last_prefill_tokens_per_second, found.last_decode_tokens_per_second
    return Speed(*rates, _peak_memory())


def litert_invoke(tflite, threads, context, steps):
    """Nothing but the calls to `Invoke`: no input is written, and no cache or logit copied."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(tflite), num_threads=threads)
    runners = {
        key: interpreter.get_signature_runner(key) for key in interpreter.get_signature_list()
    }
    lengths = {key: r.get_input_details()["input_pos"]["shape"][-1] for key, r in runners.items()}
    prefill = max((key for key in runners if context % lengths[key] == 0), key=lengths.get)

    def rate(key, start, count):
        runner, length = runners[key], lengths[key]
        inputs = {
            n: np.zeros(d["shape"], d["dtype"]) for n, d in runner.get_input_details().items()
        }
        inputs["input_pos"][...] = np.arange(start, start + length)
        if "tokens" in inputs:
            inputs["tokens"][...] = np.arange(length) + 1
        if "mask" in inputs:
            inputs["mask"][...] = causal_mask(inputs["input_pos"], inputs["mask"])
        runner(**inputs)
        del inputs
        began = time.perf_counter()
        for _ in range(count // length):
            runner._interpreter_wrapper.Invoke(runner._subgraph_index)  # it has no public name
        return count / (time.perf_counter() - began)

    return Speed(rate(prefill, 0, context), rate("decode", context, steps), _peak_memory())


def causal_mask(positions, like):
    seen = np.arange(like.shape[-1]) <= np.reshape(positions, (-1, 1))
    return seen if like.dtype == bool else np.where(seen, 0, 0.7 * np.finfo(like.dtype).min)


def llama_cpp(gguf, threads, context, steps, program):
    def rate(*test):
        command = [program, "-m", gguf, "-t", threads, "-r", 1, "-o", "json", *test]
        done = subprocess.run([*map(str, command)], capture_output=True, check=True)
        return json.loads(done.stdout)[0]["avg_ts"]

    rates = rate("-p", context, "-n", 0), rate("-p", 0, "-n", steps, "-d", context)
    return Speed(*rates, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)


def bandwidth(size, threads):
    """Bytes a second, for reading that many again and again: as one stream, or as several rows."""
    parts = [np.ones((size // threads // 16384, 4096), np.float32) for _ in range(threads)]
    row, seconds = np.ones(4096, np.float32), []
    with ThreadPoolExecutor(threads) as pool:
        for read in [lambda part: part.view(np.int32).max(), lambda part: np.dot(part, row)] * 15:
            began = time.perf_counter()
            list(pool.map(read, parts))
            seconds.append(time.perf_counter() - began)
    return sum(part.nbytes for part in parts) / min(seconds)


def _prompt(encode, count):
    """A text of that many tokens, which a model goes on with instead of stopping."""
    text = "one"
    for word in ("two", "three", "four", "five", "one") * count:
        if len(encode(text)) >= count:
            break
        text += f" {word}"
    return text


def _peak_memory():
    """Mapped files count. `getrusage` would count the parent's peak as well."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))
