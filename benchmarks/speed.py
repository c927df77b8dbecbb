"""One model on each runtime, and its row of the table."""

from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks import peak, runtimes
from benchmarks.timing import in_turns
from depute.model.read import load
from depute.summary import summarise

_TYPES = "float", "8-bit"
HEADER = (
    "| Model | depute, ms | Over XNNPACK | Over OpenVINO | Share of peak | XNNPACK's share |\n"
    "|---|--:|--:|--:|--:|--:|"
)


class Result(NamedTuple):
    name: str
    is_float: bool
    seconds: float
    over_xnnpack: float
    over_openvino: float | None
    # In multiply-adds a second on one core, and the part of all the threads' that depute reaches.
    peak: float
    share: float


def measure(path, threads):
    model = load(path)
    constants = (t for graph in model.subgraphs for t in graph.tensors if t.data is not None)
    largest = max(constants, key=lambda tensor: tensor.data.size, default=None)
    is_float = largest is None or largest.dtype.kind == "f"
    arithmetic, count = peak.arithmetic(is_float)
    kinds = runtimes.depute, runtimes.xnnpack, runtimes.openvino
    runs = [run for kind in kinds if (run := kind(str(path), threads))]
    bare, ours, xnnpack, *openvino = in_turns([arithmetic, *runs])
    return Result(
        path.stem,
        is_float,
        seconds=median(ours),
        over_xnnpack=median(xnnpack / ours),
        over_openvino=median(openvino[0] / ours) if openvino else None,
        peak=count / median(bare),
        share=median(summarise(model).multiply_adds / ours / (threads * count / bare)),
    )


def row(r):
    over_openvino = f"{r.over_openvino:.2f}" if r.over_openvino else "fails"
    speeds = f"{r.seconds * 1e3:.3g} | {r.over_xnnpack:.2f} | {over_openvino}"
    return f"| {r.name} | {speeds} | {r.share:.0%} | {r.share / r.over_xnnpack:.0%} |"


def by_type(results):
    groups = {name: [r for r in results if r.is_float == (name == "float")] for name in _TYPES}
    return {name: group for name, group in groups.items() if group}


def means(results):
    for name, group in by_type(results).items():
        line = f"{name}: {geometric_mean(r.over_xnnpack for r in group):.2f} times XNNPACK"
        if ratios := [r.over_openvino for r in group if r.over_openvino]:
            line += f" and {geometric_mean(ratios):.2f} times OpenVINO"
        yield f"{line}. A core's peak is {median(r.peak for r in group) / 1e9:.0f} GMAC/s."
