"""A shader with a size of workgroup, and the search for the best size."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import wgpu

from depute.delegates.gpu.device.device import Device
from depute.delegates.gpu.shader import Shader
from depute.runtime.cache import cached

# Two of NVIDIA's warps or one of AMD's waves, and within every adapter's limits.
USUAL_SIZE = 64
_SIZES = 32, 64, 128, 256
# A trial is repeated until it takes this long, and has to win by this much.
_LEAST_SECONDS, _MOST_REPEATS, _ROUNDS, _MARGIN = 0.002, 256, 3, 0.95


class Launch(NamedTuple):
    pipeline: wgpu.GPUComputePipeline
    columns: int
    rows: int

    @classmethod
    def of(cls, device: Device, shader: Shader, size: int, fixed: Collection[int]) -> "Launch":
        """Workgroups that do not fit along one dimension go in rows."""
        groups = -(-shader.count // size)
        rows = -(-groups // device.limits["max-compute-workgroups-per-dimension"])
        columns = -(-groups // rows)
        text = shader.text(size, columns if rows > 1 else 0, fixed)
        return cls(device.pipeline(text, shader.written), columns, rows)


def choose(device: Device, groups: Mapping[Shader, wgpu.GPUBindGroup]) -> dict[Shader, Launch]:
    """Compact shaders that differ only in sizes share a pipeline. It knows those that are equal."""
    launches, families = {}, defaultdict[str, list[Shader]](list)
    for shader, group in groups.items():
        if shader.is_compact:
            families[shader.text()].append(shader)
        else:
            launches[shader] = _tuned(device, shader, group)
    for family in families.values():
        fixed = {i for i in family[0].sizes if len({s.numbers[i] for s in family}) == 1}
        launches |= {shader: Launch.of(device, shader, USUAL_SIZE, fixed) for shader in family}
    return launches


def encode(
    device: Device, steps: Iterable[tuple[Launch, wgpu.GPUBindGroup]]
) -> wgpu.GPUCommandEncoder:
    encoder = device.handle.create_command_encoder()
    compute = encoder.begin_compute_pass()
    for (pipeline, columns, rows), group in steps:
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(columns, rows)
    compute.end()
    return encoder


def _tuned(device: Device, shader: Shader, group: wgpu.GPUBindGroup) -> Launch:
    """The size changes no result. The outcome is kept for this driver and this shader."""
    text = shader.text(fixed=shader.sizes)
    subject = "workgroup size", device.description, _sizes(device, shader), text
    size = cached(subject, lambda: _fastest(device, shader, group))
    return Launch.of(device, shader, size, shader.sizes)


def _sizes(device: Device, shader: Shader) -> list[int]:
    most = min(
        device.limits["max-compute-invocations-per-workgroup"],
        device.limits["max-compute-workgroup-size-x"],
        device.limits["max-compute-workgroup-storage-size"] // max(shader.shared_bytes, 1),
        max(2 * shader.count - 1, USUAL_SIZE),
    )
    return [size for size in _SIZES if shader.team <= size <= most]


def _fastest(device: Device, shader: Shader, group: wgpu.GPUBindGroup) -> int:
    def seconds(launch: Launch, repeats: int) -> float:
        commands = encode(device, [(launch, group)] * repeats)
        start = time.perf_counter()
        device.submit(commands)
        device.wait()
        return time.perf_counter() - start

    launches = {
        size: Launch.of(device, shader, size, shader.sizes) for size in _sizes(device, shader)
    }
    for launch in launches.values():  # some drivers compile at the first use
        seconds(launch, 1)
    repeats = 1
    while repeats < _MOST_REPEATS and seconds(launches[USUAL_SIZE], repeats) < _LEAST_SECONDS:
        repeats *= 4
    times = dict.fromkeys(launches, float("inf"))
    for _ in range(_ROUNDS):
        for size, launch in launches.items():
            times[size] = min(times[size], seconds(launch, repeats))
    times[USUAL_SIZE] *= _MARGIN
    return min(times, key=times.__getitem__)
