"""Gives a schedule's buffers their memory on the device."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import wgpu

from depute.delegates.gpu.device.device import Device
from depute.delegates.gpu.view import Buffer, Constant
from depute.delegates.gpu.workspace import Dispatch, Workspace
from depute.ops.memory import OverLimit, check_room


class Scratch:
    """The buffers between layers. All of a delegate's programs use them, one run after another."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # By rank: each program's largest is the first.
        self.buffers: dict[int, wgpu.GPUBuffer] = {}
        # The bind groups that hold them, which each program makes again after one has grown.
        self.groups = WeakKeyDictionary[object, list[wgpu.GPUBindGroup]]()

    def reserve(self, sizes: Sequence[int]) -> None:
        for rank, size in enumerate(sizes):
            if rank not in self.buffers or self.buffers[rank].size < size:
                self.buffers[rank] = self._device.buffer(size)
                self.groups.clear()


class Memory:
    def __init__(self, device: Device, made: Workspace, scratch: Scratch) -> None:
        lives = _lives(made.dispatches)
        constants = [buffer for buffer in lives if isinstance(buffer, Constant)]
        groups = sharing({buffer: life for buffer, life in lives.items() if type(buffer) is Buffer})
        own = made.flags, *made.externals
        try:
            check_room(sum(buffer.size for buffer in (*constants, *own, *(g[0] for g in groups))))
        except OverLimit as error:  # the CPU may need less
            raise MemoryError(str(error)) from None
        self._uploaded = {constant: device.constant(constant) for constant in constants}
        self._buffers: dict[Buffer, wgpu.GPUBuffer] = {
            c: u.buffer for c, u in self._uploaded.items()
        }
        self._buffers |= {buffer: device.buffer(buffer.size) for buffer in own}
        scratch.reserve([group[0].size for group in groups])
        self._scratch = scratch
        self._ranks = {buffer: rank for rank, group in enumerate(groups) for buffer in group}

    def __getitem__(self, buffer: Buffer) -> wgpu.GPUBuffer:
        if buffer in self._ranks:
            return self._scratch.buffers[self._ranks[buffer]]
        return self._buffers[buffer]


def _lives(dispatches: Sequence[Dispatch]) -> dict[Buffer, range]:
    lives: dict[Buffer, range] = {}
    for step, dispatch in enumerate(dispatches):
        for buffer, _, _ in dispatch.shader.slots:
            lives[buffer] = range(lives[buffer].start if buffer in lives else step, step + 1)
    return lives


def sharing(lives: dict[Buffer, range]) -> list[list[Buffer]]:
    """Groups that are never in use together, each with its largest first.

    They are not parts of one arena, since a dispatch cannot both read and write one buffer.
    """
    groups: list[list[Buffer]] = []
    busy: list[int] = []  # a bit for each step
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        steps = (1 << lives[buffer].stop) - (1 << lives[buffer].start)
        free = next((i for i, taken in enumerate(busy) if not taken & steps), len(busy))
        if free == len(busy):
            groups.append([])
            busy.append(0)
        groups[free].append(buffer)
        busy[free] |= steps
    return groups
