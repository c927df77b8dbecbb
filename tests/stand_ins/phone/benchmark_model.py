"""Stands in for LiteRT's `benchmark_model`, with the flags and the lines of tflite/tools/benchmark.

Outputs come from the real LiteRT. Times are made up from $PHONE/behaviour.json, which has for each
delegate its `us`, and perhaps `hot_us`, `takes`, the sizes of the `partitions` that it could take
of so many `nodes`, or a `fault`, which may wait until `after` so many starts.

An external delegate, `depute` there, is really loaded and run. So it has to be built for this
machine's architecture, and LD_LIBRARY_PATH has to lead to the stand-ins for Android's libraries.
"""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

KNOWN = """graph num_threads num_runs min_secs max_secs warmup_runs warmup_min_secs output_filepath
report_peak_memory_footprint input_layer input_layer_shape input_layer_value_files
signature_to_run_for use_xnnpack use_gpu gpu_precision_loss_allowed use_nnapi nnapi_allow_fp16
nnapi_accelerator_name max_delegated_partitions min_nodes_per_partition external_delegate_path
external_delegate_options""".split()
NAMES = {
    "xnnpack": ("XNNPACK", "TfLiteXNNPackDelegate"),
    "gpu": ("GPU", "TfLiteGpuDelegateV2"),
    "nnapi": ("NNAPI", "TfLiteNnapiDelegate"),
    "depute": ("EXTERNAL", "depute net"),
}


def fail(message):
    sys.exit(f"ERROR: {message}\nERROR: Benchmarking failed.")


def opened(flags, **options):
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(flags["graph"], **options)
    shapes = flags["input_layer_shape"].split(":")
    for details, shape in zip(model.get_input_details(), shapes, strict=True):
        model.resize_tensor_input(details["index"], [*map(int, shape.split(","))])
    model.allocate_tensors()
    return model


def with_external(flags, fault):
    """Returns the interpreter, having said what became of the delegate, if it loaded."""
    from ai_edge_litert.interpreter import load_delegate

    path, options = flags["external_delegate_path"], flags["external_delegate_options"]
    try:
        nodes_taken = ctypes.CDLL(path).net_delegate_nodes_taken
    except OSError:  # a release build logs nothing, and XNNPACK takes the graph
        print("INFO: Created TensorFlow Lite XNNPACK delegate for CPU.")
        return opened(flags)
    delegate = load_delegate(path, dict(each.split(":") for each in options.split(";")))
    print("INFO: EXTERNAL delegate created.")
    # To preserve all tensors, LiteRT divides the graph in a way that the delegate cannot take.
    declines = dict(experimental_preserve_all_tensors=fault == "declines")
    model = opened(flags, experimental_delegates=[delegate], **declines)
    count = nodes_taken(ctypes.c_void_p(delegate._get_native_delegate_pointer()))
    total = sum(each["op_name"] != "DELEGATE" for each in model._get_ops_details())
    applied = "INFO: Explicitly applied EXTERNAL delegate, and the model graph will be"
    if not count:
        print("INFO: Though EXTERNAL delegate is explicitly applied, the model graph will", end="")
        print(" not be executed by the delegate.")
    elif count < total:
        print(f"{applied} partially executed by the delegate w/ 1 delegate kernels.")
    else:
        print(f"{applied} completely executed by the delegate.")
    return model


def save_outputs(model, flags, fault):
    import numpy as np

    names = flags["input_layer"].split(",")
    files = dict(each.split(":") for each in flags["input_layer_value_files"].split(","))
    for details, name in zip(model.get_input_details(), names, strict=True):
        values = np.fromfile(files[name], details["dtype"]).reshape(details["shape"])
        model.set_tensor(details["index"], values)
    model.invoke()
    outputs = (model.get_tensor(each["index"]) for each in model.get_output_details())
    spoil = {"is wrong": np.negative, "gives zeros": np.zeros_like}.get(fault, np.asarray)
    content = b"".join(spoil(each).tobytes() for each in outputs)
    Path(flags["output_filepath"]).write_bytes(content)


def taken(name, own, flags):
    """Without the flag, NNAPI has no limit on partitions here, and the GPU keeps one."""
    if "partitions" not in own:
        return own.get("takes")
    most = int(flags.get("max_delegated_partitions", 0))
    most = {"nnapi": most or None, "gpu": most or 1, "xnnpack": None}[name]
    return f"{sum(sorted(own['partitions'], reverse=True)[:most])} out of {own['nodes']}"


def summary(us, count):
    figures = dict(first=us * 2, curr=us, min=us * 0.9, max=us * 2, avg=us * 1.02, std=us / 10)
    figures |= dict(p5=us * 0.95, median=us, p95=us * 1.09)
    print(f"INFO: count={count}", *(f"{name}={value:g}" for name, value in figures.items()), "\n")


def main():
    phone = Path(os.environ["PHONE"])
    flags = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[1:])
    if len(flags) < len(sys.argv[1:]):
        fail("A flag is repeated.")
    if unknown := flags.keys() - KNOWN:
        fail(f"Unconsumed cmdline flags: {unknown}")
    names = [name for name in NAMES if flags.get(f"use_{name}") == "true"]
    (name,) = names + ["depute"] * ("external_delegate_path" in flags)
    own = json.loads((phone / "behaviour.json").read_text())[name]
    (label, kernel), fault = NAMES[name], own.get("fault")
    print("INFO: STARTING!", flush=True)
    if not Path(flags["graph"]).is_file():
        fail(f"Could not open '{flags['graph']}'.")
    with (phone / f"{name}.runs").open("a+") as runs:
        print(file=runs)
        earlier = runs.tell() - 1
    fault = fault if earlier >= own.get("after", 0) else None
    if fault == "refuses":
        fail(f"Failed to apply {label} delegate.")
    if fault == "crashes":
        os.kill(os.getpid(), own.get("signal", signal.SIGSEGV))
    if fault == "hangs":
        (phone / "running").write_text(str(os.getpid()))
        time.sleep(120)
    if fault == "unplugs":
        (phone / "devices").write_text("")
        sys.exit(255)
    model = None
    if name == "depute":
        model = with_external(flags, fault)
    elif fault == "absent":
        print("WARN: NNAPI acceleration is unsupported on this platform.")
    elif takes := taken(name, own, flags):
        print(
            f"VERBOSE: Replacing {takes} node(s) with delegate ({kernel}) node, yielding 2", end=""
        )
        print(" partitions for subgraph 0 (main).")
    else:
        print(f"INFO: Explicitly applied {label} delegate, and the model graph will be", end="")
        print(" completely executed by the delegate.")
    is_hot = "hot_us" in own and earlier >= own["hot_after"]
    threads = flags["num_threads"] if name == "xnnpack" else 1
    if name == "depute":
        threads = flags["external_delegate_options"].removeprefix("num_threads:")
    us = own["hot_us" if is_hot else "us"] / int(threads)
    is_polled = flags.get("report_peak_memory_footprint") == "true"
    us *= 1.5 if is_polled else 1
    (phone / "reading").write_text("70000" if is_hot else "35000")
    (phone / "reading").replace(phone / "sys/class/thermal/thermal_zone0/temp")
    summary(us * 3, 1)
    summary(us, 100)
    print(f"INFO: Inference timings in us: Init: 25000, First inference: {us * 6:g}, ", end="")
    print(f"Warmup (avg): {us * 3:g}, Inference (avg): {us * 1.02:g}")
    if is_polled:
        print("INFO: Overall peak memory footprint (MB) via periodic monitoring: 48.5")
    if "output_filepath" in flags and fault != "saves nothing":
        save_outputs(model or opened(flags), flags, fault)
    # The timed runs go on after one fails, and all of the above is still printed and saved.
    if fault in ("fails to invoke", "fails on an old phone"):
        print(f"ERROR: Node number 2 ({kernel}) failed to invoke.\nERROR: Benchmarking failed.")
        sys.exit(fault == "fails to invoke")
    if fault == "crashes at the end":
        sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGABRT)


if __name__ == "__main__":
    main()
